"""What ties the ranks together: communications, late arrivals and the critical path."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import find, pick
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import dots, line, plot, text
from tracecorr_dashboards.figures.timeline.sheet import COMMUNICATION, PHASES, Sheet
from tracecorr_dashboards.palette import INK, LANES, TRANSFER, UNMATCHED, WAIT

# Beyond these, lines hide what they point at.
MAX_LINKS, MAX_PATH = 60, 300


def communications(sheet: Sheet) -> None:
    scene, window, graph = sheet.scene, sheet.window, sheet.scene.graph
    table = graph.table
    rank = np.searchsorted(graph.ranks, columns.ints(table, "rank"))
    start, end = columns.ints_of(table, "start_ns", "end_ns")
    stuck = end == NULL
    end = np.where(stuck, scene.end if scene.run.status == "hung" else start, end)
    shift = window.shifts[rank]
    seen = (sheet.top[rank] >= 0) & (start + shift < window.end) & (end + shift > window.start)
    rows = np.flatnonzero(seen)
    node = find(graph.rows, rows)
    rank, shift, start, end, stuck = (each[rows] for each in (rank, shift, start, end, stuck))
    joined = np.where(node >= 0, pick(graph.wait_end, node), start)
    late = pick(graph.rank, pick(graph.needs, node, -1), -1)
    exposed_from, exposed_to = (pick(time, node, 0) for time in graph.exposed_span())
    blocked = exposed_to - exposed_from
    whole = (node >= 0) & (not scene.report.job.missing_ranks)
    facts = columns.take(table.select(["op", "name", "group", "bytes"]), rows)

    def describe(at: int) -> tuple[str, str]:
        row = facts.slice(at, 1).to_pylist()[0]
        size = "" if row["bytes"] is None else f" of {wording.size(row['bytes'])}"
        said = f"<b>{text(row['name'] or wording.operation(row['op']))}</b>{size}"
        if row["group"] is not None:
            said += f" in group {text(row['group'])}"
        said += "<br>"
        if node[at] < 0:
            return "", said + ("never finished" if stuck[at] else "not matched across ranks")
        if joined[at] > start[at]:
            wait, exposed = (
                wording.duration(time / 1e9) for time in (joined[at] - start[at], blocked[at])
            )
            said += f"wait for {scene.label(late[at])}: {wait}, of which {exposed} exposed<br>"
        rest = "queue and transfer" if whole[at] else "the rest, with any wait for unrecorded ranks"
        return "", f"{said}{rest}: {wording.duration((end[at] - joined[at]) / 1e9)}"

    top = sheet.top[rank] + PHASES + 2
    for kind, begins, ends in (
        (UNMATCHED, joined, np.where(whole, joined, end)),
        (WAIT, start, joined),
        (TRANSFER, joined, np.where(whole, end, joined)),
    ):
        if (ends > begins).any():
            sheet.kinds.add(list(LANES).index(kind))
            span = begins + shift, ends + shift
            sheet.canvas.draw(LANES[kind], top, COMMUNICATION, *span, describe)
    waits = np.flatnonzero((joined - start > 6 * sheet.canvas.pixel) & (late >= 0))
    _links(sheet, node[waits[np.argsort((start - joined)[waits])[:MAX_LINKS]]])


def _links(sheet: Sheet, waits: Ints) -> None:
    """From each late arrival to the end of the waits for it."""
    graph, shifts = sheet.scene.graph, sheet.window.shifts
    waits = waits[sheet.top[graph.rank[graph.needs[waits]]] >= 0]
    late = graph.needs[waits]
    x = [
        sheet.scene.x(time + shifts[graph.rank[rows]])
        for time, rows in ((graph.start[late], late), (graph.wait_end[waits], waits))
    ]
    y = [
        (sheet.top[graph.rank[rows]] + PHASES + 2 + COMMUNICATION / 2).tolist()
        for rows in (late, waits)
    ]
    if len(waits):
        link = {"color": INK, "width": 1, "dash": "dot"}
        sheet.traces += [
            plot("scatter", _broken(*x), _broken(*y), mode="lines", line=link),
            dots(x[0], y[0], symbol="diamond", size=8, color=INK),
        ]
        sheet.marks["last to arrive"] = "diamond"


def critical_path(sheet: Sheet) -> None:
    scene, window = sheet.scene, sheet.window
    if scene.blind_spot:
        return
    path = scene.critical_path
    rank = np.searchsorted(scene.graph.ranks, columns.ints(path, "rank"))
    start, end = (columns.ints(path, name) + window.shifts[rank] for name in ("start_ns", "end_ns"))
    known = ~scene.activity.untimed[find(scene.steps.numbers, columns.ints(path, "step"))]
    seen = (sheet.top[rank] >= 0) & (end > window.start) & (start < window.end)
    rows = np.flatnonzero(known & seen)
    if 0 < len(rows) <= MAX_PATH:
        y = (sheet.top[rank[rows]] - 2).tolist()
        x = _broken(scene.x(start[rows]), scene.x(end[rows]))
        sheet.traces.append(line(x, _broken(y, y), INK, "", 3, mode="lines"))
        sheet.marks["critical path"] = "line"


def _broken(first: list[Any], second: list[Any]) -> list[Any]:
    """Coordinates of separate segments in one line."""
    return [each for pair in zip(first, second, strict=True) for each in (*pair, None)]
