"""The operations with a late arrival or a slow transfer."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.columns import NULL, Categorical, Floats
from tracecorr.arrays.grouping import group_ids, group_lower_median, pick
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.grid import LINK, Grid
from tracecorr_dashboards.pages.moments import Moments
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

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
    "wait": "Exposed wait",
    "transfer": "Transfer",
    "usual": "Usually",
    "delay": "Delay",
}


def card(scene: Scene, view: View, moments: Moments) -> Part:
    figures = _figures(scene, moments)
    least = LEAST_SHARE * scene.steps.typical_ns if scene.steps.steady.any() else 0
    rows = np.flatnonzero(figures["delay"] > least)
    where = " in the timed steps" if scene.steps.untimed.any() else ""
    cost = f"over {LEAST_SHARE:.0%} of a step" if least else "time"
    if not len(rows):
        return widgets.empty("No stalls", f"No late arrival or slow transfer{where} cost {cost}.")
    rows = rows[np.argsort(-figures["delay"][rows], kind="stable")]
    order = view.sort if view.sort.removeprefix("-") in HEADINGS else "-delay"
    keys = {name: column[rows] for name, column in figures.items()}

    def row(at: int) -> dict[str, str]:
        link = view.to("timeline", **moments.fields(rows[at]))
        return dict(zip(HEADINGS, _cells(scene, figures, rows[at]), strict=True)) | {LINK: link}

    return widgets.card(
        "Stalls",
        f"{wording.count(len(rows), 'operation')}{where} lost {cost} to a "
        "late arrival, or to a transfer of twice the usual time for its kind. The delay is the "
        "longest exposed wait of any rank, plus what such a transfer took beyond the usual. "
        "A stall need not amount to a finding.",
        Grid("stalls", HEADINGS, 3, keys, row, order),
        action="Click a heading to sort.",
    )


def _figures(scene: Scene, moments: Moments) -> dict[str, Floats]:
    """For each matched operation, a number to sort each column by."""
    graph, transfers, wait = scene.graph, scene.job.transfers, moments.wait.astype(float)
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
        "rank": moments.last.astype(float),
        "wait": wait,
        "transfer": taken,
        "usual": usual,
        "delay": wait + slow,
    }


def _cells(scene: Scene, figures: dict[str, Floats], at: int) -> list[str]:
    figure = {name: float(column[at]) for name, column in figures.items()}
    transfers = scene.job.transfers
    times = (figure[name] for name in ("wait", "transfer", "usual", "delay"))
    return [
        "slow transfer" if figure["kind"] else "late arrival",
        wording.operation(transfers.op.values[transfers.op.codes[at]]),
        wording.shortened(transfers.group.values[transfers.group.codes[at]], 24),
        "-" if np.isnan(figure["step"]) else f"{figure['step']:.0f}",
        "-" if np.isnan(figure["size"]) else wording.size(figure["size"]),
        f"{figure['rank']:.0f}",
        *("-" if np.isnan(time) else wording.duration(time / 1e9) for time in times),
    ]
