"""What several pages say when their data is missing, or shows less than it seems to."""

from __future__ import annotations

from tracecorr_dashboards import widgets
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.widgets import Part

RECORD = "tracecorr run -- torchrun --nproc-per-node 4 train.py"
PROFILE = "tracecorr run --profile-steps 10:13 -- COMMAND"


def no_ranks() -> Part:
    return widgets.empty("The job is starting", "This fills in once its first rank has reported.")


def no_steps(scene: Scene) -> Part:
    if scene.run.status == "running":
        return widgets.empty("No steps yet", "This fills in once the job is past its warm-up.")
    return widgets.empty(
        "No steps to compare",
        "The input has no step after its warm-up. Steps come from the optimizer, from "
        "tracecorr.step(), from the profiler's step() in a trace, or from a table's step column.",
        RECORD,
    )


def no_waits(scene: Scene) -> Part:
    return widgets.empty(
        "It is not known who waited for whom",
        f"{scene.blind_spot} It takes all ranks' collectives, given together.",
        RECORD,
    )


def of_blame(scene: Scene) -> str:
    """Some rank is always the last, so blame alone accuses nobody."""
    if scene.report.verdict.kind == "healthy":
        return " The job is healthy, so this is noise: some rank is always the last."
    return "" if scene.culprits else " No finding names a rank here, so this accuses none."
