"""Who held the job up, why, and what it cost; or that it is healthy, or cannot be told."""

from __future__ import annotations

from dataclasses import dataclass

from tracecorr.analysis import code, detectors, verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.code.samples import Samples
from tracecorr.analysis.detectors.memory import Leak
from tracecorr.analysis.measures import summary
from tracecorr.analysis.search.excess import Excess
from tracecorr.analysis.search.pricing import Loss
from tracecorr.analysis.thresholds.memory import SOON_S
from tracecorr.analysis.thresholds.wall_time import COMMON_S
from tracecorr.model.report import Job, Rank


@dataclass(frozen=True)
class Diagnosis:
    """The worst loss comes first. With no loss and no doubt, the job is healthy.

    The doubt is about the steps, so it may stand beside a loss outside them.
    """

    losses: list[Loss]
    doubt: verdict.Doubt | None
    # Of a healthy job: the share of a step by which one rank would have had to be slow to show.
    least_visible: float | None
    job: Job
    ranks: list[Rank]


def diagnose(job: Attribution) -> Diagnosis:
    losses, lost_ns = detectors.run(job) if verdict.replayable(job) else ([], None)
    if losses and len(job.run.stack_samples):
        samples = Samples(job)
        losses = [code.located(loss, samples) for loss in losses]
    doubt = None if losses else verdict.doubt(job)
    ranks = summary.ranks(job, losses)
    whole = summary.whole(job, ranks, None if doubt else lost_ns)
    others = [loss for detect in detectors.OF_WHOLE_RUN for loss in detect(job)]
    healthy = not (losses or others or doubt)
    least = Excess(job).least_visible_share() if healthy else None
    return Diagnosis(in_order(losses, others), doubt, least, whole, ranks)


def in_order(in_steps: list[Loss], others: list[Loss]) -> list[Loss]:
    """By seconds lost. But a short job stands for a longer one, whose steps would cost far more,
    so a few seconds at start-up come after whatever slows its steps."""
    ordered = list(in_steps)
    for loss in sorted(others, key=lambda loss: -(loss.lost_s or 0)):
        lost_s, at = loss.lost_s or 0, len(ordered)
        if lost_s >= COMMON_S:
            smaller = [each.lost_s is not None and each.lost_s < lost_s for each in ordered]
            at = [*smaller, True].index(True)
        room = loss.evidence.room if isinstance(loss.evidence, Leak) else None
        # A leak has no price, but one that will soon end the job matters more than any delay.
        ordered.insert(0 if room and room.seconds < SOON_S else at, loss)
    return ordered
