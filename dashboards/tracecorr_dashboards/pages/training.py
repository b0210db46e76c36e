"""The loss, throughput, energy and logged metrics, which follow the hardware's counters."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from tracecorr.analysis.hardware.counters import energy as used_energy
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats
from tracecorr.arrays.grouping import distinct, find
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import counters
from tracecorr_dashboards.figures.base import TIME, Figure, text
from tracecorr_dashboards.pages import gaps
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.widgets import Part

MAX_METRICS = 6
ENERGY = "GPU energy (kJ)"
SHOWN_ELSEWHERE = ("loss", "lr", "samples", "epoch")


def cards(scene: Scene, samples: Floats) -> list[Part]:
    steps, loss = scene.steps, scene.step_mean("loss")
    if not len(steps.numbers):
        return [gaps.no_steps(scene)]
    figures: dict[str, Figure] = {}
    by_step = partial(counters.curve, "step", steps.numbers)
    by_time = partial(counters.curve, TIME, scene.seconds(scene.step_end))
    energy = used_energy(scene.run, int(scene.step_start[0]), scene.step_end)
    if np.isfinite(loss).any():
        figures["Loss against steps"] = by_step("loss", loss)
        figures["Loss against time"] = by_time("loss", loss)
        if energy is not None:
            figures["Loss against energy"] = counters.curve(ENERGY, energy / 1e3, "loss", loss)
    unit = "samples" if np.isfinite(samples).any() else "steps"
    rate = (samples if unit == "samples" else 1) / steps.duration.clip(1) * 1e9
    if steps.steady.any():
        rate = np.where(steps.steady, rate, np.nan)
    figures["Throughput"] = by_step(f"{unit} a second", rate, rangemode="tozero")
    if energy is not None:
        figures["Energy"] = by_time(ENERGY, energy / 1e3)
    if np.isfinite(lr := scene.step_mean("lr")).any():
        small = {"exponentformat": "e", "minexponent": 3}
        figures["Learning rate"] = by_step("learning rate", lr, rangemode="tozero", **small)
    for metric, mean in _logged(scene):
        figures[f"Logged: {metric[:60]}"] = by_step(text(metric, 24), mean)
    charts = [
        widgets.chart(title, f"training-{at}", figure)
        for at, (title, figure) in enumerate(figures.items())
    ]
    parts = [widgets.card("Training", "Metrics are the mean over ranks.", widgets.columns(*charts))]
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
