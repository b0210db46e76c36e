"""Ranks by steps, and ranks by ranks. Where cells must merge, the worst one stands for them."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import group_max, group_sum, run_starts
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import (
    Figure,
    Trace,
    axis,
    bin_of,
    bins,
    figure,
    on_click,
    plot,
    row_axis,
    text,
    values,
)
from tracecorr_dashboards.figures.overview import rank_label
from tracecorr_dashboards.palette import KINDS, WAITING, ramp
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View

MAX_ROWS, MAX_COLUMNS, MAX_PAIRS = 80, 300, 64
MAX_TICKS = 16


def by_step(scene: Scene, view: View, grid: Floats, steps: Ints, title: str, colour: str) -> Figure:
    """`grid` is nanoseconds by rank and by these steps."""
    by_host = view.by == "host"
    order = np.arange(len(grid))
    if by_host:
        first_seen = {host: at for at, host in enumerate(dict.fromkeys(scene.hosts))}
        host = np.array([first_seen[each] for each in scene.hosts])
        order = np.argsort(host, kind="stable")
        rows = np.flatnonzero(run_starts(host[order]))
        rows = rows[bins(len(rows), MAX_ROWS)]
    else:
        rows = bins(len(grid), MAX_ROWS)
    columns = bins(len(steps), MAX_COLUMNS)
    cells = np.fmax.reduceat(np.fmax.reduceat(grid[order], rows), columns, axis=1)
    ranks = order[_worst(np.nansum(grid[order], axis=1), rows)].tolist()
    numbers = scene.steps.numbers[steps]
    opened = numbers[_worst(np.nan_to_num(np.fmax.reduce(grid)), columns)].tolist()
    spans = [[int(each[0]), int(each[-1])] for each in np.split(numbers, columns[1:])]

    labels = [rank_label(scene, rank) for rank in ranks]
    if by_host:
        labels = [f"{text(scene.hosts[rank], 24)} ({rank_label(scene, rank)})" for rank in ranks]
    elif len(rows) < len(grid):
        labels = [
            f"{rank_label(scene, rank)} in {span}" if rank in scene.culprits else f"ranks {span}"
            for rank, span in zip(ranks, _spans(scene.graph.ranks, rows), strict=True)
        ]
    # One freak step must not wash the rest out.
    tops = np.nan_to_num(np.fmax.reduce(cells))
    low = 0 if title in ("blame", WAITING) else float(np.nanmin(cells))
    high = float(np.quantile(tops[tops > 0], 0.95)) if tops.any() else 0
    high = max(high, low + 0.1 * scene.steps.typical_ns)  # and jitter must not look like a fault
    unit, length = wording.time_unit(high / 1e9)
    hover = f"%{{y}}, step %{{x}}: %{{z:.3~r}} {unit}"
    trace = plot("heatmap", _spans(numbers, columns), labels, hover)
    trace |= _heat(cells, length, colour, f"{text(title, 16)} ({unit})")
    trace |= {"zmin": low / 1e9 / length, "zmax": high / 1e9 / length}
    trace["meta"] = on_click(view.to("timeline"), step=("x", opened))
    if len(grid) > MAX_TICKS:
        trace["meta"]["sets"]["ranks"] = "y", [scene.numbers[rank] for rank in ranks]
    x = axis("step", type="category", nticks=14, tickangle=0)
    y = row_axis(type="category", tickvals=[labels[at] for at in _ticks(scene, ranks)])
    zoom = {"link": view.link(), "out": view.link(steps=""), "steps": spans}
    height = 70 + int(np.clip(46 * len(rows), 150, 400))
    return figure([trace], height, x, y, meta=zoom, dragmode=False)


def who_waits(scene: Scene) -> Figure:
    graph = scene.graph
    first = bins(len(graph.ranks), MAX_PAIRS)
    size, place = len(first), bin_of(first, len(graph.ranks))
    pair = place[graph.rank] * size + place[graph.rank[graph.needs]]
    cells = group_sum(pair, graph.exposed, size * size).reshape(size, size)
    labels = _spans(graph.ranks, first)
    unit, length = wording.time_unit(float(cells.max()) / 1e9)
    hover = f"rank %{{y}} waited %{{z:.3~r}} {unit} for rank %{{x}}"
    trace = plot("heatmap", labels, labels, hover, zmin=0)
    trace |= _heat(cells, length, KINDS[WAITING], f"waiting ({unit})")
    ticks = 8 if len(first) < len(graph.ranks) else 16
    both = {"type": "category", "fixedrange": True, "nticks": ticks, "showgrid": False}
    x, y = axis("rank that was waited for", **both), axis("rank that waited", **both)
    return figure([trace], 300, x, y | {"autorange": "reversed"})


def _spans(numbers: Ints, first: Ints) -> list[str]:
    runs = np.split(numbers, first[1:])
    return ["-".join(dict.fromkeys([str(each[0]), str(each[-1])])) for each in runs]


def _heat(cells: Floats, length: float, colour: str, title: str) -> Trace:
    return {
        "z": values(cells / 1e9 / length, 4),
        "colorscale": ramp(colour),
        "xgap": int(cells.shape[1] <= 80 and len(cells) <= 32),
        "ygap": 2 if len(cells) <= 32 else 0,
        "hoverongaps": False,
        "colorbar": {"title": {"text": title, "side": "right"}, "thickness": 10, "outlinewidth": 0},
    }


def _worst(size: Floats, first: Ints) -> Ints:
    """The largest in each run."""
    run = bin_of(first, len(size))
    rows = np.flatnonzero(size == np.maximum.reduceat(size, first)[run])
    return -group_max(run[rows], -rows, len(first))


def _ticks(scene: Scene, ranks: list[int]) -> list[int]:
    """The culprits' rows, and evenly spaced ones that keep clear of them."""
    gap, kept = len(ranks) / MAX_TICKS / 2, list[int]()
    named = [at for at, rank in enumerate(ranks) if rank in scene.culprits]
    for at in [*named, *bins(len(ranks), MAX_TICKS).tolist()]:
        if all(abs(at - other) > gap for other in kept):
            kept.append(at)
    return sorted(kept)
