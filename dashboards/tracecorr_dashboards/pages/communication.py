from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from dash import dcc

from tracecorr.analysis.hardware.bandwidth import examples
from tracecorr.model.report import Communication
from tracecorr.reports import hardware
from tracecorr.reports.rows import sized
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import communication, heat_maps
from tracecorr_dashboards.pages import gaps, stalls
from tracecorr_dashboards.pages.moments import Moments
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

MAX_GROUPS, MAX_SIZES, MAX_TESTS = 10, 100, 12
# Gives the fields of the timeline's address at a typical transfer of a row.
Moment = Callable[[Communication], dict[str, str]]


def build(scene: Scene, view: View) -> list[Part]:
    if scene.blind_spot:
        return [gaps.no_waits(scene), *tests(scene)]
    waits = widgets.card(
        "Who waits for whom",
        f"Exposed waits in all{', estimated from the timed steps' if scene.steps.sampled else ''}. "
        f"The late rank may itself have waited; blame follows that through.{gaps.of_blame(scene)}",
        widgets.graph("waits", heat_maps.who_waits(scene)),
    )
    moments = Moments(scene)
    stalled = stalls.card(scene, view, moments)
    if not scene.report.communication:
        why = "A transfer is timed only when all its members are recorded. Give every rank's files."
        return [widgets.empty("No transfer times", why), waits, stalled, *tests(scene)]
    found = {(r.group, r.op, r.bytes): at for r, at in examples(scene.job.transfers).items()}

    def moment(row: Communication) -> dict[str, str]:
        return moments.fields(found[row.group, row.op, row.bytes])

    charts, sizes = _bandwidth(scene, view, moment), _sizes(scene, view, moment)
    return [*charts, sizes, *tests(scene), stalled, waits]


def tests(scene: Scene) -> list[Part]:
    if not scene.report.baselines:
        return []
    table = widgets.rows(hardware.baselines(scene.report, MAX_TESTS))
    figure = communication.baselines(scene)
    graph = widgets.graph("baselines", figure) if figure else None
    return [widgets.card("nccl-tests", "What the hardware reached on its own.", graph, table)]


def _bandwidth(scene: Scene, view: View, moment: Moment) -> list[Part]:
    time: dict[str, float] = defaultdict(float)
    for each in scene.report.communication:
        time[each.group] += each.transfer_s
    groups = sorted(time, key=lambda name: -time[name])
    group = view.group if view.group in time else groups[0]
    controls, note = None, ""
    if len(groups) > 1:
        links = {name: view.link(group=name) for name in [*groups[:MAX_GROUPS], group]}
        typed = widgets.field("or", "group", view.group, "a group's name")
        many = len(groups) > MAX_GROUPS
        controls = widgets.controls(widgets.choice("Group", links, group), typed if many else None)
        note = f" Group {wording.shortened(group, 16)} stands out from the grey."
    by_size = widgets.empty(
        "No sizes, so no bandwidth",
        "Record the job with tracecorr, profile it with a torch that notes NCCL's sizes, or give a "
        "timings table a bytes column.",
        gaps.RECORD,
    )
    if communication.rated(scene):
        by_size = widgets.card(
            "Bandwidth against size",
            f"From the median transfer time, without waits.{note}",
            widgets.graph("sizes", communication.by_size(scene, view, group, moment)),
            action="Click a point to open a typical transfer.",
        )
    over_time = gaps.no_steps(scene)
    if scene.steps.steady.any():
        figure = communication.over_time(scene, view, list(dict.fromkeys([group, *groups])))
        said = f"All of a group's transfers in each {'timed ' if scene.steps.sampled else ''}step."
        said += note
        if len(groups) > communication.MAX_LINES:
            said += f" {communication.MAX_LINES} of {len(groups):,} groups are drawn."
        over_time = widgets.card(
            "Over time",
            said,
            widgets.graph("bandwidth", figure),
            action="Click a step to open it.",
        )
    return [controls, widgets.columns(by_size, over_time)]


def _sizes(scene: Scene, view: View, moment: Moment) -> Part:
    shown = scene.report.communication[:MAX_SIZES]
    rows: list[list[Part]] = [
        [
            wording.operation(each.op),
            f"{wording.shortened(each.group, 24)} ({each.members} ranks)",
            sized(each.bytes),
            f"{each.count:,}",
            wording.duration(each.median_transfer_s),
            wording.rate(each.busbw_bytes_per_s) if each.busbw_bytes_per_s else "-",
        ]
        for each in shown
    ]
    headings = ["Operation", "Group", "Size", "Count", "Each", "Bus bandwidth"]
    if scene.report.baselines:
        headings.append("Against nccl-tests")
    for row, each in zip(rows, shown, strict=True):
        if scene.report.baselines:
            row.append(hardware.against_baseline(each))
        link = view.to("timeline", **moment(each))
        row.append(dcc.Link("Open", href=link, className=widgets.INTERACTIVE))
    note = "Medians, with the most time first. Transfers that ran at once share their time."
    if scene.steps.sampled:
        note += " Only timed steps are counted."
    if len(shown) < len(scene.report.communication):
        note += f" These are the first {len(shown)} of {len(scene.report.communication):,}."
    table = widgets.table([*headings, ""], rows, len(headings) - 1)
    return widgets.card("Transfers", note, table, action="Open leads to a typical one.")
