"""Scaling, changes, links and buckets."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracecorr.arrays.columns import Floats, Ints
from tracecorr.model.studies import Buckets, Comparison, Placements, Shift
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import TIME, Figure, axis, figure, line, peaks, text, values
from tracecorr_dashboards.palette import CULPRIT, INK, PARTS, PEER

HEIGHT = 280
DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
LENGTH_BINS = 60


def speedups(comparison: Comparison) -> Figure:
    runs = sorted((run for run in comparison.runs if run.speedup), key=lambda run: run.ranks)
    ranks = [run.ranks for run in runs]
    ideal = line(
        ranks,
        [each / ranks[0] for each in ranks],
        PEER,
        "ideal: %{y}x",
        name="ideal",
        showlegend=True,
    )
    measured = line(
        ranks,
        [run.speedup for run in runs],
        INK,
        "%{x} ranks: %{y:.2f}x",
        2,
        name="measured",
        showlegend=True,
    )
    measured |= {
        "mode": "lines+markers+text",
        "text": [f"{run.scaling_efficiency:.0%}" for run in runs],
        "textposition": "bottom right",
        "textfont": {"color": INK},
        "cliponaxis": False,
    }
    x = axis("ranks", tickvals=sorted(set(ranks)), range=[0, 1.15 * ranks[-1]])
    return figure(
        [ideal | {"mode": "lines"}, measured], HEIGHT, x, axis("speed-up (x)", rangemode="tozero")
    )


def epochs(comparison: Comparison, names: Sequence[str]) -> Figure:
    unit, length = wording.time_unit(max(run.epoch_s for run in comparison.runs))
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": same[0].name,
            "x": [part.epoch_s / length for part in same],
            "y": list(range(len(names))),
            "width": 0.6,
            "marker": {"color": PARTS[same[0].name]},
            "hovertemplate": f"{same[0].name}: %{{x:.3~r}} {unit}<extra></extra>",
            "showlegend": True,
        }
        for same in zip(*(run.parts for run in comparison.runs), strict=True)
        if any(part.epoch_s for part in same)
    ]
    y = _rows([text(name, 24) for name in names])
    return figure(traces, HEIGHT, axis(f"time an epoch ({unit})"), y, barmode="stack")


def _rows(labels: Sequence[str]) -> dict[str, object]:
    return axis(
        range=[len(labels) - 0.4, -0.6],
        showgrid=False,
        fixedrange=True,
        tickvals=list(range(len(labels))),
        ticktext=[f"{each} " for each in labels],
    )


def progress(comparison: Comparison, curves: dict[str, tuple[Floats, Floats]]) -> Figure:
    target = comparison.target
    assert target is not None
    traces = []
    for at, (name, (time, value)) in enumerate(curves.items()):
        rows = peaks(value)
        trace = line(values(time[rows], 7), values(value[rows]), INK, "%{fullData.name}: %{y:.4~g}")
        trace["line"]["dash"] = DASHES[at % len(DASHES)]
        traces.append(trace | {"mode": "lines", "name": text(name, 24), "showlegend": True})
    level = {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": target.value,
        "y1": target.value,
    }
    shapes = [{**level, "line": {"color": PEER, "width": 1}}]
    return figure(traces, HEIGHT, axis(TIME), axis(text(target.metric, 24)), shapes=shapes)


def shifts(listed: Sequence[Shift]) -> Figure:
    unit, length = wording.time_unit(max(abs(each.change_s) for each in listed) or 1e-3)
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": [each.change_s / length for each in listed],
        "y": list(range(len(listed))),
        "width": 0.55,
        "error_x": {
            "array": [each.low_s and (each.change_s - each.low_s) / length for each in listed],
            "color": INK,
            "thickness": 1,
        },
        "marker": {
            "color": [CULPRIT if each.is_clear and each.change_s > 0 else PEER for each in listed]
        },
        "hovertemplate": f"%{{x:+.3~r}} {unit}<extra></extra>",
    }
    x = axis(f"change in time a step ({unit})", showgrid=True, zeroline=True, zerolinecolor=PEER)
    return figure(
        [trace], 70 + 28 * len(listed), x, _rows([text(each.name, 30) for each in listed])
    )


def _against_measured(
    x: list[float], seconds: list[float], step_s: float, across: dict[str, object]
) -> Figure:
    unit, length = wording.time_unit(max(step_s, *seconds))
    hover = f"%{{y:.3~r}} {unit}"
    measured = line(
        [x[0], x[-1]], [step_s / length] * 2, PEER, hover, name="as measured", showlegend=True
    )
    predicted = line(
        x, [each / length for each in seconds], INK, hover, 2, name="predicted", showlegend=True
    )
    y = axis(f"step time ({unit})", range=[0, 1.1 * max(step_s, *seconds) / length])
    return figure([measured | {"mode": "lines"}, predicted], HEIGHT, across, y)


def sweep(links: Placements, step_s: float) -> Figure:
    rates = [each.bandwidth_bytes_per_s or 0 for each in links.sweep]
    x = axis(
        "bandwidth",
        type="log",
        tickvals=rates[::2],
        ticktext=list(map(wording.bit_rate, rates[::2])),
    )
    return _against_measured(rates, [each.step_time_s for each in links.sweep], step_s, x)


def bucket_counts(buckets: Buckets, step_s: float) -> Figure:
    counts: list[float] = [each.buckets for each in buckets.counts]
    x = axis("buckets", tickvals=counts)
    return _against_measured(counts, [each.step_time_s for each in buckets.counts], step_s, x)


def lengths(real: Ints, padded: Ints, bounds: Sequence[int]) -> Figure:
    width = -(-(int(padded.max()) + 1) // LENGTH_BINS)
    traces = [
        line(
            ((np.arange(len(counts)) + 0.5) * width).tolist(),
            counts.tolist(),
            colour,
            "%{y:,} near %{x}",
            2,
            name=name,
            showlegend=True,
        )
        | {"mode": "lines"}
        for name, each, colour in (("as padded", padded, PEER), ("real", real, INK))
        for counts in [np.bincount(each // width)]
    ]
    rule = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": PEER, "width": 1, "dash": "dot"},
    }
    shapes = [{**rule, "x0": bound + 0.5, "x1": bound + 0.5} for bound in bounds]
    return figure(
        traces,
        HEIGHT,
        axis("length (tokens)"),
        axis("sequences", rangemode="tozero"),
        shapes=shapes,
    )
