"""Algorithm and bus bandwidth as nccl-tests defines them, from transfer time alone."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis.graph.transfers import Transfers
from tracecorr.arrays.columns import NULL, Categorical, Floats, Ints
from tracecorr.arrays.grouping import group_ids, group_lower_median, group_max, group_quantile
from tracecorr.model.report import Communication

# With more sizes than this in one group and operation, those within a doubling are joined.
MAX_SIZES = 8


def bus_factor(op: Categorical, members: Ints) -> Floats:
    """What the busiest link carries for each byte of the array."""
    share = (members - 1) / members
    spread = op.among("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")
    factor = np.select([op.among("all_reduce"), spread], [2 * share, share], 1.0)
    return np.where(op.among("unknown", "barrier"), np.nan, factor)


def bandwidths(
    op: Categorical, members: Ints, size: Ints, seconds: Floats
) -> tuple[Floats, Floats]:
    """Algorithm and bus bandwidth in bytes a second; NaN without a size."""
    rate = np.where(size > 0, size / seconds, np.nan)
    return rate, rate * bus_factor(op, members)


def by_size(transfers: Transfers) -> list[Communication]:
    """A row for each group, operation and size, with the one that took most time first."""
    return list(examples(transfers))


def examples(transfers: Transfers) -> dict[Communication, int]:
    """Those rows, each with a match of its median size and as near its median time as any."""
    rows = np.flatnonzero(transfers.timed & transfers.counted)
    op, group = transfers.op.take(rows), transfers.group.take(rows)
    size, time = transfers.bytes[rows], transfers.shared[rows].clip(1) / 1e9
    lane = group_ids(group.codes, op.codes)
    distinct = np.bincount(lane[np.unique(group_ids(lane, size), return_index=True)[1]])
    like = group_ids(lane, np.where(distinct[lane] > MAX_SIZES, np.frexp(size.clip(0))[1], size))
    count, total = np.bincount(like), np.bincount(like, time)
    typical, sized = group_lower_median(like, time), group_lower_median(like, size)
    apart = np.where(size == sized[like], np.abs(time - typical[like]), np.inf)
    nearest = np.flatnonzero(apart == group_quantile(like, apart, 0)[like])
    first = group_max(like[nearest], nearest, len(count))
    # From the row's own size and time. A median of rates would be that of another transfer.
    rate, bus = bandwidths(op.take(first), transfers.members[rows[first]], sized, typical)
    found = [
        Communication(
            group=group.values[group.codes[first[at]]],
            members=int(transfers.members[rows[first[at]]]),
            op=op.values[op.codes[first[at]]],
            bytes=None if sized[at] == NULL else int(sized[at]),
            count=int(count[at]),
            transfer_s=float(total[at]),
            median_transfer_s=float(typical[at]),
            algbw_bytes_per_s=None if np.isnan(rate[at]) else float(rate[at]),
            busbw_bytes_per_s=None if np.isnan(bus[at]) else float(bus[at]),
        )
        for at in range(len(count))
    ]
    pairs = zip(found, rows[first].tolist(), strict=True)
    return dict(sorted(pairs, key=lambda pair: (-pair[0].transfer_s, pair[0].group, pair[0].op)))
