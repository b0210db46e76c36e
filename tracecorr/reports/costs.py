"""What a finding's cost is a share of, and the ledger in a line."""

from __future__ import annotations

from tracecorr.model.ledger import Entry, Ledger
from tracecorr.model.report import Finding, Report
from tracecorr.text import wording

# Smaller entries are left to the JSON.
LEAST_SHARE = 0.005


def of_wall_time(finding: Finding) -> bool:
    """A loss outside the steps is priced against the wall time, and any other against training."""
    return finding.lost_s is not None and finding.steps is None


def share(report: Report, finding: Finding) -> str | None:
    """For example "12% of the training time"."""
    whole, name = report.job.training_s, "training"
    if report.ledger and of_wall_time(finding):
        whole, name = report.ledger.wall_s, "wall"
    if finding.lost_s is None or not whole:
        return None
    return f"{wording.percent(finding.lost_s / whole)} of the {name} time"


def goodput(ledger: Ledger, width: int) -> str:
    """With the largest losses, as many as fit."""
    text = f"{wording.percent(ledger.goodput)} of {wording.duration(ledger.wall_s)}"
    joint = "; lost: "
    for each in sorted(ledger.entries, key=lambda each: -each.seconds):
        if each.name == "productive" or each.seconds < LEAST_SHARE * ledger.wall_s:
            continue
        said = joint + entry(ledger, each)
        if len(text + said) > width:
            break
        text, joint = text + said, ", "
    return text


def entry(ledger: Ledger, each: Entry) -> str:
    """For example "waiting 12% (rank 2)"."""
    said = f"{each.name} {wording.percent(each.seconds / ledger.wall_s)}"
    if not each.ranks:
        return said
    few = len(wording.ranges(each.ranks)) <= 2
    who = wording.numbered("rank", each.ranks) if few else f"{len(each.ranks):,} ranks"
    return f"{said} ({who})"
