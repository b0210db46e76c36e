"""The table of stalls. The server sorts it, so the order covers all of them and is in the link."""

from __future__ import annotations

import numpy as np
from dash import dcc

from tracecorr.arrays.columns import NULL, Categorical, Floats
from tracecorr.arrays.grouping import group_ids, group_lower_median, group_max, pick
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.pages import timeline
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

ROWS = 12
SLOW_RATIO = 2
# A stall costs at least this share of a step.
LEAST_SHARE = 0.01
HEADINGS = {
    "kind": "Stall",
    "op": "Operation",
    "group": "Group",
    "step": "Step",
    "size": "Size",
    "rank": "Last rank",
    "wait": "Longest wait",
    "transfer": "Transfer",
    "usual": "Usually",
    "delay": "Delay",
}


def card(scene: Scene, view: View) -> Part:
    figures = _figures(scene)
    least = LEAST_SHARE * scene.steps.typical_ns if scene.steps.steady.any() else 0
    rows = np.flatnonzero(figures["delay"] > least)
    if not len(rows):
        return widgets.empty(
            "No stalls", "No operation held a rank up or took twice its usual time."
        )
    order = view.sort if view.sort.removeprefix("-") in HEADINGS else "-delay"
    key, down = order.removeprefix("-"), order.startswith("-")
    rows = rows[np.lexsort((-figures["delay"][rows], figures[key][rows] * (-1 if down else 1)))]
    headings = [
        dcc.Link(
            f"{title} {'↓' if down else '↑'}" if name == key else title,
            href=view.link(sort=name if order == f"-{name}" else f"-{name}"),
            className="sort",
        )
        for name, title in HEADINGS.items()
    ]
    body = [_row(scene, view, figures, at) for at in rows[:ROWS].tolist()]
    return widgets.card(
        "Stalls",
        f"{len(body)} of the {wording.count(len(rows), 'operation')} with a late arrival, or a "
        "transfer of twice the usual time. Not all of them amount to a finding.",
        widgets.table([*headings, ""], body, 8),
        action="Click a heading to sort.",
    )


def _figures(scene: Scene) -> dict[str, Floats]:
    """For each matched operation, a number to sort each column by."""
    graph, transfers = scene.graph, scene.job.transfers
    wait = group_max(graph.match, graph.exposed, graph.matches).astype(float)
    last = np.where(graph.start == graph.last_arrival[graph.match], graph.ranks[graph.rank], -1)
    timed = np.flatnonzero(transfers.timed & transfers.counted)
    taken, usual = np.full((2, graph.matches), np.nan)
    taken[timed] = transfers.shared[timed]
    like = group_ids(transfers.kinds()[timed])
    usual[timed] = group_lower_median(like, taken[timed])[like]
    slow = np.where(taken > SLOW_RATIO * usual, taken - usual, 0)
    step = pick(scene.steps.numbers, transfers.step)

    def alphabetical(names: Categorical) -> Floats:
        return pick(np.argsort(np.argsort(names.values)), names.codes, -1).astype(float)

    return {
        "kind": (slow > wait).astype(float),
        "op": alphabetical(transfers.op),
        "group": alphabetical(transfers.group),
        "step": np.where(step == NULL, np.nan, step),
        "size": np.where(transfers.bytes == NULL, np.nan, transfers.bytes),
        "rank": group_max(graph.match, last, graph.matches).astype(float),
        "wait": wait,
        "transfer": taken,
        "usual": usual,
        "delay": wait + slow,
    }


def _row(scene: Scene, view: View, figures: dict[str, Floats], at: int) -> list[Part]:
    figure = {name: float(column[at]) for name, column in figures.items()}
    transfers, rank = scene.job.transfers, int(figure["rank"])
    before, after = figure["wait"], transfers.length[at]
    margin = (before + after) / 2 + timeline.SHORTEST_NS
    begin = transfers.begin[at] - scene.origin
    link = view.to(
        "timeline",
        start=f"{(begin - before - margin) / 1e9:.7f}",
        end=f"{(begin + after + margin) / 1e9:.7f}",
        ranks=rank if len(scene.numbers) > timeline.MAX_RANKS else "",
    )
    times = (figure[name] for name in ("wait", "transfer", "usual", "delay"))
    return [
        "slow transfer" if figure["kind"] else "late arrival",
        wording.operation(transfers.op.values[transfers.op.codes[at]]),
        wording.shortened(transfers.group.values[transfers.group.codes[at]], 24),
        "-" if np.isnan(figure["step"]) else f"{figure['step']:.0f}",
        "-" if np.isnan(figure["size"]) else wording.size(figure["size"]),
        str(rank),
        *("-" if np.isnan(time) else wording.duration(time / 1e9) for time in times),
        dcc.Link("Open", href=link),
    ]
