from __future__ import annotations

from tracecorr.errors import InputError
from tracecorr.reports.predictions import worded
from tracecorr.studies.whatif import predict
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import estimates
from tracecorr_dashboards.pages import gaps
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View, listed
from tracecorr_dashboards.widgets import Part

MAX_OFFERED = 10
NOBODY = "none"


def build(scene: Scene, view: View) -> list[Part]:
    job = scene.report.job
    if scene.blind_spot:
        return [gaps.no_waits(scene)]
    if job.step_time_s is None or job.balanced_speedup is None:
        reason = worded(scene.job, predict(scene.job, balance=True)).reason or ""
        return [
            widgets.empty(
                "Nothing can be predicted",
                f"{reason} Replay needs all ranks' steps and collectives.",
                gaps.RECORD,
            )
        ]
    slow = (each.ranks for each in scene.report.findings if each.kind == "straggler" and each.ranks)
    fixed = (
        []
        if view.fix == NOBODY
        else [scene.numbers[at] for at in scene.chosen(view.fix)] or next(slow, [])
    )

    cases, chosen = {"as measured": job.step_time_s}, f"{wording.numbered('rank', fixed)} fixed"
    title, note = (
        "Choose ranks to fix",
        "A fixed rank is no slower than its peers, in any phase or step.",
    )
    if fixed:
        try:
            prediction = worded(scene.job, predict(scene.job, fixed))
            predicted = prediction.predicted_step_time_s or job.step_time_s
            cases[chosen] = predicted
            title = (
                f"With {chosen}, a step takes {wording.duration(predicted)} instead of "
                f"{wording.duration(job.step_time_s)}"
            )
        except InputError as error:
            note = f"{str(error).capitalize()}."
    if job.lost_s and job.training_s:
        cases["all findings fixed"] = job.step_time_s * (1 - job.lost_s / job.training_s)
    cases["all work balanced"] = job.step_time_s / job.balanced_speedup

    offered = sorted(
        {*(scene.numbers[at] for at in scene.suspects[:MAX_OFFERED]), *fixed[:MAX_OFFERED]}
    )
    toggles = {
        str(rank): view.link(fix=listed(sorted({*fixed} ^ {rank})) or NOBODY) for rank in offered
    }
    controls = widgets.controls(
        widgets.choice("Fix rank", toggles, *map(str, fixed)),
        widgets.field("or", "fix", listed(fixed), "such as 0-3,7"),
    )
    note += (
        " The next slowest caps the gain. Balancing spreads the extra work instead of removing it."
    )
    return [
        widgets.card(
            title, note, controls, widgets.graph("whatif", estimates.step_times(cases, chosen))
        )
    ]
