"""The loss, throughput, energy and logged metrics, which follow the hardware's counters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tracecorr.analysis.hardware.counters import energy as used_energy
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats
from tracecorr.arrays.grouping import distinct, find
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import counters
from tracecorr_dashboards.figures.base import Figure, axis, step_axis, text, unjoined
from tracecorr_dashboards.pages import gaps, stretch
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

MAX_METRICS = 6
ENERGY = "GPU energy (kJ)"
SHOWN_ELSEWHERE = ("loss", "lr", "samples", "epoch")


def cards(scene: Scene, view: View, samples: Floats) -> list[Part]:
    steps, loss = scene.steps, scene.step_mean("loss")
    if not len(steps.numbers):
        return [gaps.no_steps(scene)]
    whole = int(scene.step_start[0]), int(scene.step_end[-1])
    span = stretch.asked(scene, view) or whole
    zoom = stretch.zoom(view, stretch.moves(scene, view, span, whole))
    first, last = np.searchsorted(scene.step_end, span)
    if span != whole and (first == len(steps.numbers) or last == 0):
        return [widgets.empty("No steps in this stretch", "Zoom out for the training's charts.")]
    rows = slice(max(first - 1, 0), last + 1)
    # The browser's own zoom lasts until the stretch changes.
    kept = f"{view.start}:{view.end}"

    def by_step(title: str, y: Floats, **y_axis: Any) -> Figure:
        x, hover = steps.numbers[rows], "step %{x}: %{y:,.4~g}"
        found = counters.curve(
            x, step_axis(x), y[rows], axis(title, **y_axis), hover, uirevision=kept
        )
        found["data"][0] |= unjoined(x)
        return found

    def by_time(title: str, y: Floats) -> Figure:
        x = scene.seconds(scene.step_end[rows]), counters.time_axis(scene, span)
        hover = "at %{x} s: %{y:,.4~g}"
        return counters.curve(*x, y[rows], axis(title), hover, meta=zoom, dragmode=False)

    figures: dict[str, Figure] = {}
    energy = used_energy(scene.run, whole[0], scene.step_end)
    if np.isfinite(loss).any():
        figures["Loss against steps"] = by_step("loss", loss)
        figures["Loss against time"] = by_time("loss", loss)
        if energy is not None:
            x, y = (energy[rows] / 1e3, axis(ENERGY)), (loss[rows], axis("loss"))
            hover = "after %{x:,.4~r} kJ: %{y:,.4~g}"
            figures["Loss against energy"] = counters.curve(*x, *y, hover, uirevision=kept)
    unit = "samples" if np.isfinite(samples).any() else "steps"
    rate = (samples if unit == "samples" else 1) / steps.duration.clip(1) * 1e9
    if steps.training.any():
        rate = np.where(steps.training, rate, np.nan)
    figures["Throughput of the whole job"] = by_step(f"{unit} a second", rate, rangemode="tozero")
    if energy is not None:
        figures["Energy of all GPUs so far"] = by_time(ENERGY, energy / 1e3)
    if np.isfinite(lr := scene.step_mean("lr")).any():
        small = {"exponentformat": "e", "minexponent": 3}
        figures["Learning rate"] = by_step("learning rate", lr, rangemode="tozero", **small)
    for metric, mean in _logged(scene):
        figures[f"Logged: {metric[:60]}"] = by_step(text(metric, 24), mean)
    charts = [
        widgets.chart(title, f"training-{at}", figure)
        for at, (title, figure) in enumerate(figures.items())
    ]
    note = "Throughput counts all ranks together." if unit == "samples" else ""
    if len(figures) > 1 + (energy is not None):
        note += " The loss and other metrics are means over the ranks that have them."
    parts = [widgets.card("Training", note.strip(), widgets.columns(*charts))]
    if not np.isfinite(loss).any():
        why = "A recording takes it from backward, or from tracecorr.log(loss=...)."
        parts.append(widgets.empty("No loss", why))
    return parts


def _logged(scene: Scene) -> Iterator[tuple[str, Floats]]:
    """The script's own metrics, with their mean in each step."""
    table = scene.run.counters
    name, logged = columns.categorical(table, "name"), columns.bools(table, "logged")
    own = [name.values[code] for code in distinct(name.codes[logged])]
    for metric in [each for each in own if each not in SHOWN_ELSEWHERE][:MAX_METRICS]:
        rows = logged & name.among(metric)
        step = find(scene.steps.numbers, columns.ints(table, "step")[rows])
        yield metric, scene.by_step(step, columns.floats(table, "value")[rows])
