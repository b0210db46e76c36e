"""Scaling, changes, links and buckets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracecorr.arrays.columns import Floats, Ints
from tracecorr.model.studies import Buckets, Comparison, Placements, Shift, Target
from tracecorr.reports.comparisons import label, part_s, parts_taking_time, period
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import (
    TIME,
    Figure,
    axis,
    bars,
    figure,
    line,
    peaks,
    rule,
    text,
    values,
)
from tracecorr_dashboards.palette import CULPRIT, INK, PARTS, PEER

HEIGHT = 280
DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
LENGTH_BINS, NAME_LENGTH = 60, 32


def speedups(comparison: Comparison) -> Figure:
    runs = sorted((run for run in comparison.runs if run.speedup), key=lambda run: run.ranks)
    ranks = [run.ranks for run in runs]
    linear, reached = [each / ranks[0] for each in ranks], [run.speedup for run in runs]
    ideal = line(ranks, linear, PEER, "ideal: %{y}x", legend="ideal", mode="lines")
    measured = line(ranks, reached, INK, "%{x} ranks: %{y:.2f}x", 2, legend="measured")
    measured |= {
        "mode": "lines+markers+text",
        "text": [f"{run.scaling_efficiency:.0%}" for run in runs],
        "textposition": "bottom right",
        "textfont": {"color": INK},
        "cliponaxis": False,
    }
    x = axis("ranks", tickvals=sorted(set(ranks)), range=[0, 1.15 * ranks[-1]])
    return figure([ideal, measured], HEIGHT, x, axis("speed-up (x)", rangemode="tozero"))


def epochs(comparison: Comparison, names: Sequence[str]) -> Figure:
    unit, length = wording.time_unit(
        max(sum(part_s(comparison, part) for part in run.parts) for run in comparison.runs)
    )
    traces = []
    for same in parts_taking_time(comparison):
        name, times = same[0].name, [part_s(comparison, part) / length for part in same]
        hover = f"{name}: %{{x:.3~r}} {unit}"
        traces.append(bars(times, list(range(len(names))), PARTS[name], 0.6, hover, legend=name))
    y = _rows(_labels(names))
    return figure(
        traces, HEIGHT, axis(f"time of {period(comparison)} ({unit})"), y, barmode="stack"
    )


def _labels(names: Sequence[str]) -> list[str]:
    """Short, and yet distinct: long names are cut to where they differ, or else numbered."""
    longest = max(map(len, names))
    shared = next((at for at in range(longest) if len({n[at : at + 1] for n in names}) > 1), 0)
    # Some of what they share stays, so that the difference can be placed.
    skipped = min(shared - NAME_LENGTH // 3, longest - NAME_LENGTH)
    labels = [
        text(f"…{name[skipped + 1 :]}" if skipped > 0 else name, NAME_LENGTH) for name in names
    ]
    if len(set(labels)) < len(labels):
        return [f"{label} ({number})" for number, label in enumerate(labels, 1)]
    return labels


def _rows(labels: Sequence[str]) -> dict[str, object]:
    return axis(
        range=[len(labels) - 0.4, -0.6],
        showgrid=False,
        fixedrange=True,
        tickvals=list(range(len(labels))),
        ticktext=[f"{each} " for each in labels],
    )


def progress(target: Target, curves: dict[str, tuple[Floats, Floats]]) -> Figure:
    traces = []
    labels = _labels(list(curves))
    for at, (time, value) in enumerate(curves.values()):
        rows = peaks(value)
        points = values(time[rows], 7), values(value[rows])
        hover = "%{fullData.name}: %{y:.4~g}"
        traces.append(line(*points, INK, hover, legend=labels[at], mode="lines"))
        traces[-1]["line"]["dash"] = DASHES[at % len(DASHES)]
    shapes = [rule((0, 1), (target.value, target.value), xref="paper")]
    return figure(traces, HEIGHT, axis(TIME), axis(text(target.metric, 24)), shapes=shapes)


def shifts(listed: Sequence[Shift]) -> Figure:
    unit, length = wording.time_unit(max(abs(each.change_s) for each in listed) or 1e-3)
    changes = [each.change_s / length for each in listed]
    colours = [CULPRIT if each.is_clear and each.change_s > 0 else PEER for each in listed]
    trace = bars(changes, list(range(len(listed))), colours, 0.55, f"%{{x:+.3~r}} {unit}")
    within = [each.low_s and (each.change_s - each.low_s) / length for each in listed]
    trace["error_x"] = {"array": within, "color": INK, "thickness": 1}
    x = axis(f"change in time a step ({unit})", showgrid=True, zeroline=True, zerolinecolor=PEER)
    y = _rows([text(label(each, 24), 50) for each in listed])
    # Plotly makes no plot lower than two rows, and would rather put its title on its ticks.
    return figure([trace], 70 + 28 * max(len(listed), 2), x, y)


def _against_measured(x: list[Any], seconds: list[float], step_s: float, across: Any) -> Figure:
    unit, length = wording.time_unit(max(step_s, *seconds))
    hover, level = f"%{{y:.3~r}} {unit}", [step_s / length] * 2
    measured = line([x[0], x[-1]], level, PEER, hover, legend="as measured", mode="lines")
    predicted = line(x, [each / length for each in seconds], INK, hover, 2, legend="predicted")
    y = axis(f"step time ({unit})", range=[0, 1.1 * max(step_s, *seconds) / length])
    return figure([measured, predicted], HEIGHT, across, y)


def sweep(links: Placements, step_s: float) -> Figure:
    rates = [each.bandwidth_bytes_per_s or 0 for each in links.sweep]
    ticks = rates[::2]
    x = axis("bandwidth", type="log", tickvals=ticks, ticktext=list(map(wording.bit_rate, ticks)))
    return _against_measured(rates, [each.step_time_s for each in links.sweep], step_s, x)


def bucket_counts(buckets: Buckets, step_s: float) -> Figure:
    counts = [each.buckets for each in buckets.counts]
    x = axis("buckets", tickvals=counts)
    return _against_measured(counts, [each.step_time_s for each in buckets.counts], step_s, x)


def lengths(real: Ints, padded: Ints, bounds: Sequence[int]) -> Figure:
    width = -(-(int(padded.max()) + 1) // LENGTH_BINS)
    traces = []
    for name, each, colour in (("as padded", padded, PEER), ("real", real, INK)):
        counts = np.bincount(each // width)
        points = ((np.arange(len(counts)) + 0.5) * width).tolist(), counts.tolist()
        traces.append(line(*points, colour, "%{y:,} near %{x}", 2, legend=name, mode="lines"))
    dotted = {"color": PEER, "width": 1, "dash": "dot"}
    shapes = [rule((at + 0.5, at + 0.5), (0, 1), yref="paper", line=dotted) for at in bounds]
    y = axis("sequences", rangemode="tozero")
    return figure(traces, HEIGHT, axis("length (tokens)"), y, shapes=shapes)
