"""Long steps of a sampled run that nothing explains, in words."""

from __future__ import annotations

from tracecorr.analysis.detectors.rare_steps import UnexplainedSteps
from tracecorr.analysis.graph.work import BLOCKED, reported_name
from tracecorr.analysis.search.pricing import Loss
from tracecorr.reports.causes import activity
from tracecorr.reports.findings.description import Description, describe, when
from tracecorr.text.wording import duration


@describe.register
def _unexplained_steps(evidence: UnexplainedSteps, loss: Loss) -> Description:
    usual, taken = map(duration, evidence.step)
    where = "in communication" if evidence.label == BLOCKED else activity(evidence.label)
    return Description(
        "slowdown",
        "unknown",
        f"A step took {taken} instead of {usual}, in {when(loss.spells)}.",
        [
            f"Most of the extra time was spent {where}.",
            "Too few of those steps were timed to tell whose work that was, and who waited.",
        ],
        "Record with --max-overhead 100, which times every step.",
        reported_name(evidence.label),
    )
