from __future__ import annotations

from dash import dcc, html

from tracecorr.model.report import Finding, Job
from tracecorr.reports import costs
from tracecorr.text import wording
from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import overview
from tracecorr_dashboards.pages import communication, evidence, gaps, hardware
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part


def build(scene: Scene, view: View) -> list[Part]:
    report = scene.report
    if scene.without_job:
        notes = [html.P(printable(each.message), className="doubt") for each in report.warnings]
        logs = [*hardware.without_job(scene, view), *communication.tests(scene)]
        return [_verdict(scene, view), *notes, *logs]
    cards = [_finding(scene, view, each, at == 0) for at, each in enumerate(report.findings)]
    charts = widgets.columns(_step_time(scene, view), _time_by_rank(scene))
    return [*(cards or [_verdict(scene, view)]), *_doubts(scene, view), _tiles(report.job), charts]


def _tiles(job: Job) -> Part:
    several, even = job.world_size > 1, job.balanced_speedup
    tiles = {
        "ranks" if several else "rank": f"{job.world_size:,}",
        "steps": f"{job.steps:,}",
        "mean step time": wording.duration(job.step_time_s) if job.step_time_s else None,
        "lost to all findings": _share(job.lost_s or None, job.training_s),
        "if all work were even": f"{even:.2f}x" if even and several else None,
        "collector overhead": _share(job.collector_overhead, 1),
    }
    return widgets.tiles(tiles)


def _step_time(scene: Scene, view: View) -> Part:
    if not scene.report.job.steps:
        return gaps.no_steps(scene)
    note, steady = "The mean over ranks.", scene.steps.steady
    if steady.any() and (left_out := int((~steady).sum())):
        note = f"Without {wording.count(left_out, 'warm-up, profiled or untimed step')}."
    graph = widgets.graph("steps", overview.step_time(scene, view))
    return widgets.card("Step time", note, graph, action="Click a step to open it.")


def _time_by_rank(scene: Scene) -> Part:
    if not len(scene.activity.start):
        return None
    note = "By phase." if scene.blind_spot else "A straggler is the rank that does not wait."
    if len(scene.numbers) > overview.MAX_BARS:
        note = f"The most blamed of {len(scene.numbers):,} ranks. {note}"
    graph = widgets.graph("time", overview.time_by_rank(scene))
    return widgets.card("Where the time went", note, graph)


def _share(part: float | None, whole: float | None) -> str | None:
    return wording.percent(part / whole) if part is not None and whole else None


def _verdict(scene: Scene, view: View) -> Part:
    verdict = scene.report.verdict
    onward = widgets.actions({"See the timeline": view.to("timeline")})
    body = None if scene.without_job else onward
    return _card(verdict.kind, verdict.summary, f"first {verdict.kind}", body)


def _card(kind: str, summary: str, classes: str, *body: Part) -> Part:
    head = [html.P(kind.replace("_", " "), className="kind"), html.H2(printable(summary))]
    return html.Section([*head, *body], className=f"card verdict {classes}")


def _finding(scene: Scene, view: View, finding: Finding, first: bool) -> Part:
    cost = None
    if finding.lost_s is not None:
        share = costs.share(scene.report, finding)
        lost = f" It costs {wording.duration(finding.lost_s)}, {share}."
        gain = html.B(f"{finding.speedup_if_fixed:.2f}x faster if fixed.")
        cost = html.P([gain, lost], className="cost")
    why = [
        html.Ul([html.Li(printable(line)) for line in finding.evidence]),
        html.P([html.B("Try: "), printable(finding.advice)]),
    ]
    reasons: Part = html.Div(why, className="why")
    if not first:
        reasons = html.Details([html.Summary("Evidence and advice"), reasons])
    kind, classes = f"{finding.kind} · {finding.cause}", "findings first" if first else "findings"
    return _card(kind, finding.summary, classes, cost, reasons, evidence.of(scene, view, finding))


def _doubts(scene: Scene, view: View) -> list[Part]:
    grave = [each for each in scene.report.warnings if each.severity != "info"]
    if not grave:
        return []
    more = f"See all {len(scene.report.warnings)}" if len(scene.report.warnings) > 1 else "Details"
    link = dcc.Link(more, href=view.to("health"))
    said: list[Part] = [html.B("Warning: "), printable(grave[0].message), " ", link]
    return [html.P(said, className="doubt")]
