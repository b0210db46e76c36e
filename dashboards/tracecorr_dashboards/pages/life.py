"""The run from its start to now. A click goes from all of it to a window, and then to a step."""

from __future__ import annotations

from dataclasses import replace

from tracecorr.analysis.trends.paces import Paces
from tracecorr.errors import InputError
from tracecorr.model.counters import HELD
from tracecorr.model.report import Report
from tracecorr.monitor.life import Life, Memory
from tracecorr.monitor.present import Present
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import life as figures
from tracecorr_dashboards.long_run import LongRun
from tracecorr_dashboards.pages import gaps
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

_MEMORY = {
    "host_memory": "Host memory",
    "worker_memory": "Memory of the loader's workers",
    "gpu_memory": "GPU memory",
}


def build(scene: Scene, view: View) -> list[Part]:
    life, steps = scene.life, view.step_range()
    if not len(life.paces.first):
        return [gaps.no_steps(scene)]
    paces = life.paces if steps is None else Paces.of(scene.job, steps)
    return [_step_time(life, scene.report, paces, view, True), _memory(life, scene.report)]


def of_long_run(run: LongRun, present: Present, view: View) -> list[Part]:
    return [step_time(run, view), _memory(run.life, run.report)]


def step_time(run: LongRun, view: View) -> Part:
    """From the summaries, unless the steps that are chosen lie in one window."""
    paces, steps = run.life.paces, view.step_range()
    if not len(paces.first):
        return widgets.empty("No steps to compare", "The run has no step after its warm-up.")
    if window := run.around(steps):
        paces = Paces.of(run.scene(window).job, steps)
    elif steps is not None:
        paces = paces.within(steps)
    return _step_time(run.life, run.report, paces, view, window is not None)


def _step_time(life: Life, report: Report, paces: Paces, view: View, in_detail: bool) -> Part:
    if not len(paces.first):
        raise InputError(f"no step after the warm-up lies in {view.steps}")
    view = replace(view, window="")
    columns = figures.Columns.of(paces)
    earlier = () if view.steps else life.earlier
    notes = [f"Steps {paces.first[0]}-{paces.last[-1]}."]
    if (most := int(columns.steps.max())) > 1:
        notes.append(f"A column is the mean of up to {most:,} steps.")
    if any(key[0] == "phase" for key in paces.sums):
        notes.append("Phases are the quicker ranks', so a straggler shows as waiting.")
    if (longest := columns.length.max()) > columns.ceiling:
        notes.append(f"The highest are cut off, and reach {wording.duration(longest / 1e9)}.")
    if earlier:
        notes.append("Each attempt counts its own steps, and `--attempt` opens an earlier one.")
    action = "Click a step to open it; drag to zoom."
    if not in_detail:
        action = "Click to see the steps there; drag to zoom."
        if life.windows[0].start > paces.first[0]:
            notes.append(f"Those before step {life.windows[0].start} have lost their detail.")
    back = widgets.choice("", {"All steps": view.link(steps="")}) if view.steps else None
    figure = figures.step_time(life, report.findings, columns, earlier, view, in_detail)
    return widgets.card(
        "Step time by phase",
        " ".join(notes),
        None if back is None else widgets.controls(back),
        widgets.graph("life", figure),
        action=action,
    )


def _memory(life: Life, report: Report) -> Part:
    if not life.memory:
        why = "A recording samples each rank's memory while it trains."
        return widgets.empty("No memory samples", why, gaps.RECORD)
    leaking = {each.cause: each.ranks for each in report.findings if each.kind == "memory"}
    charts = [
        widgets.chart(
            _title(each),
            each.cause,
            figures.memory(life, each, each.rank in leaking.get(each.cause, ())),
        )
        for each in life.memory
    ]
    note = "On the rank that grew most in this attempt."
    if any(each.counter == HELD for each in life.memory):
        note += " Host memory is without mapped files."
    if any(each.trend() for each in life.memory):
        note += " A dashed line is the trend." + ("" if leaking else " No leak was found.")
    else:
        note += " There are too few samples for a trend."
    return widgets.card("Memory", note, widgets.columns(*charts))


def _title(memory: Memory) -> str:
    name = _MEMORY[memory.cause] + (" in tensors" if memory.counter.startswith("cuda") else "")
    if (trend := memory.trend()) is None:
        return name
    (first, last), (before, after) = trend
    if abs(after - before) < 1e6:
        return f"{name}: level"
    seconds = (last - first) / 1e9
    change = f"{'up' if after > before else 'down'} {wording.size(abs(after - before))}"
    return f"{name}: {change} in the last {wording.duration(seconds)}"
