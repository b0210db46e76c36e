"""Bandwidth against size and over time."""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np

from tracecorr.analysis.hardware.bandwidth import bus_factor
from tracecorr.analysis.hardware.baselines import curves
from tracecorr.arrays.columns import Floats
from tracecorr.arrays.grouping import group_sum
from tracecorr.model.report import Communication
from tracecorr.reports.hardware import against_baseline
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import (
    Figure,
    Trace,
    axis,
    dots,
    figure,
    line,
    on_click,
    peaks,
    step_axis,
    text,
    unjoined,
    values,
)
from tracecorr_dashboards.palette import CULPRIT, INK, PEER
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View

HEIGHT = 280
MAX_POINTS, MAX_LINES = 1000, 12
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down")


def rated(scene: Scene) -> list[Communication]:
    return [each for each in scene.report.communication if each.busbw_bytes_per_s]


def by_size(
    scene: Scene, view: View, group: str, moment: Callable[[Communication], dict[str, str]]
) -> Figure:
    """`moment` gives the fields of the timeline's address for a row."""
    rows = sorted(rated(scene), key=lambda each: each.group != group)[:MAX_POINTS][::-1]

    def opening(points: list[Communication]) -> Trace:
        fields = [moment(each) for each in points]
        click = on_click(view.to("timeline"), *fields[0])
        return {"meta": click, "customdata": [list(each.values()) for each in fields]}

    traces = []
    for at, op in enumerate(sorted({each.op for each in rows})):
        own = [each for each in rows if each.op == op]
        name = text(wording.operation(op))
        hover = [
            f"{name} of {wording.size(each.bytes or 0)} in group "
            f"{text(each.group)}<br>{wording.rate(each.busbw_bytes_per_s or 0)}, "
            f"{wording.duration(each.median_transfer_s)} each, {each.count:,} times"
            for each in own
        ]
        points = [each.bytes for each in own], [each.busbw_bytes_per_s for each in own]
        colours = [INK if each.group == group else PEER for each in own]
        symbol = SYMBOLS[at % len(SYMBOLS)]
        trace = dots(*points, hover, name, symbol=symbol, size=10, color=colours)
        traces.append(trace | opening(own))
    if fair := [each for each in rows if each.baseline_busbw_bytes_per_s]:
        points = [each.bytes for each in fair], [each.baseline_busbw_bytes_per_s for each in fair]
        hover = [f"The job reaches {against_baseline(each)}" for each in fair]
        trace = dots(*points, hover, "nccl-tests", symbol="line-ew-open", size=18, color=CULPRIT)
        traces.append(trace | opening(fair))
    x = _decades("size", "", [size or 1 for trace in traces for size in trace["x"]])
    y = _decades("bus bandwidth", "/s", [rate for trace in traces for rate in trace["y"]])
    return figure(traces, HEIGHT, x, y, uirevision="kept")


def baselines(scene: Scene) -> Figure | None:
    traces = []
    for at, curve in enumerate([each for each in curves(scene.run) if len(each.bytes)][:MAX_LINES]):
        test, rows = curve.test, peaks(curve.busbw)
        name = f"{wording.operation(test.op)}, {text(os.path.basename(test.source), 24)}"
        points = curve.bytes[rows].tolist(), values(curve.busbw[rows] / 1e9)
        hover = "%{fullData.name}, %{x:.3~s}B: %{y:.3~r} GB/s"
        marker = {"symbol": SYMBOLS[at % len(SYMBOLS)], "size": 6}
        traces.append(line(*points, INK, hover, 1, legend=name, marker=marker))
    if not traces:
        return None
    x = _decades("size", "", [size for trace in traces for size in trace["x"]])
    y = axis("bus bandwidth (GB/s)", rangemode="tozero")
    # The legend has two of these long names to a row on a narrow screen.
    return figure(traces, HEIGHT + 10 * len(traces), x, y, uirevision="kept")


def _decades(title: str, unit: str, numbers: list[float]) -> dict[str, object]:
    low, high = np.floor(np.log10(min(numbers)) - 0.1), np.ceil(np.log10(max(numbers)) + 0.1)
    ticks = [10.0**power for power in range(int(low), int(high) + 1, int(high - low) // 6 + 1)]
    labels = [f"{float(n):g} {u}{unit}" for n, u in (wording.size(t).split() for t in ticks)]
    span = [low - 0.05, high + 0.05]
    return axis(title, type="log", range=span, tickvals=ticks, ticktext=labels, showgrid=True)


def over_time(scene: Scene, view: View, groups: list[str]) -> Figure:
    """The first group stands out. Where its sizes are unknown, transfer time stands in."""
    transfers, numbers = scene.job.transfers, scene.steps.numbers
    timed = transfers.timed & transfers.counted & (transfers.step >= 0)
    time = transfers.shared
    moved = transfers.bytes.clip(0) * np.nan_to_num(bus_factor(transfers.op, transfers.members))
    sized = bool(moved[timed & transfers.group.among(groups[0])].any())
    found: dict[str, Floats] = {}
    for group in groups[:MAX_LINES]:
        rows = timed & transfers.group.among(group) & ((moved > 0) | (not sized))
        taken = group_sum(transfers.step[rows], time[rows], len(numbers)) / 1e9
        taken[taken == 0] = np.nan
        sent = group_sum(transfers.step[rows], moved[rows], len(numbers))
        found[group] = sent / taken if sized else taken
    top = float(np.nan_to_num(found[groups[0]]).max())
    if sized:
        unit, length = ("GB/s", 1e9) if top >= 1e9 else ("MB/s", 1e6)
    else:
        unit, length = wording.time_unit(top)
    traces = []
    for group, series in reversed(found.items()):
        rows = peaks(series)
        steps, name = numbers[rows].tolist(), f"group {text(group)}"
        colour, width = (INK, 2) if group == groups[0] else (PEER, 1)
        hover = f"%{{fullData.name}}, step %{{x}}: %{{y:.3~r}} {unit}"
        trace = line(steps, values(series[rows] / length), colour, hover, width, name=name)
        trace |= unjoined(numbers)
        traces.append(trace | {"meta": on_click(view.to("timeline"), step=("x", steps))})
    title = f"{'bus bandwidth' if sized else 'transfer time a step'} ({unit})"
    y = axis(title, rangemode="tozero", fixedrange=True)
    return figure(traces, HEIGHT, step_axis(numbers), y, uirevision="kept")
