"""What is too dense to draw span by span, as images: long stretches, and many ranks."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr_dashboards.figures.base import CLEAR, Trace, bins, note, on_click, plot, time_edges
from tracecorr_dashboards.figures.overview import rank_label
from tracecorr_dashboards.figures.timeline.canvas import WIDTH
from tracecorr_dashboards.figures.timeline.sheet import GAP, PHASES, Sheet
from tracecorr_dashboards.palette import LANES

MAX_STRIP_ROWS, STRIP_BINS = 256, 370


def shares(sheet: Sheet, rank: int, top: int) -> None:
    edges, time = _binned(sheet, np.array([rank]), WIDTH // 4)
    filled = np.cumsum(time[:, 0], axis=0) / np.diff(edges).clip(1)
    levels = (np.arange(PHASES) + 0.5) / PHASES
    kinds = (filled[:, None, :] < levels[None, :, None]).sum(axis=0)
    sheet.traces.append(_image(sheet, kinds, edges, top + PHASES * levels))


def strip(sheet: Sheet) -> None:
    scene = sheet.scene
    first = bins(len(scene.numbers), MAX_STRIP_ROWS)
    # Of ranks that share a row, the most suspect is drawn.
    order = np.argsort(scene.suspects)
    ranks = np.array(scene.suspects)[np.minimum.reduceat(order, first)]
    edges, time = _binned(sheet, ranks, STRIP_BINS)
    idle = np.diff(edges) - time.sum(axis=0)
    kinds = np.concatenate([time, idle[None]]).argmax(axis=0)
    row = int(np.clip(300 // len(ranks), 2 if len(ranks) <= 160 else 1, 10))
    top = sheet.height + 12
    y = top + row * (np.arange(len(ranks)) + 0.5)
    numbers = [scene.numbers[rank] for rank in ranks.tolist()]
    start, end = scene.x(edges[[0, -1]])
    click = on_click(sheet.view.link(step="", start=start, end=end), ranks=("y", numbers))
    sheet.traces.append(_image(sheet, kinds, edges, y) | {"meta": click, "hoverinfo": "none"})
    for at in bins(len(ranks), max(len(ranks) * row // 30, 1)).tolist():
        sheet.ticks[float(y[at])] = scene.label(int(ranks[at]))
    for at in np.flatnonzero(np.isin(ranks, scene.culprits))[:4].tolist():
        sheet.ticks = {k: v for k, v in sheet.ticks.items() if abs(k - y[at]) > 11}
        sheet.ticks[float(y[at])] = rank_label(scene, int(ranks[at]))
    title = f"all {len(scene.numbers):,} ranks"
    if len(ranks) < len(scene.numbers):
        title = f"{len(scene.numbers):,} ranks: the most blamed of every {first[1]}"
    sheet.notes.append(note(title, 0, top, "left", "bottom", xref="paper"))
    sheet.height = top + row * len(ranks) + GAP


def _binned(sheet: Sheet, ranks: Ints, count: int) -> tuple[Ints, Ints]:
    window = sheet.window
    edges = time_edges(window.start, window.end, count)
    return edges, sheet.scene.activity.between(ranks, edges - window.shifts[ranks][:, None])


def _image(sheet: Sheet, kinds: Ints, edges: Ints, y: Any) -> Trace:
    """A value past the last kind is nothing."""
    sheet.kinds.update(np.unique(kinds).tolist())
    colours = [*LANES.values(), CLEAR]
    scale = [((at + side) / len(colours), c) for at, c in enumerate(colours) for side in (0, 1)]
    cells = base64.b64encode(kinds.astype(np.uint8).tobytes()).decode()
    z = {"dtype": "u1", "bdata": cells, "shape": f"{kinds.shape[0]},{kinds.shape[1]}"}
    image = plot("heatmap", sheet.scene.x(edges), np.round(y, 2).tolist(), z=z, showscale=False)
    return image | {"colorscale": scale, "zmin": -0.5, "zmax": len(colours) - 0.5}
