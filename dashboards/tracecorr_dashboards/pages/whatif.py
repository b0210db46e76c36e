from __future__ import annotations

from tracecorr.reports.predictions import headline, worded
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
        why = f"{reason} Replay needs all ranks' steps and collectives."
        return [widgets.empty("Nothing can be predicted", why, gaps.RECORD)]
    fixed = _fixed(scene, view)
    cases, chosen = {"as measured": job.step_time_s}, f"{wording.numbered('rank', fixed)} fixed"
    title = "Choose ranks to fix"
    note = "A fixed rank is no slower than its peers, in any phase or step."
    if fixed:
        prediction = worded(scene.job, predict(scene.job, fixed))
        cases[chosen] = prediction.predicted_step_time_s or job.step_time_s
        title = headline(chosen, cases[chosen], job.step_time_s)
    if job.lost_s and job.training_s:
        cases["all findings fixed"] = job.step_time_s * (1 - job.lost_s / job.training_s)
    cases["all work balanced"] = job.step_time_s / job.balanced_speedup

    offered = {*(scene.numbers[at] for at in scene.suspects[:MAX_OFFERED]), *fixed[:MAX_OFFERED]}
    toggles = {str(r): view.link(fix=listed({*fixed} ^ {r}) or NOBODY) for r in sorted(offered)}
    controls = widgets.controls(
        widgets.choice("Fix rank", toggles, *map(str, fixed)),
        widgets.field("or", "fix", listed(fixed), "such as 0-3,7"),
    )
    note += (
        " The next slowest caps the gain. Balancing spreads the extra work instead of removing it."
    )
    graph = widgets.graph("whatif", estimates.step_times(cases, chosen))
    return [widgets.card(title, note, controls, graph)]


def _fixed(scene: Scene, view: View) -> list[int]:
    """The ranks that the view names, or else the worst straggler."""
    if view.fix == NOBODY:
        return []
    in_steps = (each for each in scene.report.findings if each.steps)
    slow = (each.ranks for each in in_steps if each.kind == "straggler" and each.ranks)
    return [scene.numbers[at] for at in scene.chosen(view.fix)] or next(slow, [])
