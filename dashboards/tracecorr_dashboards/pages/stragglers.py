from __future__ import annotations

import numpy as np

from tracecorr.analysis.graph.work import BLOCKED, GAPS, OTHER, reported_name
from tracecorr.arrays.columns import Ints
from tracecorr.errors import InputError
from tracecorr.reports.rows import timed
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import heat_maps
from tracecorr_dashboards.figures.heat_maps import Measure
from tracecorr_dashboards.pages import gaps
from tracecorr_dashboards.palette import CULPRIT, KINDS, NO_PHASE, PEER, WAITING, kind_of
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View, parse_number
from tracecorr_dashboards.widgets import Part

MAX_PHASES, MAX_RANKS = 12, 16
PHASE = "phase:"
_NOTES = {
    "blame": "The exposed waits of others that began at each rank.",
    "wait": "How long each rank was blocked, waiting for others. A straggler does not wait.",
}
_PHASE_NOTES = {
    PHASE + BLOCKED: "Each rank's exposed waits and transfers.",
    PHASE + OTHER: "Each rank's time outside all phases.",
}


def build(scene: Scene, view: View) -> list[Part]:
    parts = [gaps.no_waits(scene)] if scene.blind_spot else []
    parts.append(_heat_map(scene, view) if scene.steps.steady.any() else gaps.no_steps(scene))
    return [*parts, widgets.columns(None if scene.blind_spot else _ranks(scene), _operators(scene))]


def _heat_map(scene: Scene, view: View) -> Part:
    time = scene.job.work.steady_by_label.sum(axis=0)
    labels = [scene.job.work.label.values[at] for at in np.argsort(-time) if time[at]]
    phases = list(dict.fromkeys(reported_name(label) for label in labels))
    metrics = {} if scene.blind_spot else {"blame": "Blame", "wait": "Exposed wait"}
    order = list(KINDS).index
    shown = sorted(phases[:MAX_PHASES], key=lambda name: (name == BLOCKED, order(kind_of(name))))
    metrics |= {PHASE + name: NO_PHASE if name == OTHER else name for name in shown}
    known = view.metric in metrics or view.metric.removeprefix(PHASE) in phases
    metric = view.metric if known else next(iter(metrics), "blame")
    measure, steps = _measured(scene, metric), _steps(scene, view)
    title = measure.title

    links = {name: view.link(metric=each) for each, name in metrics.items()}
    choices = [widgets.choice("Show", links, metrics.get(metric))]
    if len(set(scene.hosts)) > 1:
        rows = {"Ranks": view.link(by=""), "Hosts": view.link(by="host")}
        choices.append(widgets.choice("Rows", rows, "Hosts" if view.by == "host" else "Ranks"))
    if view.steps:
        choices.append(widgets.choice("", {"All steps": view.link(steps="")}))
    note = (_NOTES | _PHASE_NOTES).get(metric, f"Each rank's time in {title}.")
    if metric in _NOTES:
        note += gaps.of_blame(scene)
    merged = len(scene.numbers) > heat_maps.MAX_ROWS or len(steps) > heat_maps.MAX_COLUMNS
    if merged or view.by == "host":
        note += " A cell shows the highest value of the ranks and steps that it covers."
    if untimed := int(scene.steps.untimed[steps[0] : steps[-1]].sum()):
        note += f" Left out: {wording.count(untimed, 'step')} whose waits were not timed."
    return widgets.card(
        f"{title[0].upper()}{title[1:]} by rank and step",
        note,
        widgets.controls(*choices),
        widgets.graph("heat", heat_maps.by_step(scene, view, measure, steps)),
        action="Click a cell to open its step; drag to zoom.",
    )


def _measured(scene: Scene, metric: str) -> Measure:
    if metric not in _NOTES:
        name, work = metric.removeprefix(PHASE), scene.job.work
        grid = work.grid(work.label.among(name, *(GAPS if name == OTHER else ())))
        colour = PEER if name in (BLOCKED, OTHER) else KINDS[kind_of(name)]
        title = "time in no phase" if name == OTHER else name or "unnamed"
        return Measure(grid, title, colour, from_zero=False)
    measure = Measure(scene.blame, "blame", CULPRIT)
    if metric == "wait":
        measure = Measure(scene.graph.by_step(scene.graph.exposed), WAITING, KINDS[WAITING])
    # Noise is drawn grey, and against a whole step.
    noise = scene.report.verdict.kind == "healthy"
    return measure._replace(colour=PEER, least=1) if noise else measure


def _steps(scene: Scene, view: View) -> Ints:
    first, _, stop = view.steps.partition(":")
    low, high = parse_number("steps", first), parse_number("steps", stop)
    numbers = scene.steps.numbers
    within = (numbers >= (low or 0)) & (numbers < (np.inf if high is None else high))
    chosen = scene.steps.steady & within
    if not chosen.any():
        kind = "timed step" if scene.steps.untimed.any() else "step"
        raise InputError(f"no {kind} after the warm-up lies in {view.steps}")
    return np.flatnonzero(chosen)


def _ranks(scene: Scene) -> Part:
    rows = []
    ranks = (scene.report.ranks[at] for at in scene.suspects[:MAX_RANKS])
    for rank in sorted(ranks, key=lambda each: -(each.blame_s or 0)):
        times = rank.blame_s, rank.exposed_wait_s, rank.wait_s
        rows.append([f"rank {rank.rank}", rank.host or "-", *map(timed, times)])
    headings = ["Rank", "Host", "Blame", "Exposed wait", "Wait"]
    note = "Estimated from the timed steps." if scene.steps.sampled else "Over the training time."
    note += f" A wait costs nothing unless it is exposed.{gaps.of_blame(scene)}"
    if len(rows) < len(scene.numbers):
        note += f" These are the first {len(rows)} of {len(scene.numbers):,} ranks."
    title = "The most blamed" if scene.culprits else "Blame and waits"
    return widgets.card(title, note, widgets.table(headings, rows, 3))


def _operators(scene: Scene) -> Part:
    rank = scene.report.ranks[scene.suspects[0]]
    if rank.slower_than_peers:
        rows = [
            [wording.shortened(each.name, 120), timed(each.step_s), timed(each.peers_step_s)]
            for each in rank.slower_than_peers
        ]
        table = widgets.table(["Operator or kernel", f"Rank {rank.rank}", "Peers"], rows, 2)
        return widgets.card(f"Slower on rank {rank.rank}", "Own time in a step.", table)
    if top := [*rank.top_kernels, *rank.top_operators]:
        rows = [
            [wording.shortened(each.name, 120), f"{each.count:,}", wording.duration(each.self_s)]
            for each in top
        ]
        table = widgets.table(["Kernel or operator", "Calls", "Own time"], rows, 2)
        return widgets.card(f"Most time on rank {rank.rank}", "Over the whole trace.", table)
    return widgets.empty(
        "No operators or kernels",
        "Profile a few steps to see which of them take a rank longer than its peers.",
        gaps.PROFILE,
    )
