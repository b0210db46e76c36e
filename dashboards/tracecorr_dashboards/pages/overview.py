from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dash import dcc, html

from tracecorr.model.ledger import Ledger
from tracecorr.model.report import FAILURES, Finding, Job, Report
from tracecorr.monitor.present import Present
from tracecorr.reports import costs
from tracecorr.text import wording
from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import ledger, overview
from tracecorr_dashboards.long_run import LongRun, overlap
from tracecorr_dashboards.pages import (
    communication,
    evidence,
    gaps,
    hardware,
    life,
    present,
    windows,
)
from tracecorr_dashboards.palette import KINDS, NO_PHASE
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part


def build(scene: Scene, view: View) -> list[Part]:
    report = scene.report
    if scene.without_job:
        notes = [html.P(printable(each.message), className="doubt") for each in report.warnings]
        logs = [*hardware.without_job(scene, view), *communication.tests(scene)]
        return [_verdict(report, None), *notes, *logs]
    links = [evidence.of(scene, view, each) for each in report.findings]
    charts = widgets.columns(_step_time(scene, view), _time_by_rank(scene))
    return [*_answer(report, scene.present, view, links), charts]


def of_long_run(run: LongRun, now: Present, view: View) -> list[Part]:
    """It reads no steps, unless those that are chosen lie in one window."""
    window, feet = run.around(view.step_range()), []
    scene = run.scene(window) if window else None
    for at, finding in enumerate(run.report.findings):
        own = run.showing(at)
        here = window and (own == window or overlap(window, run.life.spells[at]))
        if finding.kind == "memory":  # a window is too short to show it
            links = {"See the memory": view.to("life")}
        elif scene and window and here:
            links = evidence.links(scene, replace(view, window=str(window.start)), finding)
        else:
            links = _to_window(own, finding, view) if own else {}
        feet.append(evidence.foot(finding, links))
    charts = [life.step_time(run, view), _time_by_rank(scene) if scene else None]
    return [*_answer(run.report, now, view, feet), widgets.columns(*charts)]


def _to_window(window: range, finding: Finding, view: View) -> dict[str, str]:
    view = replace(view, window=str(window.start))
    if finding.kind in FAILURES:
        return {"See who is where": view.to("health"), "See the last moments": view.to("timeline")}
    link = view.to("overview", steps=f"{window.start}:{window.stop}")
    return {f"See it in {windows.named(window)}": link}


def _answer(report: Report, now: Present, view: View, links: Sequence[Part]) -> list[Part]:
    """What is said of the whole run. `links` has a part for each finding."""
    cards = [_finding(report, at, own) for at, own in enumerate(links)]
    onward = widgets.actions({"See the timeline": view.to("timeline")})
    return [
        present.standstill(now, report.job.status),
        _ledger(report.ledger, report.job.status) if report.ledger else None,
        *(cards or [_verdict(report, onward)]),
        present.alerts(now, report.job.status),
        *_doubts(report, view),
        _tiles(report.job),
    ]


def _ledger(books: Ledger, status: str) -> Part:
    share, wall = wording.percent(books.goodput), wording.duration(books.wall_s)
    until = ", up to the last thing that a rank did" if status == "running" else ""
    said: list[Part] = [
        html.B(f"Goodput {share}"),
        html.Span(f" of {wall} of wall time{until}. Where it went, as a mean over ranks:"),
    ]
    graph = widgets.graph("ledger", ledger.bar(books))
    return html.Section([html.P(said), graph], className="card ledger")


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
    note, drawn = "The mean over ranks.", scene.steps.training
    if drawn.any() and (left_out := int((~drawn).sum())):
        kind = "warm-up or profiled" if scene.steps.sampled else "warm-up, profiled or untimed"
        note = f"Without {wording.count(left_out, f'{kind} step')}."
    back = widgets.choice("", {"All steps": view.link(steps="")}) if view.steps else None
    graph = widgets.graph("steps", overview.step_time(scene, view))
    action = "Click a step to open it; drag to zoom."
    return widgets.card(
        "Step time", note, None if back is None else widgets.controls(back), graph, action=action
    )


def _time_by_rank(scene: Scene) -> Part:
    # Its bars would show only how long each rank's records are.
    if (scene.activity.kind == list(KINDS).index(NO_PHASE)).all():
        return None
    note = "By phase." if scene.blind_spot else "A straggler is the rank that does not wait."
    if len(scene.numbers) > overview.MAX_BARS:
        which = overview.MAX_BARS - 1 if scene.blind_spot else "The most blamed"
        note = f"{which} of {len(scene.numbers):,} ranks. {note}"
    if scene.run.cut_before or scene.run.cut_after:
        note += f" In steps {scene.steps.numbers[0]}-{scene.steps.numbers[-1]}."
    graph = widgets.graph("time", overview.time_by_rank(scene))
    return widgets.card("Time by rank", note, graph)


def _share(part: float | None, whole: float | None) -> str | None:
    return wording.percent(part / whole) if part is not None and whole else None


def _verdict(report: Report, links: Part) -> Part:
    verdict = report.verdict
    return _card(verdict.kind, verdict.summary, f"first {verdict.kind}", links)


def _card(kind: str, summary: str, classes: str, *body: Part) -> Part:
    head = [html.P(kind.replace("_", " "), className="kind"), html.H2(printable(summary))]
    return html.Section([*head, *body], className=f"card verdict {classes}")


def _finding(report: Report, at: int, links: Part) -> Part:
    finding, first, cost = report.findings[at], at == 0, None
    if finding.lost_s is not None:
        share = costs.share(report, finding)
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
    kind = finding.kind if finding.cause == "unknown" else f"{finding.kind} · {finding.cause}"
    classes = "findings first" if first else "findings"
    return _card(kind, finding.summary, classes, cost, reasons, links)


def _doubts(report: Report, view: View) -> list[Part]:
    grave = [each for each in report.warnings if each.severity != "info"]
    if not grave:
        return []
    more = f"See all {len(report.warnings)}" if len(report.warnings) > 1 else "Details"
    link = dcc.Link(more, href=view.to("health"))
    said: list[Part] = [html.B("Warning: "), printable(grave[0].message), " ", link]
    return [html.P(said, className="doubt")]
