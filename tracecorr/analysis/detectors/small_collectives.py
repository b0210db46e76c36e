"""Many collectives a step that are too small for anything but their latency to count."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.exposed_transfers import TransferBound, unexplained
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.arrays.grouping import group_ids, ordinals


@dataclass(frozen=True)
class SmallCollectives(TransferBound):
    count_a_step: float
    typical_bytes: float


def detect(search: Search) -> Iterator[Suspect]:
    graph, transfers, exposed = search.job.graph, search.job.transfers, unexplained(search)
    if not exposed or exposed.share < thresholds.SMALL_COLLECTIVES_SHARE:
        return
    small, steady = exposed.small, graph.steps.steady
    count = graph.by_rank(small[graph.match].astype(float)).max() / steady.sum()
    if count < thresholds.SMALL_COLLECTIVES_A_STEP or not exposed.mostly(small):
        return
    evidence = SmallCollectives(exposed.share, count, float(np.median(transfers.bytes[small])))
    # The fix leaves one for each step, group and operation.
    again = ordinals(group_ids(transfers.step, transfers.channel, transfers.op.codes, small)) > 0
    fix = Change(transfers=-transfers.length * (small & again))
    yield Suspect(evidence, fix, steady, thresholds.SMALL_COLLECTIVES_GAIN)
