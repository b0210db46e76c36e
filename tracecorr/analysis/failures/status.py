"""Decides whether a job hung or failed, and fills its `silences`, `exits` and `stacks`."""

from __future__ import annotations

import re
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tracecorr.analysis.failures import silences
from tracecorr.analysis.failures.exits import Exit, judge_exit
from tracecorr.analysis.failures.places import sampled_in
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL
from tracecorr.model import schemas
from tracecorr.model.histories import Frame, History, Snapshot
from tracecorr.model.run import Run, warned
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.text import wording

_OURS = re.compile(r"[/\\]tracecorr_collectors[/\\]")


def judge(run: Run) -> Run:
    """Takes a run as it was read, whose status is only what its launcher and its ranks said."""
    if run.histories:
        return _judge_histories(replace(run, histories=()), run.histories)
    if any(each.queued for each in run.snapshots):
        silent = [(each.rank, each.last_issued_ns, None, _state(each)) for each in run.snapshots]
        return replace(
            warned(run, warn("hang_assumed")),
            status="hung",
            silences=_table(schemas.SILENCES, silent),
            stacks=_stacks({each.rank: [each.frames] for each in run.snapshots}),
        )
    return run


def _judge_histories(run: Run, histories: Sequence[History]) -> Run:
    ranks, status = {rank: judge_exit(rank) for rank in histories}, run.status
    if status in ("completed", "unknown") and any(_was_struck(*each) for each in ranks.items()):
        status = "failed"
    alarms = silences.standing_alarms(ranks, status)
    silent = silences.find(ranks, alarms, status)
    over = status not in ("running", "completed")
    warnings = _recoveries(ranks, alarms)
    if over and not silent and any(end.cause == "interrupted" for end in ranks.values()):
        warnings += warn("interrupted")
    if run.status == "completed" and (over or silent):
        # Only in a job that succeeded is a rank that left and never exited taken to be reaped.
        cut = [rank.rank for rank in ranks if rank.end.has_left and rank.end.closed_ns is None]
        warnings += warn("log_cut_short", wording.numbered("rank", cut), len(cut))
    quiet, exits, threads, allocations = [], [], {}, {}
    for rank, end in ranks.items():
        if span := silent.get(rank):
            dump = silences.last_dump(rank, span)
            quiet.append((rank.rank, *span, silences.state(rank, end, dump, span)))
            threads[rank.rank] = dump.threads if dump else []
            if not any(threads[rank.rank][:1]) and (sampled := sampled_in(run, rank.rank, span)):
                commonest = Counter(sampled).most_common(1)[0][0]
                threads[rank.rank] = [list(reversed(commonest)), *threads[rank.rank][1:]]
        if (over or silent) and (end.known or status == "failed"):
            exits.append((rank.rank, *end))
            if end.error and rank.end.raised and rank.end.raised.allocation:
                allocations[rank.rank] = rank.end.raised.allocation
            if end.error and rank.end.raised and not any(threads.get(rank.rank, ())):
                threads[rank.rank] = [rank.end.raised.frames]
    return replace(
        warned(run, warnings),
        status="hung" if silent else status,
        silences=_table(schemas.SILENCES, quiet),
        exits=_table(schemas.EXITS, exits),
        stacks=_stacks(threads),
        failed_allocations=allocations,
    )


def _was_struck(rank: History, end: Exit) -> bool:
    """A launcher can exit with success, or go on to another job, though a rank died."""
    if end.cause == "signal":
        reaped = end.status == -signal.SIGKILL and rank.end.has_left
        return end.status != -signal.SIGTERM and not reaped
    return end.cause == "lost_peer" or (end.error is not None and (end.status or 0) > 0)


def _recoveries(ranks: silences.Ranks, standing: silences.Alarms) -> list[RunWarning]:
    """Silences past the user's timeout that every rank was in, and came out of."""
    passed = [
        [d for d in rank.dumps if d.of_silence and not d.early and d is not standing.get(rank)]
        for rank in ranks
    ]
    count = min(map(len, passed))
    if not count:
        return []
    first = next(iter(ranks))
    spans = (silences.quiet_around(first, ranks[first], dump.time) for dump in passed[0])
    start, end = max(spans, key=lambda span: span[1] - span[0])
    steps = first.unread_steps + int(np.searchsorted(first.step_ends, start, "right"))
    where = f"after {wording.count(steps, 'step')}" if steps else "before the first step"
    return warn("silence_passed", f"{wording.duration((end - start) / 1e9)}, {where}", count)


def _state(rank: Snapshot) -> str:
    if not rank.queued:
        return "not_issuing"
    return "communicating" if rank.entered and not rank.overtaken else "gpu_stalled"


def _stacks(by_rank: dict[int, list[list[Frame]]]) -> pa.Table:
    rows = [
        (rank, thread, depth, *frame)
        for rank, threads in by_rank.items()
        for thread, frames in enumerate(threads)
        for depth, frame in enumerate(frame for frame in frames if not _OURS.search(frame.file))
    ]
    return _table(schemas.STACKS, rows)


def _table(schema: pa.Schema, rows: list[tuple[Any, ...]]) -> pa.Table:
    values = {}
    for at, field in enumerate(schema):
        null = NULL if pa.types.is_integer(field.type) else None
        values[field.name] = [null if row[at] is None else row[at] for row in rows]
    return columns.table(schema, len(rows), **values)
