"""Clock offsets with their bounds, and predicted step times."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tracecorr.arrays import columns
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import Figure, axis, figure, peaks, values
from tracecorr_dashboards.palette import INK, PEER
from tracecorr_dashboards.scene import Scene


def offsets(scene: Scene) -> Figure:
    offset, bound = (
        columns.floats(scene.run.ranks, f"clock_{name}_ns") / 1e9
        for name in ("offset", "uncertainty")
    )
    rows = peaks(offset)
    unit, length = wording.time_unit(float(np.nan_to_num(np.abs(offset) + bound).max()))
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": scene.graph.ranks[rows].tolist(),
        "y": values(offset[rows] / length, 9),
        "error_y": {
            "array": values(bound[rows] / length),
            "color": PEER,
            "width": 3 * (len(rows) < 64),
            "thickness": 1,
        },
        "marker": {"color": INK, "size": 7 if len(rows) < 64 else 3},
        "hovertemplate": f"rank %{{x}}: %{{y}} {unit}<extra></extra>",
    }
    x = axis("rank", tickformat="d", dtick=1 if len(rows) <= 16 else None)
    return figure([trace], 260, x, axis(f"offset from the lowest rank ({unit})"), uirevision="kept")


def step_times(cases: Mapping[str, float], chosen: str) -> Figure:
    """The first case is the measured one."""
    seconds = np.array(list(cases.values()))
    unit, length = wording.time_unit(float(seconds[0]))
    measured, *others = seconds.tolist()
    labels = [f" {wording.duration(measured)}"]
    labels += [f" {wording.duration(each)}, {measured / each:.2f}x" for each in others]
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": values(seconds / length),
        "y": list(cases),
        "width": 0.55,
        "text": labels,
        "textposition": "outside",
        "textfont": {"color": INK, "size": 13},
        "marker": {"color": [INK if name == chosen else PEER for name in cases]},
        "hoverinfo": "skip",
    }
    x = axis(f"step time ({unit})", range=[0, 1.45 * seconds.max() / length], fixedrange=True)
    y = axis(
        autorange="reversed", fixedrange=True, showgrid=False, ticksuffix=" ", tickfont={"size": 13}
    )
    return figure([trace], 60 + 48 * len(cases), x, y)
