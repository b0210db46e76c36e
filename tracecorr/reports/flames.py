"""The stacks behind a finding, folded for a flame graph."""

from __future__ import annotations

from typing import NamedTuple

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.code import contrasts
from tracecorr.analysis.code.samples import Samples
from tracecorr.analysis.diagnosis import Diagnosis
from tracecorr.model.frames import Stack
from tracecorr.model.report import Finding
from tracecorr.reports import findings


class Folded(NamedTuple):
    """Seconds a step under each stack, whose outermost frame is first.

    They cover the finding's phases and steps, without waits. `peers` are a straggler's peers or a
    slowdown's usual steps, and None for a loss that all ranks always have.
    """

    culprit: dict[Stack, float]
    peers: dict[Stack, float] | None
    # Whether the stacks are those of the workers that the ranks wait for.
    in_worker: bool


def folded(job: Attribution, diagnosis: Diagnosis, finding: Finding) -> Folded | None:
    """For a finding of `report(job, diagnosis)`, or of the long run that the job is a window of.

    None if it has no samples, or cannot be code's.
    """
    own = [(findings.finding(e), e) for e in diagnosis.losses if len(job.run.stack_samples)]
    same = [loss for each, loss in own if each.summary == finding.summary]
    wanted = finding.kind, finding.cause, finding.ranks
    for loss in same or [loss for e, loss in own if (e.kind, e.cause, e.ranks) == wanted]:
        found = contrasts.of(loss, Samples(job))
        if found and found.own.seconds:
            peers = found.peers.seconds if found.peers else None
            return Folded(found.own.seconds, peers, found.in_worker)
    return None
