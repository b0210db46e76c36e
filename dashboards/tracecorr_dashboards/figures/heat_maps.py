"""Ranks by steps, and ranks by ranks. Where cells must merge, the worst one stands for them."""

from __future__ import annotations

from typing import NamedTuple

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
from tracecorr_dashboards.palette import CULPRIT, KINDS, PEER, WAITING, ramp
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View

MAX_ROWS, MAX_COLUMNS, MAX_PAIRS = 80, 300, 64
MAX_TICKS = 16


class Measure(NamedTuple):
    """`grid` is nanoseconds by rank and step. The scale spans at least `least` of a step."""

    grid: Floats
    title: str
    colour: str
    from_zero: bool = True
    # Jitter must not look like a fault.
    least: float = 0.1


def by_step(scene: Scene, view: View, measure: Measure, steps: Ints) -> Figure:
    grid = np.where(scene.steps.present, measure.grid, np.nan)[:, steps]
    rows, columns = _rows(scene, view), bins(len(steps), MAX_COLUMNS)
    numbers = scene.steps.numbers[steps]
    # For each cell, the rank and the step whose value it shows.
    rank, step = np.zeros((2, len(rows), len(columns)), np.int64)
    for at, members in enumerate(rows):
        own = np.nan_to_num(grid[members], nan=-1)
        step[at] = _worst(own.max(axis=0), columns)
        rank[at] = members[own[:, step[at]].argmax(axis=0)]
    cells = grid[rank, step]

    # One freak step must not wash the rest out.
    tops = np.nan_to_num(np.fmax.reduce(cells))
    low = 0 if measure.from_zero else float(np.nanmin(cells))
    high = float(np.quantile(tops[tops > 0], 0.95)) if tops.any() else 0
    high = max(high, low + measure.least * scene.steps.typical_ns)
    unit, length = wording.time_unit(high / 1e9)
    merged = view.by == "host" or len(rows) < len(grid)
    hover = f"rank %{{customdata[1]}}, step %{{customdata[0]}}: %{{z:,.3~r}} {unit}"
    labels = [_label(scene, view, members) for members in rows]
    trace = plot(
        "heatmap", _spans(numbers, columns), labels, f"%{{y}}<br>{hover}" if merged else hover
    )
    trace |= _heat(cells, length, measure.colour, f"{text(measure.title, 16)} ({unit})")
    trace |= {"zmin": low / 1e9 / length, "zmax": high / 1e9 / length}
    trace["customdata"] = np.stack([numbers[step], scene.graph.ranks[rank]], axis=-1).tolist()
    # A few ranks are all drawn on the timeline anyway.
    opened = ("step", "ranks") if merged or len(grid) > MAX_TICKS else ("step",)
    trace["meta"] = on_click(view.to("timeline"), *opened)
    ticks = max(60 // (len(trace["x"][-1]) + 2), 3)
    x = axis("step", type="category", nticks=min(ticks, 14), tickangle=0)
    y = row_axis(type="category", tickvals=[labels[at] for at in _ticks(scene, rows)])
    spans = [[int(each[0]), int(each[-1])] for each in np.split(numbers, columns[1:])]
    zoom = {"link": view.link(), "out": view.link(steps=""), "steps": spans}
    height = 70 + int(np.clip(46 * len(rows), 150, 400))
    return figure([trace], height, x, y, meta=zoom, dragmode=False)


def _rows(scene: Scene, view: View) -> list[Ints]:
    """The ranks that each one covers."""
    key = np.arange(len(scene.numbers))
    if view.by == "host":
        first_seen = {host: at for at, host in enumerate(dict.fromkeys(scene.hosts))}
        key = np.array([first_seen[each] for each in scene.hosts])
    order = np.argsort(key, kind="stable")
    first = np.flatnonzero(run_starts(key[order]))
    return np.split(order, first[bins(len(first), MAX_ROWS)][1:])


def _label(scene: Scene, view: View, members: Ints) -> str:
    numbers = scene.graph.ranks[members].tolist()
    parts = wording.ranges(numbers)
    label = wording.numbered("rank", numbers) if len(parts) < 3 else f"ranks {parts[0]}, ..."
    if view.by == "host":
        first, *more = dict.fromkeys(scene.hosts[rank] for rank in members)
        label = f"{text(first, 24)}{f' and {len(more)} more' if more else ''} ({label})"
    if not any(rank in scene.culprits for rank in members):
        return label
    return f'<span style="color:{CULPRIT}"><b>{label}</b></span>'


def who_waits(scene: Scene) -> Figure:
    graph = scene.graph
    first = bins(len(graph.ranks), MAX_PAIRS)
    size, place = len(first), bin_of(first, len(graph.ranks))
    pair = place[graph.rank] * size + place[graph.rank[graph.needs]]
    cells = group_sum(pair, graph.weighted(graph.exposed), size * size).reshape(size, size)
    labels = _spans(graph.ranks, first)
    # Noise is drawn grey, and against a tenth of the training time.
    noise = scene.report.verdict.kind == "healthy"
    high = max(float(cells.max()), scene.steps.training_ns / 10 if noise else 1) / 1e9
    unit, length = wording.time_unit(high)
    ranks = "ranks" if size < len(graph.ranks) else "rank"
    hover = f"{WAITING} of {ranks} %{{y}} for {ranks} %{{x}}: %{{z:,.3~r}} {unit}"
    trace = plot("heatmap", labels, labels, hover, zmin=0, zmax=high / length)
    trace |= _heat(cells, length, PEER if noise else KINDS[WAITING], f"{WAITING} ({unit})")
    ticks = 5 if size < len(graph.ranks) else 12
    both = {"type": "category", "fixedrange": True, "nticks": ticks, "showgrid": False}
    x, y = axis("rank that was waited for", tickangle=0, **both), axis("rank that waited", **both)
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


def _ticks(scene: Scene, rows: list[Ints]) -> list[int]:
    """The culprits' rows, and evenly spaced ones that keep clear of them."""
    gap, kept = len(rows) / MAX_TICKS / 1.5, list[int]()
    named = [at for at, members in enumerate(rows) if np.isin(members, scene.culprits).any()]
    for at in [*named, *bins(len(rows), MAX_TICKS).tolist()]:
        if all(abs(at - other) > gap for other in kept):
            kept.append(at)
    return sorted(kept)
