"""Large collectives that the backward pass could hide, and does not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tracecorr.analysis import thresholds
from tracecorr.analysis.graph import causes
from tracecorr.analysis.hardware import bandwidth
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.exposed_transfers import TransferBound, unexplained
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.model.report import Communication


@dataclass(frozen=True)
class PoorOverlap(TransferBound):
    heaviest: Communication


def detect(search: Search) -> Iterator[Suspect]:
    job, exposed = search.job, unexplained(search)
    if not exposed or not exposed.reaches(thresholds.OVERLAP_SHARE):
        return
    transfers, labels, steady = job.transfers, job.work.label, job.graph.steps.steady
    bulky = (transfers.bytes >= thresholds.BULKY_BYTES) & ~transfers.paired
    overlap = 1 - exposed.exposed_ns / exposed.moving_ns
    if overlap >= thresholds.POOR_OVERLAP or not exposed.mostly(bulky):
        return
    # Each transfer hides behind its share of the backward pass.
    backward = labels.among(*causes.with_meaning(labels.values, "backward"))
    cover = (job.work.grid(backward) * job.graph.steps.weight)[:, steady].sum(axis=1).mean()
    fix = Change(transfers=-exposed.length * min(cover / exposed.moving_ns, 1))
    evidence = PoorOverlap(exposed.share, bandwidth.by_size(transfers)[0])
    yield Suspect(evidence, fix, steady, thresholds.OVERLAP_GAIN)
