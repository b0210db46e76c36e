"""Groups whose transfers are far slower than those of sibling groups, which do the same."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.analysis.search.slow_transfers import SlowTransfers, TimedTransfers
from tracecorr.arrays.columns import NULL
from tracecorr.arrays.grouping import group_ids, group_max, group_min, group_quantile


class SlowGroup(SlowTransfers):
    """The usual time is that of the same transfers in sibling groups."""


def detect(search: Search) -> Iterator[Suspect]:
    job, timed = search.job, search.once(TimedTransfers)
    transfers, kind, unsized = job.transfers, timed.kind, job.transfers.bytes == NULL
    # Stages move different amounts, and a link within a host is no measure for one between.
    role = group_min(job.graph.match, job.replicas.role[job.graph.rank], job.graph.matches)
    crosses = timed.hosts.crosses[transfers.channel].astype(np.int64)
    family = group_ids(transfers.kinds(role * unsized, crosses)[timed.matches])
    family_of_kind = group_max(kind, family, int(kind.max(initial=-1)) + 1)
    typical = group_quantile(kind, timed.taken, 0.5)
    longer = group_quantile(kind, timed.taken, thresholds.SLOW_TRANSFER_QUANTILE)
    siblings, siblings_longer = (
        group_quantile(family_of_kind, each, thresholds.QUICK_TRANSFER_QUANTILE)[family]
        for each in (typical, longer)
    )
    ratio = np.where(unsized, thresholds.TRANSFER_RATIO_UNSIZED, thresholds.TRANSFER_RATIO)
    # Even its quick transfers must be slower than most of its siblings' slow ones.
    slow = timed.quick > np.maximum(ratio[timed.matches] * siblings, siblings_longer)
    slow &= timed.common
    weight = job.graph.steps.weight_of(transfers.step[timed.matches])
    lost = np.bincount(timed.channel, (typical[kind] - siblings) * slow * weight)[timed.channel]
    slow &= lost > thresholds.LOSS_SHARE * job.graph.steps.training_ns
    return timed.suspect(SlowGroup, slow, siblings)
