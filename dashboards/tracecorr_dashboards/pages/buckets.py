from __future__ import annotations

from dash import html

from tracecorr.analysis.measures.samples import Batches
from tracecorr.reports import predictions as said
from tracecorr.studies import bucketing
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import studies
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

COUNTS, DEFAULT = (2, 4, 8, 16, 32), 8


def build(scene: Scene, view: View) -> list[Part]:
    count = int(view.number("buckets") or DEFAULT)
    prediction = said.worded(scene.job, bucketing.predict(scene.job, count))
    batches = Batches(scene.job)
    found, step_s = prediction.buckets, prediction.step_time_s
    lengths = None
    if batches.waste is not None:
        bounds = found.counts[-1].bounds if found else []
        figure = studies.lengths(batches.lengths, batches.padded[batches.batch], bounds)
        note = said.padding(batches.waste, batches.imbalance)
        if bounds:
            note += " Dotted lines part the buckets."
        lengths = widgets.card("Sequence lengths", note, widgets.graph("lengths", figure))
    if found is None or step_s is None:
        why = prediction.reason or ""
        return [widgets.empty("No gain from buckets can be predicted", why), lengths]
    title = said.headline(wording.count(count, "bucket"), found.counts[-1].step_time_s, step_s)
    links = {str(each): view.link(buckets=each) for each in COUNTS}
    controls = widgets.controls(widgets.choice("Buckets", links, str(count)))
    chart = widgets.graph("buckets", studies.bucket_counts(found, step_s))
    gains = widgets.columns(chart, widgets.rows(said.bucketings(found)))
    note = "More buckets pad less, and mix the samples less: check that the model learns as well."
    return [widgets.card(title, note, controls, gains, html.Pre(said.sampler(found))), lengths]
