from __future__ import annotations

from tracecorr.errors import InputError
from tracecorr.reports import predictions as said
from tracecorr.studies import placement
from tracecorr.text import units
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import estimates, studies
from tracecorr_dashboards.pages import gaps
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View, listed
from tracecorr_dashboards.widgets import Part

BANDWIDTH = "10Gbit"


def build(scene: Scene, view: View) -> list[Part]:
    if scene.blind_spot:
        return [gaps.no_waits(scene)]
    half = len(scene.numbers) // 2
    regions = view.regions or f"{listed(scene.numbers[:half])}/{listed(scene.numbers[half:])}"
    controls = widgets.controls(
        widgets.field("Bandwidth", "bandwidth", view.bandwidth or BANDWIDTH, BANDWIDTH),
        widgets.field("Latency", "latency", view.latency, "such as 20ms"),
        widgets.field("Regions", "regions", regions, "0-3/4-7"),
        widgets.field("GPU-hour", "gpu_price", view.gpu_price, "price"),
        widgets.field("GB across", "egress_price", view.egress_price, "price"),
    )
    try:
        plan = placement.Plan(
            units.bandwidth(view.bandwidth or BANDWIDTH),
            units.latency(view.latency) if view.latency else None,
            units.regions(regions),
            *(units.price(text) if text else None for text in (view.gpu_price, view.egress_price)),
        )
        prediction = said.worded(scene.job, placement.predict(scene.job, plan))
    except InputError as error:
        return [widgets.card("Other links", f"{error}.", controls)]
    links, step_s = prediction.links, prediction.step_time_s
    if links is None or step_s is None:
        why = prediction.reason or ""
        return [widgets.empty("Nothing can be predicted for other links", why, gaps.RECORD)]
    title = said.headline(said.link(links), links.placement.step_time_s, step_s)
    chart = widgets.graph("sweep", studies.sweep(links, step_s))
    sweep = widgets.columns(chart, widgets.rows(said.sweep(links, step_s)))
    parts = [widgets.card(title, said.traffic(links), controls, sweep)]
    if links.cuts:
        cases = {"as measured": step_s, **{each.name: each.step_time_s for each in links.cuts}}
        chart = widgets.graph("cuts", estimates.step_times(cases, links.cuts[0].name))
        note = (
            "Each parallel dimension, with its members in different regions. The best comes first."
        )
        cuts = widgets.columns(chart, widgets.rows(said.cuts(links, step_s)))
        parts.append(widgets.card("Where to cut", note, cuts))
    return parts
