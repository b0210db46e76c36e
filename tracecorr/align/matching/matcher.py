"""Which rows of different ranks are one operation. It never looks at a clock."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import FAR, NULL, Bools, Ints
from tracecorr.arrays.grouping import (
    among,
    find,
    group_ids,
    group_max,
    group_min,
    pick,
    run_starts,
    selection,
)
from tracecorr.model.run import Run, directions, group_members, warned
from tracecorr.model.warnings import warn


def operations(table: pa.Table) -> tuple[Ints | slice, Ints]:
    """The rows that say which operation they are, and a number for each one's."""
    seq, peer, tag = columns.ints_of(table, "seq", "peer", "tag")
    group = columns.categorical(table, "group").codes
    paired = columns.categorical(table, "op").among("send", "recv")
    rows = selection((group >= 0) & (seq != NULL) & (~paired | (peer != NULL)))
    return rows, group_ids(*(key[rows] for key in (group, *directions(table), tag, seq)))


def match(run: Run) -> Run:
    """Sets `match`, one number an operation, and `matched`, where every recorded member has it."""
    table = run.communications
    op, group = columns.categorical(table, "op"), columns.categorical(table, "group")
    rank, paired = columns.ints(table, "rank"), op.among("send", "recv")
    rows, ids = operations(table)
    size = int(ids.max(initial=-1)) + 1
    kind = np.where(paired, -1, op.codes)[rows]
    told = ~op.among("unknown", "send_recv")[rows]
    agreed = (group_min(ids[told], kind[told], size) >= group_max(ids[told], kind[told], size))[ids]
    # Coalesced kernels share a number, and two of one rank must not pass for two ranks.
    ranks = int(rank.max(initial=0)) + 1
    uses = np.sort(ids * ranks + rank[rows])
    repeated = uses[~run_starts(uses)] // ranks

    recorded, members = set(run.ranks["rank"].to_pylist()), group_members(run)
    present = np.array([len(recorded.intersection(members[name])) for name in group.values], int)
    alone = np.array([len(members[name]) == 1 for name in group.values], bool)
    expected = np.where(paired, 2, pick(present, group.codes, 0))[rows]
    complete = (np.bincount(ids)[ids] == expected) & ((expected > 1) | alone[group.codes[rows]])

    numbers, matched = np.full(len(table), NULL), np.zeros(len(table), bool)
    numbers[rows], matched[rows] = ids, complete & agreed & ~among(ids, repeated)
    # What a hang left unfinished is its evidence, and is not left out.
    pending = (columns.ints(table, "end_ns") == NULL) & (run.status == "hung")
    stuck = among(numbers, numbers[pending]) & (numbers != NULL)
    stuck[rows] |= ~agreed
    if run.status == "running":
        stuck |= _in_flight(run, matched)
    # In a step that some rank did not time, the others' rows lack a partner by design.
    untimed = columns.ints(run.steps, "step")[columns.bools(run.steps, "untimed")]
    untimed = np.append(untimed, NULL) if len(untimed) else untimed  # as after the last step
    left = int((~among(columns.ints(table, "step")[~matched & ~stuck], untimed)).sum())
    warnings = warn("mismatched_collectives", f"{(~agreed).sum():,} were left out", (~agreed).sum())
    if len(recorded) > 1:  # a rank on its own is told of the missing ranks instead
        warnings += warn("unmatched_collectives", f"{left:,} of {len(table):,}", left)
    table = columns.replace(table, match=numbers, matched=matched)
    return warned(replace(run, communications=table), warnings)


def _in_flight(run: Run, matched: Bools) -> Bools:
    """Rows whose partners may be yet to come: some rank has not passed their step, and nothing
    later in their group or on their route has been matched."""
    table = run.communications
    seq, step, tag = columns.ints_of(table, "seq", "step", "tag")
    channel = group_ids(columns.categorical(table, "group").codes, *directions(table), tag)
    reached = group_max(channel[matched], seq[matched], int(channel.max(initial=-1)) + 1)
    rank, number = columns.ints_of(run.steps, "rank", "step")
    ranks = columns.ints(run.ranks, "rank")
    passed = group_max(find(ranks, rank), number, len(ranks)).min(initial=FAR)
    found: Bools = (seq > reached[channel]) & ((step == NULL) | (step >= passed))
    return found
