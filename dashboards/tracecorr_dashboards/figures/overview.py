"""Step time over the run, and where each rank's time went."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.grouping import pick
from tracecorr.errors import InputError
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import (
    Figure,
    axis,
    bars,
    figure,
    line,
    note,
    on_click,
    peaks,
    row_axis,
    rule,
    shade,
    step_axis,
    unjoined,
    values,
)
from tracecorr_dashboards.figures.life import MAX_MARKED, label
from tracecorr_dashboards.palette import CULPRIT, INK, KINDS
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View

MAX_BARS = 12


def step_time(scene: Scene, view: View) -> Figure:
    steps = scene.steps
    shown = steps.training | ~steps.training.any()
    if (chosen := view.step_range()) is not None:
        shown = shown & (steps.numbers >= chosen.start) & (steps.numbers < chosen.stop)
        if not shown.any():
            raise InputError(f"no step after the warm-up lies in {view.steps}")
    unit, length = wording.time_unit(float(np.median(steps.duration[shown])) / 1e9)
    time = np.where(shown, steps.duration / 1e9 / length, np.nan)
    rows, top = peaks(time), float(np.nanmax(time))
    numbers = steps.numbers[rows].tolist()
    click = on_click(view.to("timeline"), step=("x", numbers))
    trace = line(numbers, values(time[rows]), INK, f"step %{{x}}: %{{y:.4~r}} {unit}", meta=click)
    trace |= unjoined(steps.numbers[shown])

    shapes, notes = [], []
    low, high = int(steps.numbers[shown][0]), int(steps.numbers[shown][-1])
    spans = ((each, each.steps[0], each.steps[1]) for each in scene.report.findings if each.steps)
    marked = [
        (each, max(first, low), min(last, high))
        for each, first, last in spans
        if chosen is None or (first <= high and last >= low)
    ][:MAX_MARKED]
    for at, (finding, first, last) in enumerate(marked):
        first = min(first, last)  # a hang is in a step that never ended
        level = top * (1.08 + 0.13 * (len(marked) - 1 - at))
        span = first - 0.5, last + 0.5
        shapes.append(rule(span, (level, level), CULPRIT, 3))
        if last - first < 0.9 * (numbers[-1] - numbers[0]):
            shapes.append(shade(span, (0, level), 0.08))
        late = first > (numbers[0] + numbers[-1]) / 2
        end, side = (span[1], "right") if late else (span[0], "left")
        notes.append(note(label(finding), end, level, side, "bottom"))
    y = axis(f"step time ({unit})", range=[0, top * (1.1 + 0.14 * len(marked))], fixedrange=True)
    margin = 0.5 + (high - low) / 100
    x = step_axis(steps.numbers[rows]) | {"range": [low - margin, high + margin]}
    ends = [[number, number] for number in numbers]
    zoom = {"link": view.link(), "out": view.link(steps=""), "steps": ends, "at": numbers}
    more = {"shapes": shapes, "annotations": notes, "meta": zoom, "dragmode": False}
    return figure([trace], _height(scene), x, y, **more)


def time_by_rank(scene: Scene) -> Figure:
    steps, activity = scene.steps, scene.activity
    stepped = bool(steps.steady.any())
    time = activity.totals(pick(steps.steady, activity.step, False) | (not stepped)) / 1e9
    time /= steps.present[:, steps.steady].sum(axis=1).clip(1)[:, None]
    many = len(time) > MAX_BARS
    ranks = scene.suspects[: MAX_BARS - 1] if many else list(range(len(time)))
    labels = [rank_label(scene, rank) for rank in ranks]
    if many:
        labels.append("mean of all")
    time = np.vstack([time[ranks], time.mean(axis=0)])[: len(labels)]
    unit, length = wording.time_unit(float(time.sum(axis=1).max()))
    width, traces = 0.72 if len(labels) > 2 else 0.3, []
    for (kind, colour), own in zip(KINDS.items(), time.T, strict=True):
        if own.any():
            hover = f"%{{y}}, {kind}: %{{x:.3~r}} {unit}"
            traces.append(bars(values(own / length), labels, colour, width, hover, legend=kind))
    x = axis(f"time a step ({unit})" if stepped else f"time ({unit})", fixedrange=True)
    return figure(traces, _height(scene), x, row_axis(dtick=1), barmode="stack")


def _height(scene: Scene) -> int:
    return max(290, 120 + 20 * min(len(scene.numbers), MAX_BARS))


def rank_label(scene: Scene, rank: int) -> str:
    if rank in scene.culprits:
        return f'<span style="color:{CULPRIT}"><b>{scene.label(rank)}</b></span>'
    return scene.label(rank)
