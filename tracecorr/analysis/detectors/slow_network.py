"""A job that spends most of its time in transfers, or much of it on links slower than any LAN."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tracecorr.analysis import thresholds
from tracecorr.analysis.hardware import bandwidth
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.exposed_transfers import TransferBound, unexplained
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.analysis.search.slow_transfers import TimedTransfers
from tracecorr.model.report import Communication


@dataclass(frozen=True)
class SlowNetwork(TransferBound):
    within_host: bool
    heaviest: Communication


def detect(search: Search) -> Iterator[Suspect]:
    if not (exposed := unexplained(search)):
        return
    transfers, hosts = search.job.transfers, search.once(TimedTransfers).hosts
    crossing = transfers.timed & transfers.in_steps & hosts.crosses[transfers.channel]
    crossing &= ~exposed.small & (transfers.bytes > 0)
    seconds = exposed.length[crossing].sum() / 1e9
    slow = transfers.bytes[crossing].sum() < thresholds.SLOW_LINK_BYTES_PER_S * seconds
    # Where the wait for a core is not known, it may be as large as the share itself.
    doubt = thresholds.SLOW_LINK_QUEUED_MARGIN * exposed.queued_share or thresholds.SLOW_LINK_SHARE
    slow &= exposed.mostly(crossing) and exposed.share >= thresholds.SLOW_LINK_SHARE + doubt
    if slow or exposed.reaches(thresholds.NETWORK_SHARE):
        heaviest = bandwidth.by_size(transfers)[0]
        evidence = SlowNetwork(exposed.share, bool(hosts.within.all()), heaviest)
        yield Suspect(evidence, Change(transfers=-exposed.length), search.job.graph.steps.steady)
