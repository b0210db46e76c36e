"""Decides whether a job hung or failed, and fills its `silences`, `exits` and `stacks`."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.analysis.failures import silences
from tracecorr.analysis.failures.exits import Exit, judge_exit
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL
from tracecorr.model import schemas
from tracecorr.model.histories import Frame, History, Snapshot
from tracecorr.model.run import Run, Status, warned
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.text import wording

_OURS = re.compile(r"[/\\]tracecorr_collectors[/\\]")


class _Rows(NamedTuple):
    """One rank's part of the three tables."""

    rank: int
    silence: tuple[int | None, int | None, str | None] | None
    exit: Exit | None
    threads: list[list[Frame]]


def judge(run: Run) -> Run:
    """Takes a run as it was read, whose status is only what its launcher and its ranks said."""
    if run.histories:
        return _judge_histories(replace(run, histories=()), run.histories)
    if any(each.queued for each in run.snapshots):
        rows = list(map(_of_snapshot, run.snapshots))
        return _filled(replace(run, snapshots=()), "hung", rows, warn("hang_assumed"))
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
    rows = []
    for rank, end in ranks.items():
        listed = (over or bool(silent)) and (end.known or status == "failed")
        rows.append(_of_history(rank, end, silent.get(rank), listed))
    return _filled(run, "hung" if silent else status, rows, warnings)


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
    steps = int(np.searchsorted(first.step_ends, start, "right"))
    where = f"after {wording.count(steps, 'step')}" if steps else "before the first step"
    return warn("silence_passed", f"{wording.duration((end - start) / 1e9)}, {where}", count)


def _of_history(rank: History, end: Exit, span: silences.Span | None, with_exit: bool) -> _Rows:
    silence, threads = None, []
    if span:
        during = [dump for dump in rank.dumps if span[0] <= dump.time <= span[1]]
        dump = next((dump for dump in reversed(during) if dump.of_silence or dump.threads), None)
        silence = *span, silences.state(rank, end, dump, span)
        threads = dump.threads if dump else []
    if with_exit and end.error and rank.end.raised and not any(threads):
        threads = [rank.end.raised.frames]
    return _Rows(rank.rank, silence, end if with_exit else None, threads)


def _of_snapshot(rank: Snapshot) -> _Rows:
    if not rank.queued:
        state = "not_issuing"
    else:
        state = "communicating" if rank.entered and not rank.overtaken else "gpu_stalled"
    return _Rows(rank.rank, (rank.last_issued_ns, None, state), None, [rank.frames])


def _filled(run: Run, status: Status, ranks: list[_Rows], warnings: list[RunWarning]) -> Run:
    stacks = [
        (each.rank, thread, depth, *frame)
        for each in ranks
        for thread, frames in enumerate(each.threads)
        for depth, frame in enumerate(frame for frame in frames if not _OURS.search(frame.file))
    ]
    return replace(
        warned(run, warnings),
        status=status,
        silences=_table(schemas.SILENCES, [(r.rank, *r.silence) for r in ranks if r.silence]),
        exits=_table(schemas.EXITS, [(r.rank, *r.exit) for r in ranks if r.exit]),
        stacks=_table(schemas.STACKS, stacks),
    )


def _table(schema: pa.Schema, rows: list[tuple[Any, ...]]) -> pa.Table:
    values = {}
    for at, field in enumerate(schema):
        null = NULL if pa.types.is_integer(field.type) else None
        values[field.name] = [null if row[at] is None else row[at] for row in rows]
    return columns.table(schema, len(rows), **values)
