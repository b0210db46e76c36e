"""The foot of a finding's card: its lines of code, and links to the views that show it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from dash import html

from tracecorr.analysis.graph.work import GAPS, OTHER
from tracecorr.arrays.columns import Floats
from tracecorr.model.report import Code, Finding
from tracecorr.reports import causes, code, costs
from tracecorr.text.wording import duration
from tracecorr_dashboards import widgets
from tracecorr_dashboards.pages import flames, stretch, timeline
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View, listed
from tracecorr_dashboards.widgets import Part

# A heat map shows a finding if its cells differ by this share of a step, and by half the loss.
LEAST_CONTRAST = 0.03
_OF_HARDWARE = ("gpu_throttling", "cpu_contention", "allocator_retries")

Links = Iterator[tuple[str, str]]


def of(scene: Scene, view: View, finding: Finding) -> Part:
    return foot(finding, links(scene, view, finding))


def foot(finding: Finding, links: dict[str, str]) -> Part:
    lines = [_line(each, finding) for each in finding.code]
    onward = widgets.actions(links)
    return html.Div([html.Div(lines, className="lines"), onward]) if lines else onward


def _line(where: Code, finding: Finding) -> Part:
    said = [] if where.step_s is None else [f"{duration(where.step_s)} a step"]
    if where.peers_step_s is not None:
        usual = duration(where.peers_step_s) if where.peers_step_s else "none"
        said.append(f"{usual} {'on its peers' if finding.kind == 'straggler' else 'usually'}")
    if where.in_worker:
        said.append("in a loader's worker")
    return html.P([html.Code(code.line(where)), " ", ", ".join(said)])


def links(scene: Scene, view: View, finding: Finding) -> dict[str, str]:
    """The most telling comes first."""
    if finding.kind in ("hang", "crash"):
        return dict(_of_failure(scene, view))
    if finding.kind == "memory":
        return dict(_counters(scene, view, finding))
    if costs.of_wall_time(finding):
        return dict(_outside_steps(scene, view, finding))
    return dict(_in_steps(scene, view, finding))


def _of_failure(scene: Scene, view: View) -> Links:
    yield "See who is where", view.to("health")
    if len(scene.activity.start):
        yield "See the last moments", view.to("timeline")


def _counters(scene: Scene, view: View, finding: Finding) -> Links:
    if scene.series:
        yield "See the counters", view.to("hardware", ranks=_with_data(scene, finding.ranks))


def _outside_steps(scene: Scene, view: View, finding: Finding) -> Links:
    training = np.flatnonzero(scene.steps.training)
    if not len(training):
        return
    spans = {
        "startup": ("start-up", scene.origin, scene.step_end[0]),
        "warmup": ("warm-up", scene.step_start[0], scene.step_end[training[0]]),
        "shutdown": ("shutdown", scene.step_start[-1], scene.end),
    }
    # An earlier attempt is in no view but the one that the finding is on.
    if finding.phase in spans:
        name, start, end = spans[finding.phase]
        fields = stretch.fields(scene, start, end)
        yield f"See the {name}", view.to("timeline", **fields, ranks=_in_detail(scene, finding))


def _in_steps(scene: Scene, view: View, finding: Finding) -> Links:
    if flames.folded(scene, finding):
        number = scene.report.findings.index(finding) + 1
        yield "See the flame graph", view.to("code", finding=number)
    if finding.cause in causes.OF_TRANSFERS:
        if not scene.blind_spot:
            yield "See the transfers", view.to("communication")
    elif (metric := _metric(scene, finding)) is not None:
        yield "See the heat map", view.to("stragglers", metric=metric)
    if (step := scene.telling_step(finding)) is not None:
        number, ranks = scene.steps.numbers[step], _in_detail(scene, finding)
        yield f"Open step {number}", view.to("timeline", step=number, ranks=ranks)
    if finding.cause in _OF_HARDWARE:
        yield from _counters(scene, view, finding)
    if finding.cause == "sequence_length" and scene.report.job.padding_waste is not None:
        yield "See the lengths", view.to("buckets")
    some = 0 < len(finding.ranks) < len(scene.numbers)
    if finding.kind == "straggler" and some and scene.report.job.balanced_speedup:
        yield "What if it is fixed", view.to("whatif", fix=listed(finding.ranks))


def _metric(scene: Scene, finding: Finding) -> str | None:
    """Of a heat map in which it stands out. What all ranks have in all steps does so in none."""
    grids: dict[str, Floats] = {}
    if finding.phase is not None:
        work, gaps = scene.job.work, GAPS if finding.phase == OTHER else ()
        grids[f"phase:{finding.phase}"] = work.grid(work.label.among(finding.phase, *gaps))
    is_waiting = finding.kind == "straggler" or finding.cause == "jitter"
    if not scene.blind_spot and (is_waiting or not grids):
        grids = {"": scene.blame} | grids
    steps = scene.steps
    first, last = finding.steps or (0, np.inf)
    shown = steps.present & steps.steady
    own = shown & (steps.numbers >= first) & (steps.numbers <= last)
    if finding.ranks:
        own &= np.isin(scene.numbers, finding.ranks)[:, None]
    if not own.any():
        return None
    lost = 1e9 * (finding.lost_s or 0) / own.any(axis=0).sum()
    least = max(LEAST_CONTRAST * steps.typical_ns, lost / 2)
    seen = (name for name, grid in grids.items() if grid[own].max() - grid[shown].min() >= least)
    return next(seen, None)


def _with_data(scene: Scene, ranks: list[int]) -> str:
    return listed(scene.numbers[at] for at in scene.indices(ranks))


def _in_detail(scene: Scene, finding: Finding) -> str:
    return _with_data(scene, finding.ranks[:1]) if len(scene.numbers) > timeline.MAX_RANKS else ""
