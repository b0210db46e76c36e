from __future__ import annotations

from dataclasses import replace

from tracecorr.analysis.verdict import Doubt
from tracecorr.reports import predictions as said
from tracecorr.studies import placement
from tracecorr.text import units
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import estimates, studies
from tracecorr_dashboards.pages import gaps
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View, listed
from tracecorr_dashboards.widgets import Part

BANDWIDTH, LATENCY = "10Gbit", "20ms"


def build(scene: Scene, view: View) -> list[Part]:
    if scene.blind_spot:
        return [gaps.no_waits(scene)]
    half = len(scene.numbers) // 2
    halves = f"{listed(scene.numbers[:half])}/{listed(scene.numbers[half:])}"
    view = replace(view, bandwidth=view.bandwidth or BANDWIDTH, regions=view.regions or halves)
    outcome = placement.predict(scene.job, _plan(view))
    if outcome is Doubt.UNKNOWN_SIZES:
        view = replace(view, bandwidth="", egress_price="", latency=view.latency or LATENCY)
        outcome = placement.predict(scene.job, _plan(view))
    prediction = said.worded(scene.job, outcome)
    links, step_s = prediction.links, prediction.step_time_s
    if links is None or step_s is None:
        why = prediction.reason or ""
        return [widgets.empty("Nothing can be predicted for other links", why, gaps.RECORD)]
    title = said.headline(said.link(links), links.placement.step_time_s, step_s)
    note = said.traffic(links)
    if links.sweep:
        chart = widgets.graph("sweep", studies.sweep(links, step_s))
        shown = widgets.columns(chart, widgets.rows(said.sweep(links, step_s)))
    else:
        note += " Without the transfers' sizes, only a latency can be tried."
        cases = {"as measured": step_s, "predicted": links.placement.step_time_s}
        shown = widgets.graph("latency", estimates.step_times(cases, "predicted"))
    parts = [widgets.card(title, note, _form(view), shown)]
    if links.cuts:
        cases = {"as measured": step_s, **{each.name: each.step_time_s for each in links.cuts}}
        chart = widgets.graph("cuts", estimates.step_times(cases, links.cuts[0].name))
        note = (
            "Each parallel dimension, with its members in different regions. The best comes first."
        )
        cuts = widgets.columns(chart, widgets.rows(said.cuts(links, step_s)))
        parts.append(widgets.card("Where to cut", note, cuts))
    return parts


def _plan(view: View) -> placement.Plan:
    return placement.Plan(
        units.bandwidth(view.bandwidth) if view.bandwidth else None,
        units.latency(view.latency) if view.latency else None,
        units.regions(view.regions),
        *(units.price(text) if text else None for text in (view.gpu_price, view.egress_price)),
    )


def _form(view: View) -> Part:
    bandwidth = widgets.field("Bandwidth", "bandwidth", view.bandwidth, BANDWIDTH)
    egress = widgets.field("GB across", "egress_price", view.egress_price, "price")
    return widgets.controls(
        bandwidth if view.bandwidth else None,
        widgets.field("Latency", "latency", view.latency, f"such as {LATENCY}"),
        widgets.field("Regions", "regions", view.regions, "0-3/4-7"),
        widgets.field("GPU-hour", "gpu_price", view.gpu_price, "price"),
        egress if view.bandwidth else None,
        button="Predict",
    )
