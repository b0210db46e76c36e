from __future__ import annotations

from collections import defaultdict

from tracecorr.reports import hardware
from tracecorr.reports.rows import sized
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import communication, heat_maps
from tracecorr_dashboards.pages import gaps, stalls
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

MAX_GROUPS, MAX_SIZES = 10, 12


def build(scene: Scene, view: View) -> list[Part]:
    if scene.blind_spot:
        return [gaps.no_waits(scene), *tests(scene)]
    waits = widgets.card(
        "Who waits for whom",
        "Direct waits. The late rank may itself have waited; blame follows that through.",
        widgets.graph("waits", heat_maps.who_waits(scene)),
    )
    stalled = stalls.card(scene, view)
    if not scene.report.communication:
        why = "A transfer is timed only when all its members are recorded. Give every rank's files."
        return [widgets.empty("No transfer times", why), waits, stalled, *tests(scene)]
    if scene.report.baselines:  # the table is then too wide to share a row
        return [*_bandwidth(scene, view), _sizes(scene), *tests(scene), stalled, waits]
    return [*_bandwidth(scene, view), stalled, widgets.columns(waits, _sizes(scene))]


def tests(scene: Scene) -> list[Part]:
    if not scene.report.baselines:
        return []
    table = widgets.rows(hardware.baselines(scene.report, MAX_SIZES))
    figure = communication.baselines(scene)
    graph = widgets.graph("baselines", figure) if figure else None
    return [widgets.card("nccl-tests", "What the hardware reached on its own.", graph, table)]


def _bandwidth(scene: Scene, view: View) -> list[Part]:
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
        note = f" Group {wording.shortened(group, 16)} is in bold."
    by_size = widgets.empty(
        "No sizes, so no bandwidth",
        "Record the job with tracecorr, profile it with a torch that notes NCCL's sizes, or give a "
        "timings table a bytes column.",
        gaps.RECORD,
    )
    if communication.rated(scene):
        figure = widgets.graph("sizes", communication.by_size(scene, group))
        by_size = widgets.card("Bandwidth against size", f"From transfer time alone.{note}", figure)
    over_time = gaps.no_steps(scene)
    if scene.steps.steady.any():
        figure = communication.over_time(scene, view, list(dict.fromkeys([group, *groups])))
        over_time = widgets.card(
            "Over time",
            "All of a group's transfers in each step.",
            widgets.graph("bandwidth", figure),
            action="Click a step to open it.",
        )
    return [controls, widgets.columns(by_size, over_time)]


def _sizes(scene: Scene) -> Part:
    rows = [
        [
            wording.operation(each.op),
            f"{wording.shortened(each.group, 12)} ({each.members} ranks)",
            sized(each.bytes),
            f"{each.count:,}",
            wording.duration(each.median_transfer_s),
            wording.rate(each.busbw_bytes_per_s) if each.busbw_bytes_per_s else "-",
        ]
        for each in scene.report.communication[:MAX_SIZES]
    ]
    headings = ["Operation", "Group", "Size", "Count", "Each", "Bus bandwidth"]
    if scene.report.baselines:
        headings.append("Against nccl-tests")
        for row, each in zip(rows, scene.report.communication, strict=False):
            row.append(hardware.against_baseline(each))
    table = widgets.table(headings, rows, len(headings) - 2)
    return widgets.card("Transfers", "Medians, with the most time first.", table)
