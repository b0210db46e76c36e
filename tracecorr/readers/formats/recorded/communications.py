"""Collectives, sends and receives, from their issue, completion and await records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Categorical, Ints
from tracecorr.arrays.grouping import (
    find,
    group_ids,
    group_sum,
    order_by,
    ordinals,
    pick,
    run_starts,
)
from tracecorr.infer.awaits import by_ddp
from tracecorr.model import schemas
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers import operations
from tracecorr.readers.formats.recorded.device import DeviceTime
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.formats.recorded.loop import Training
from tracecorr.readers.formats.recorded.timelines import Timelines
from tracecorr.readers.groups import Groups
from tracecorr.text.wording import MAX_RANK
from tracecorr_collectors import records

# Between two collectives a side stream copies and scales, and a host wakes, in less than this.
HANDOVER_NS = 1_000_000
LEAST_WAIT_NS, LEAST_HELD_UP = 50_000, 0.1

GroupNames = dict[int, str | None]


def group_names(log: Log, groups: Groups) -> GroupNames:
    """The job's name for the group of each of the log's channels."""
    return {n: groups.name(str(c.get("group")), _members(c)) for n, c in log.channels().items()}


def read(
    lines: Timelines,
    gpu: DeviceTime,
    training: Training,
    groups: Sequence[GroupNames],
    warnings: list[RunWarning],
) -> pa.Table:
    recorded = gpu.records
    issues = recorded[records.ISSUE]
    start, size, owner, refs = issues["time"], len(issues), lines.owner(issues), lines.refs(issues)
    op, group, root, shares = _channels(lines, issues, groups)
    done, awaits = (_of_each(lines, refs, recorded[k]) for k in (records.DONE, records.AWAIT))

    for_all = (awaits["time"] != NULL) & (awaits["flags"] & records.FOR_ALL > 0)
    if for_all.any():
        for_all &= ~_holds_up(lines, for_all, awaits, done["time"])[owner]
        awaits = {field: np.where(for_all, NULL, values) for field, values in awaits.items()}
    await_start, await_end = awaits["a"], awaits["time"]
    on_device = issues["flags"] & records.ON_DEVICE > 0
    # On a side stream, a blocking collective holds up the training stream only at a later wait.
    kind = issues["flags"] & (records.BLOCKING | records.ASIDE)
    blocking = (kind == records.BLOCKING) & (await_end != NULL)
    # A rank with a GPU feels a wait on its host only once the GPU has run dry.
    await_start = np.where(blocking & (on_device | ~gpu.used[owner]), start, await_start)
    # Gloo's callback needs the GIL, so the return of a wait can be the earlier news.
    sooner = on_device | (await_end == NULL) | (done["time"] < await_end)
    called_back = (done["time"] != NULL) & sooner
    end = np.where(called_back, done["time"], await_end)
    await_end = np.maximum(await_start, await_end)
    # A wait that came after the end returned at once, and so says nothing about when that was.
    recalled = issues["flags"] & records.RECALLED > 0
    is_bound = (~called_back | recalled) & ~blocking & (end != NULL)
    # A blocking one with no await ran on a side stream, and is none of DDP's.
    chained = issues["flags"] & records.OTHER_THREAD > 0
    unseen = (await_end == NULL) & (end != NULL) & (issues["flags"] & records.BLOCKING == 0)
    unseen &= ~recalled
    if unseen.any():
        await_start[unseen], await_end[unseen] = by_ddp(
            start[unseen], end[unseen], chained[unseen], training.spans
        )

    aside = issues["flags"] & records.ASIDE > 0
    if aside.any():
        queued = aside & _queued_behind(group_ids(owner, group.codes), start, end, gpu.ready)
        start = np.where(queued, gpu.ready, start)

    paired = op.among("send", "recv")
    numbered, told, numbers = lines.messages(issues)
    # The wait that tells whom a receive from any rank heard may lie beyond these records.
    address = np.where(issues["b"] < 0, np.maximum(awaits["b"], told), issues["b"])
    addressed = paired & (address >= 0) & (address >> 32 < MAX_RANK)
    peer, tag = (np.where(addressed, half, NULL) for half in (address >> 32, address & 0xFFFFFFFF))
    seq = issues["b"].copy()
    route = (key[paired] for key in (owner, group.codes, op.codes, peer, tag))
    seq[paired] = ordinals(group_ids(*route))
    seq = np.where(addressed & numbered, numbers, seq)

    untimed = np.bincount(owner[on_device & (end == NULL)], minlength=lines.size)
    mostly = (2 * untimed > np.bincount(owner, minlength=lines.size)) & ~gpu.sampled
    warnings += warn("device_time_missing", count=untimed[mostly].sum())
    return columns.table(
        schemas.COMMUNICATIONS,
        size,
        rank=lines.rank(owner),
        step=training.steps.at(start),
        op=op,
        group=group,
        seq=seq,
        root=root,
        peer=peer,
        tag=tag,
        bytes=operations.sizes(op, issues["a"], shares),
        on_gpu=on_device,
        on_side_stream=aside,
        start_ns=lines.time(start),
        end_ns=lines.time(end),
        end_is_bound=is_bound,
        await_start_ns=lines.time(await_start),
        await_end_ns=lines.time(await_end),
    )


def _holds_up(lines: Timelines, rows: Bools, awaits: dict[str, Ints], done: Ints) -> Bools:
    """Whether each rank's waits for its whole GPU are where it waits for these communications.

    If they are always over by then, something that was not seen may have waited for them first.
    """
    start, end, done = awaits["a"][rows], awaits["time"][rows], done[rows]
    late = np.where(done == NULL, end - start > HANDOVER_NS, done - start > LEAST_WAIT_NS)
    waits, wait = np.unique(start, return_inverse=True)
    owner = lines.axis.rank(waits)
    held = group_sum(owner, np.bincount(wait, late) > 0, lines.size)
    found: Bools = held / np.bincount(owner, minlength=lines.size).clip(1) > LEAST_HELD_UP
    return found


def _queued_behind(group: Ints, start: Ints, end: Ints, ready: Ints) -> Bools:
    """Whether each began only once its group's last one had ended.

    The rank had then arrived when it was ready, as with an asynchronous one, and the rest is queue.
    """
    order = order_by(group)
    previous = np.full(len(order), NULL)
    follows = ~run_starts(group[order])
    previous[order[follows]] = np.roll(end[order], 1)[follows]
    queued: Bools = (ready < np.minimum(previous, start)) & (start - HANDOVER_NS < previous)
    return queued


def _channels(
    lines: Timelines, issues: npt.NDArray[Any], groups: Sequence[GroupNames]
) -> tuple[Categorical, Categorical, Ints, Ints]:
    """Each one's operation, group and root, and how many of its recorded size make the array."""
    pairs, rows = lines.named(issues)
    channels = [log.channels() for log in lines.logs]
    used = [channels[at].get(number, {}) for at, number in pairs]
    given = (channel.get("root") for channel in used)
    roots = [root if isinstance(root, int) and 0 <= root < MAX_RANK else NULL for root in given]
    ops = [str(channel.get("op", "unknown")) for channel in used]
    shares = [
        len(_members(channel) or ()) if op in records.BY_SHARD else 1
        for op, channel in zip(ops, used, strict=True)
    ]
    return (
        columns.encoded([records.UNEVEN.get(op, op) for op in ops]).take(rows),
        columns.encoded([groups[at].get(number) for at, number in pairs]).take(rows),
        np.array(roots, np.int64)[rows],
        np.array(shares, np.int64)[rows],
    )


def _members(channel: dict[str, Any]) -> Sequence[int] | None:
    try:
        members = records.unpack_members(channel["members"])
        ends = (members[0], members[-1]) if isinstance(members, range) else members
        return members if all(type(rank) is int and 0 <= rank < MAX_RANK for rank in ends) else None
    except (LookupError, TypeError, ValueError):
        return None


def _of_each(lines: Timelines, issued: Ints, events: npt.NDArray[Any]) -> dict[str, Ints]:
    """The fields of each issue's first successful event, or NULL."""
    events = events.compress(events["flags"] & records.FAILED == 0)
    refs, first = np.unique(lines.refs(events), return_index=True)
    rows = pick(first, find(refs, issued), -1)
    fields = ("time", "a", "b", "flags")
    return {field: pick(events[field].astype(np.int64), rows) for field in fields}
