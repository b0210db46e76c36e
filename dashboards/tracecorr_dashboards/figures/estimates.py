"""Clock offsets with their bounds, and predicted step times."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tracecorr.arrays import columns
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import (
    Figure,
    axis,
    bars,
    dots,
    figure,
    peaks,
    row_axis,
    values,
)
from tracecorr_dashboards.palette import INK, PEER
from tracecorr_dashboards.scene import Scene


def offsets(scene: Scene) -> Figure:
    offset, bound = (
        columns.floats(scene.run.ranks, f"clock_{name}_ns") / 1e9
        for name in ("offset", "uncertainty")
    )
    rows = peaks(offset)
    unit, length = wording.time_unit(float(np.nan_to_num(np.abs(offset) + bound).max()))
    whisker, size = (3, 7) if len(rows) < 64 else (0, 3)
    points = scene.graph.ranks[rows].tolist(), values(offset[rows] / length, 9)
    trace = dots(*points, f"rank %{{x}}: %{{y}} {unit}", color=INK, size=size)
    bounds = values(bound[rows] / length)
    trace["error_y"] = {"array": bounds, "color": PEER, "width": whisker, "thickness": 1}
    x = axis("rank", tickformat="d", dtick=1 if len(rows) <= 16 else None)
    return figure([trace], 260, x, axis(f"offset from the lowest rank ({unit})"), uirevision="kept")


def step_times(cases: Mapping[str, float], chosen: str) -> Figure:
    """The first case is the measured one."""
    seconds = np.array(list(cases.values()))
    unit, length = wording.time_unit(float(seconds[0]))
    measured, *others = seconds.tolist()
    labels = [f" {wording.duration(measured)}"]
    labels += [f" {wording.duration(each)}, {measured / each:.2f}x" for each in others]
    colours = [INK if name == chosen else PEER for name in cases]
    trace = bars(values(seconds / length), list(cases), colours, 0.55)
    trace |= {"text": labels, "textposition": "outside", "textfont": {"color": INK, "size": 13}}
    x = axis(f"step time ({unit})", range=[0, 1.45 * seconds.max() / length], fixedrange=True)
    return figure([trace], 60 + 48 * len(cases), x, row_axis(tickfont={"size": 13}))
