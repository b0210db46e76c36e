from __future__ import annotations

import numpy as np

from tracecorr.analysis.counters import energy as used_energy
from tracecorr.analysis.samples import by_step
from tracecorr.model import columns, wording
from tracecorr.model.arrays import find
from tracecorr.model.counters import THROTTLED
from tracecorr.reports import hardware as summaries
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import counters
from tracecorr_dashboards.figures.base import TIME, Figure, text
from tracecorr_dashboards.pages import gaps
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

MAX_METRICS, MAX_GPUS = 6, 32


def build(scene: Scene, view: View) -> list[Part]:
    job = scene.report.job
    samples = by_step(scene.job)
    steady = scene.steps.steady & np.isfinite(samples)
    rate = (
        samples[steady].sum() / scene.steps.duration[steady].sum() * 1e9 if steady.any() else None
    )
    tiles = {
        "samples a second": None if rate is None else wording.amount(rate),
        "GPU energy a step": _joules(job.step_energy_j),
        "GPU energy a sample": _joules(job.sample_energy_j),
        "GPU energy in training": _joules(
            job.step_energy_j and job.step_energy_j * scene.steps.steady.sum()
        ),
    }
    shown = [widgets.tiles(tiles)] if sum(map(bool, tiles.values())) > 1 else []
    return [*shown, *logged(scene), *_hardware(scene, view), *_training(scene, samples)]


def logged(scene: Scene) -> list[Part]:
    report = scene.report
    if not report.gpus:
        return []
    span = "all the time sampled" if scene.without_job else "the whole job"
    note = f"Over {span}. {summaries.gpus_note(report, MAX_GPUS)}"
    return [widgets.card("GPUs", note, widgets.rows(summaries.gpus(report, MAX_GPUS)))]


def without_job(scene: Scene) -> list[Part]:
    """A snapshot has no lines to draw."""
    odd = scene.indices([gpu.rank for gpu in scene.report.gpus if gpu.stands_out])
    note = (
        "Each GPU is a line."
        if len(scene.numbers) <= counters.MAX_LINES
        else "Grey is the range of all."
    )
    if odd:
        note += f" In bold: {', '.join(map(scene.label, odd[: counters.MAX_LINES]))}."
    return [*logged(scene), *_counters(scene, odd, note, None)]


def _joules(energy: float | None) -> str | None:
    return None if energy is None else wording.energy(energy)


def _hardware(scene: Scene, view: View) -> list[Part]:
    picked = scene.chosen(view.ranks) or scene.culprits
    many = len(scene.numbers) > counters.MAX_LINES
    note = "Grey is the range of all ranks." if many else "Each rank is a line."
    if picked:
        bold = [scene.numbers[at] for at in picked[: counters.MAX_LINES]]
        note += f" In bold: {wording.numbered('rank', bold)}."
    field = widgets.field("Ranks", "ranks", view.ranks, "such as 0-3,7")
    parts = _counters(scene, picked, note, field if len(scene.numbers) > 1 else None)
    if not any(name.startswith("gpu_") for name in scene.series):
        parts.append(
            widgets.empty(
                "No GPU counters" if parts else "No hardware counters",
                "They are recorded on Linux hosts, and a GPU's need NVIDIA's driver. Traces and "
                "timings tables hold none, but an nvidia-smi log can be given with them. To see "
                "what a machine can collect:",
                "tracecorr doctor",
            )
        )
    return parts


def _counters(scene: Scene, picked: list[int], note: str, field: Part) -> list[Part]:
    names = [name for name in counters.GAUGES if name in scene.series]
    if not names:
        return []
    flat = [
        name
        for name in names
        if not any(each.integral.any() for each in scene.series[name].values())
    ]
    if THROTTLED in names and THROTTLED not in flat:
        note += f" Shading marks when {'it' if picked else 'any rank'} was throttled."
    if flat:
        note += f" Zero throughout: {', '.join(counters.GAUGES[name].title for name in flat)}."
    charts = [
        widgets.chart(counters.GAUGES[name].title, name, counters.over_time(scene, name, picked))
        for name in names
        if name not in flat
    ]
    return [widgets.card("Counters", note, widgets.controls(field), widgets.columns(*charts))]


def _training(scene: Scene, samples: columns.Floats) -> list[Part]:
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
    name, logged = columns.names(table, "name"), columns.bools(table, "logged")
    own = [name.values[code] for code in np.unique(name.codes[logged])]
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
