"""The transfer time that no compute hides, and that is left once slow transfers are fixed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tracecorr.analysis import thresholds
from tracecorr.analysis.hardware import counters
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.slow_transfers import SlowTransfers
from tracecorr.arrays.columns import Bools, Floats


@dataclass(frozen=True)
class TransferBound:
    """Exposed transfers take this share of a step. Each cause of that has its own subclass."""

    share: float


class Exposed(NamedTuple):
    """`length` and `small` have a row for each transfer; shares are of the training time."""

    length: Floats
    small: Bools
    share: float
    queued_share: float
    # A rank's mean time in transfers, and how much of it is exposed.
    moving_ns: float
    exposed_ns: float

    def mostly(self, which: Bools) -> bool:
        return bool(self.length[which].sum() > self.length.sum() / 2)

    def reaches(self, share: float) -> bool:
        """Beyond what waiting for a core explains."""
        return self.share >= max(share, thresholds.QUEUED_MARGIN * self.queued_share)


def unexplained(search: Search) -> Exposed | None:
    """None if there is little, or an earlier detector has named its cause."""
    return None if search.found(TransferBound) else search.once(_exposed)


def _exposed(search: Search) -> Exposed | None:
    job, stalls = search.job, search.found(SlowTransfers)
    graph, steps, transfers = job.graph, job.graph.steps, job.transfers
    timed = transfers.timed & transfers.in_steps
    unstalled = sum((stall.fix for stall in stalls), Change())
    length: Floats = (transfers.length + unstalled.transfers) * timed
    moving = graph.totals(length[graph.match])
    little = moving.max() < thresholds.SLOW_LINK_SHARE * steps.training_ns / 2
    # A job that stopped within its first second has shown only how its transfers start up.
    little |= job.run.status in ("failed", "hung") and steps.training_ns < thresholds.STALL_NS
    if little or steps.steady.sum() < thresholds.WHOLE_JOB_STEPS:
        return None
    before = job.replay.saving_ns(unstalled) if stalls else 0.0
    exposed = job.replay.saving_ns(unstalled + Change(transfers=-length)) - before
    exposed -= job.overstated_ns
    small = (transfers.bytes >= 0) & (transfers.bytes < thresholds.SMALL_BYTES)
    return Exposed(
        length=length,
        small=timed & small & ~transfers.paired,
        share=exposed / (steps.training_ns - before),
        queued_share=counters.queued_ns(job, steps.training).max() / steps.training_ns,
        moving_ns=moving.mean(),
        exposed_ns=exposed,
    )
