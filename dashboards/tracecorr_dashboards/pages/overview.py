from __future__ import annotations

from dash import dcc, html

from tracecorr.model.report import Finding
from tracecorr.reports import causes
from tracecorr.text import wording
from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import overview
from tracecorr_dashboards.pages import communication, gaps, hardware, timeline
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View, listed
from tracecorr_dashboards.widgets import Part

_OF_HARDWARE = ("gpu_throttling", "cpu_contention")


def build(scene: Scene, view: View) -> list[Part]:
    if scene.without_job:
        notes = [
            html.P(printable(each.message), className="doubt") for each in scene.report.warnings
        ]
        return [
            _verdict(scene, view),
            *notes,
            *hardware.without_job(scene),
            *communication.tests(scene),
        ]
    report, job = scene.report, scene.report.job
    cards = [_finding(scene, view, each, at == 0) for at, each in enumerate(report.findings)]
    tiles = {
        "ranks" if job.world_size > 1 else "rank": f"{job.world_size:,}",
        "steps": f"{job.steps:,}",
        "mean step time": wording.duration(job.step_time_s) if job.step_time_s else None,
        "lost to all findings": _share(job.lost_s or None, job.training_s),
        "if all work were even": f"{job.balanced_speedup:.2f}x"
        if job.balanced_speedup and job.world_size > 1
        else None,
        "collector overhead": _share(job.collector_overhead, 1),
    }
    steps = gaps.no_steps(scene)
    if job.steps:
        left_out = int((~scene.steps.steady).sum()) * bool(scene.steps.steady.any())
        steps = widgets.card(
            "Step time",
            f"Without {wording.count(left_out, 'warm-up, profiled or untimed step')}."
            if left_out
            else "The mean over ranks.",
            widgets.graph("steps", overview.step_time(scene, view)),
            action="Click a step to open it.",
        )
    time = None
    if len(scene.activity.start):
        note = (
            "A straggler is the rank that does not wait." if not scene.blind_spot else "By phase."
        )
        if len(scene.numbers) > overview.MAX_BARS:
            note = f"The most blamed of {len(scene.numbers):,} ranks. {note}"
        time = widgets.card(
            "Where the time went", note, widgets.graph("time", overview.time_by_rank(scene))
        )
    return [
        cards[0] if cards else _verdict(scene, view),
        *cards[1:],
        *_doubts(scene, view),
        widgets.tiles(tiles),
        widgets.columns(steps, time),
    ]


def _share(part: float | None, whole: float | None) -> str | None:
    return wording.percent(part / whole) if part is not None and whole else None


def _verdict(scene: Scene, view: View) -> Part:
    verdict = scene.report.verdict
    return html.Section(
        [
            html.P(verdict.kind.replace("_", " "), className="kind"),
            html.H2(printable(verdict.summary)),
            None
            if scene.without_job
            else widgets.actions({"See the timeline": view.to("timeline")}),
        ],
        className=f"card verdict first {verdict.kind}",
    )


def _finding(scene: Scene, view: View, finding: Finding, first: bool) -> Part:
    cost = None
    if finding.lost_s is not None:
        share = _share(finding.lost_s, scene.report.job.training_s)
        lost = f" It costs {wording.duration(finding.lost_s)}, {share} of the training time."
        cost = html.P(
            [html.B(f"{finding.speedup_if_fixed:.2f}x faster if fixed."), lost], className="cost"
        )
    why = [
        html.Ul([html.Li(printable(line)) for line in finding.evidence]),
        html.P([html.B("Try: "), printable(finding.advice)]),
    ]
    reasons: Part = html.Div(why, className="why")
    return html.Section(
        [
            html.P(f"{finding.kind} · {finding.cause}".replace("_", " "), className="kind"),
            html.H2(printable(finding.summary)),
            cost,
            reasons if first else html.Details([html.Summary("Evidence and advice"), reasons]),
            widgets.actions(_evidence(scene, view, finding)),
        ],
        className="card verdict findings first" if first else "card verdict findings",
    )


def _evidence(scene: Scene, view: View, finding: Finding) -> dict[str, str]:
    if finding.kind in ("hang", "crash"):
        return {"See who is where": view.to("health"), "See the last moments": view.to("timeline")}
    links = {}
    if finding.cause in causes.OF_TRANSFERS:
        links["See the transfers"] = view.to("communication")
    else:
        metric = "" if finding.kind == "straggler" else f"phase:{finding.phase}"
        links["See the heat map"] = view.to("stragglers", metric=metric)
    step = scene.telling_step(finding)
    few = listed(finding.ranks[:1]) if len(scene.numbers) > timeline.MAX_RANKS else ""
    if step is not None:
        number = scene.steps.numbers[step]
        links[f"Open step {number}"] = view.to("timeline", step=number, ranks=few)
    if finding.cause in _OF_HARDWARE:
        links["See the counters"] = view.to("hardware", ranks=listed(finding.ranks))
    if finding.kind == "straggler" and finding.ranks:
        links["What if it is fixed"] = view.to("whatif", fix=listed(finding.ranks))
    return links


def _doubts(scene: Scene, view: View) -> list[Part]:
    grave = [each for each in scene.report.warnings if each.severity != "info"]
    if not grave:
        return []
    more = f"See all {len(scene.report.warnings)}" if len(scene.report.warnings) > 1 else "Details"
    said: list[Part] = [
        html.B("Warning: "),
        printable(grave[0].message),
        " ",
        dcc.Link(more, href=view.to("health")),
    ]
    return [html.P(said, className="doubt")]
