from __future__ import annotations

import numpy as np

from tracecorr.analysis.measures.samples import by_step
from tracecorr.model.counters import THROTTLED
from tracecorr.reports import hardware as summaries
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import counters
from tracecorr_dashboards.pages import stretch, training
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

MAX_GPUS = 32


def build(scene: Scene, view: View) -> list[Part]:
    job = scene.report.job
    samples = by_step(scene.job)
    steady = scene.steps.training & np.isfinite(samples)
    tiles = {}
    if steady.any():
        rate = samples[steady].sum() / scene.steps.duration[steady].sum() * 1e9
        tiles["samples a second"] = wording.amount(rate)
    in_all = job.step_energy_j and job.step_energy_j * scene.steps.training.sum()
    used = {"a step": job.step_energy_j, "a sample": job.sample_energy_j, "in training": in_all}
    tiles |= {f"GPU energy {per}": wording.energy(j) for per, j in used.items() if j is not None}
    shown = [widgets.tiles(tiles)] if len(tiles) > 1 else []
    return [*shown, *logged(scene), *_hardware(scene, view), *training.cards(scene, view, samples)]


def logged(scene: Scene) -> list[Part]:
    report = scene.report
    if not report.gpus:
        return []
    span = "all the time sampled" if scene.without_job else "the whole job"
    note = f"Over {span}. {summaries.gpus_note(report, MAX_GPUS)}"
    return [widgets.card("GPUs", note, widgets.rows(summaries.gpus(report, MAX_GPUS)))]


def without_job(scene: Scene, view: View) -> list[Part]:
    """A snapshot has no lines to draw."""
    odd = scene.indices([gpu.rank for gpu in scene.report.gpus if gpu.stands_out])
    note = _lines(scene, "GPU")
    if odd:
        note += f" In bold: {', '.join(map(scene.label, odd[: counters.MAX_LINES]))}."
    return [*logged(scene), *_counters(scene, view, odd, note, None)]


def _lines(scene: Scene, each: str) -> str:
    """Not every one need have every counter."""
    counts = (len(own) for name, own in scene.series.items() if name in counters.GAUGES)
    many = {count > counters.MAX_LINES for count in counts}
    if len(many) > 1:
        return f"Each {each} is a line, and a grey band is the range of many."
    return f"Grey is the range of all {each}s." if any(many) else f"Each {each} is a line."


def _hardware(scene: Scene, view: View) -> list[Part]:
    picked = scene.chosen(view.ranks) or scene.culprits
    note = _lines(scene, "rank")
    if picked:
        bold = [scene.numbers[at] for at in picked[: counters.MAX_LINES]]
        note += f" In bold: {wording.numbered('rank', bold)}."
    parts = _counters(scene, view, picked, note, widgets.ranks(view, len(scene.numbers)))
    if not any(name.startswith(("gpu_", "cuda_")) for name in scene.series):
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


def _counters(scene: Scene, view: View, picked: list[int], note: str, field: Part) -> list[Part]:
    names = [name for name in counters.GAUGES if name in scene.series]
    if not names:
        return []
    flat = [name for name in names if counters.is_zero(scene, name)]
    note += " Lines keep the highest and lowest samples."
    if THROTTLED in names and THROTTLED not in flat:
        note += f" Shading marks when {'one in bold' if picked else 'any'} was throttled."
    if flat:
        note += f" Zero throughout: {', '.join(counters.GAUGES[name].title for name in flat)}."
    first = min(int(each.time[0]) for own in scene.series.values() for each in own.values())
    whole = max(first, scene.origin), max(scene.end, first + 1)
    span = stretch.asked(scene, view) or whole
    moves = stretch.moves(scene, view, span, whole)
    zoom = stretch.zoom(view, moves)
    if moves:
        # Without its ends, the address follows a job that goes on.
        moves[stretch.whole_name(scene)] = view.link(start="", end="")
    if moves and not scene.without_job:
        moves["On the timeline"] = view.to(
            "timeline", ranks=view.ranks, **stretch.fields(scene, *span)
        )
    charts = [
        widgets.chart(gauge.title, name, counters.over_time(scene, name, picked, span, zoom))
        for name, gauge in counters.GAUGES.items()
        if name in names and name not in flat
    ]
    controls = widgets.controls(widgets.choice("", moves) if moves else None, field)
    action = "Drag to zoom all charts; double-click to zoom out."
    return [widgets.card("Counters", note, controls, widgets.columns(*charts), action=action)]
