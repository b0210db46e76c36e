"""The stacks behind a finding, against those of its peers or of the usual steps."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from dash import html

from tracecorr.errors import InputError
from tracecorr.model.report import Finding
from tracecorr.reports import flames
from tracecorr.reports.findings import finding as worded
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures.flames import calls, flame
from tracecorr_dashboards.pages import gaps
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

_NO_SAMPLE = "They spend so little time in these phases that no sample fell there."
_FOLDED: WeakKeyDictionary[Scene, dict[str, flames.Folded | None]] = WeakKeyDictionary()


def folded(scene: Scene, finding: Finding) -> flames.Folded | None:
    known = _FOLDED.setdefault(scene, {})
    if finding.summary not in known:
        own = _as_found_here(scene, finding)
        known[finding.summary] = flames.folded(scene.job, scene.diagnosis, own) if own else None
    return known[finding.summary]


def _as_found_here(scene: Scene, finding: Finding) -> Finding | None:
    """A window of a long run finds the same fault, with figures of its own."""
    if not len(scene.run.stack_samples) or not finding.steps:
        return None
    first, last = finding.steps
    alike = [
        each
        for each in map(worded, scene.diagnosis.losses)
        if (each.kind, each.cause, each.phase) == (finding.kind, finding.cause, finding.phase)
        and each.ranks == finding.ranks
        and each.steps
        and each.steps[0] <= last
        and each.steps[1] >= first
    ]
    return min(alike, key=lambda each: each.summary != finding.summary, default=None)


def build(scene: Scene, view: View) -> list[Part]:
    findings = scene.report.findings
    sampled = {
        str(number): (finding, stacks)
        for number, finding in enumerate(findings, 1)
        if (stacks := folded(scene, finding))
    }
    if view.finding and view.finding not in sampled:
        raise InputError(f"there is no finding {view.finding} with stacks")
    if not sampled:
        return [_none(scene)]
    chosen = view.finding or next(iter(sampled))
    finding, stacks = sampled[chosen]
    own, peers = calls(stacks.culprit), None if stacks.peers is None else calls(stacks.peers)
    slow, usual, *where = _sides(finding)
    charts = [widgets.chart(slow, "flame", flame(own, peers, where[1], True))]
    note = "Sampled Python stacks in the finding's phases and steps, without waits for other ranks."
    if stacks.in_worker:
        note = "Sampled Python stacks of the loaders' workers, in the finding's steps."
    note += " A call lies below its caller. Libraries are paler, and only their ends are shown."
    if peers is not None:
        note += f" Orange takes longer than {where[1]}."
        charts.append(
            widgets.chart(usual, "flame-peers", flame(peers, own, where[0], False))
            if peers
            else html.Div([html.H3(usual), html.P(_NO_SAMPLE, className="note")])
        )
    links = {f"{n}: {each.cause}": view.link(finding=n) for n, (each, _) in sampled.items()}
    choice = widgets.choice("Finding", links, f"{chosen}: {finding.cause}")
    controls = widgets.controls(choice) if len(links) > 1 else None
    return [widgets.card(finding.summary, note, controls, *charts, action="Drag to zoom.")]


def _sides(finding: Finding) -> tuple[str, str, str, str]:
    """The titles of both, and then how to say that something is on each."""
    who = wording.numbered("rank", finding.ranks) if finding.ranks else ""
    if finding.kind == "straggler":
        who = who or "the slow rank of each step"
        return who.capitalize(), "The peers", f"on {who}", "on the peers"
    slow = "The slow steps" + (f" of {who}" if who else "")
    return slow, "The usual steps", "in the slow steps", "in the usual steps"


def _none(scene: Scene) -> Part:
    if not len(scene.run.stack_samples):
        why = "A recording samples them, unless it has --stack-hz 0. Traces and tables hold none."
        return widgets.empty("No sampled stacks", why, gaps.RECORD)
    why = "Flame graphs are of findings that Python code can cause. For all stacks of all ranks:"
    command = "tracecorr export RUN --to speedscope -o stacks.json"
    return widgets.empty("No finding has a flame graph", why, command)
