"""The loss, throughput, energy and logged metrics, which follow the hardware's counters."""

from __future__ import annotations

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


def cards(scene: Scene, samples: Floats) -> list[Part]:
    steps, loss = scene.steps, scene.step_mean("loss")
    if not len(steps.numbers):
        return [gaps.no_steps(scene)]
    figures: dict[str, Figure] = {}
    energy = used_energy(scene.run, int(scene.step_start[0]), scene.step_end)
    if np.isfinite(loss).any():
        figures["Loss against steps"] = counters.curve(steps.numbers, loss, "step", "loss")
        figures["Loss against time"] = counters.curve(
            scene.seconds(scene.step_end), loss, TIME, "loss"
        )
        if energy is not None:
            figures["Loss against energy"] = counters.curve(
                energy / 1e3, loss, "GPU energy (kJ)", "loss"
            )
    unit = "samples" if np.isfinite(samples).any() else "steps"
    rate = (samples if unit == "samples" else 1) / steps.duration.clip(1) * 1e9
    if steps.steady.any():
        rate = np.where(steps.steady, rate, np.nan)
    figures["Throughput"] = counters.curve(
        steps.numbers, rate, "step", f"{unit} a second", rangemode="tozero"
    )
    if energy is not None:
        figures["Energy"] = counters.curve(
            scene.seconds(scene.step_end), energy / 1e3, TIME, "GPU energy (kJ)"
        )
    if np.isfinite(lr := scene.step_mean("lr")).any():
        figures["Learning rate"] = counters.curve(
            steps.numbers,
            lr,
            "step",
            "learning rate",
            rangemode="tozero",
            exponentformat="e",
            minexponent=3,
        )

    table = scene.run.counters
    name, logged = columns.categorical(table, "name"), columns.bools(table, "logged")
    own = [name.values[code] for code in distinct(name.codes[logged])]
    for metric in [each for each in own if each not in ("loss", "lr", "samples", "epoch")][
        :MAX_METRICS
    ]:
        rows = logged & name.among(metric)
        mean = scene.by_step(
            find(steps.numbers, columns.ints(table, "step")[rows]),
            columns.floats(table, "value")[rows],
        )
        figures[f"Logged: {metric[:60]}"] = counters.curve(
            steps.numbers, mean, "step", text(metric, 24)
        )
    charts = [
        widgets.chart(title, f"training-{at}", figure)
        for at, (title, figure) in enumerate(figures.items())
    ]
    parts = [
        widgets.card(
            "Training",
            "Metrics are the mean over ranks.",
            widgets.columns(*charts),
        )
    ]
    if not np.isfinite(loss).any():
        why = "A recording takes it from backward, or from tracecorr.log(loss=...)."
        parts.append(widgets.empty("No loss", why))
    return parts
