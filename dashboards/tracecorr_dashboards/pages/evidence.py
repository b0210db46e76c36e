"""The foot of a finding's card: links to the views that show it."""

from __future__ import annotations

from tracecorr.model.report import Finding
from tracecorr.reports import causes, costs
from tracecorr_dashboards import widgets
from tracecorr_dashboards.pages import timeline
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View, listed
from tracecorr_dashboards.widgets import Part

_OF_HARDWARE = ("gpu_throttling", "cpu_contention", "allocator_retries")


def of(scene: Scene, view: View, finding: Finding) -> Part:
    return widgets.actions(links(scene, view, finding))


def links(scene: Scene, view: View, finding: Finding) -> dict[str, str]:
    if finding.kind in ("hang", "crash"):
        return {"See who is where": view.to("health"), "See the last moments": view.to("timeline")}
    if costs.of_wall_time(finding):
        return {}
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
