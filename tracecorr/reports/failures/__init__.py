"""Hangs and crashes, in words."""

from __future__ import annotations

from tracecorr.analysis.failures import crashes, hangs
from tracecorr.model.coverage import Coverage
from tracecorr.model.report import Finding
from tracecorr.model.run import Run
from tracecorr.reports.failures.crash import crash_finding
from tracecorr.reports.failures.hang import hang_finding

MAX_HANGS = 3


def findings(run: Run) -> list[Finding]:
    """What crashed, then what hung. A job that did neither has none."""
    crash, hang = crashes.diagnose(run), hangs.diagnose(run)
    found = [hang_finding(run, root, hang.ranks) for root in hang.roots[:MAX_HANGS]]
    return [crash_finding(run, crash), *found] if crash else found


def what_went_wrong(run: Run) -> str | None:
    """With the job as a whole, as a predicate. Being told to stop is nothing."""
    if run.status == "hung":
        return "hung"
    if crashes.diagnose(run):
        return "crashed"
    if run.status == "failed" and "interrupted" not in run.exits["cause"].to_pylist():
        return "failed"
    if run.status == "unknown" and Coverage.EXITS not in run.coverage:
        return "was cut off"
    return None
