"""Where each rank was when the job stopped."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Ints
from tracecorr.arrays.grouping import group_max
from tracecorr.model.frames import Stack, Stacks, is_queueing, own_frame
from tracecorr.model.histories import NEVER, Frame
from tracecorr.model.run import Run

LAST_SAMPLES = 100


class Place(NamedTuple):
    """`frame` is the innermost one of the user's own code, and `innermost` that of any code."""

    step: int | None = None
    phase: str | None = None
    frame: Frame | None = None
    innermost: Frame | None = None
    # Whether its steps were recorded up to then.
    counted: bool = True
    # Where the worker is stuck that it waits for.
    worker: Frame | None = None


def by_rank(table: pa.Table) -> dict[int, dict[str, Any]]:
    return {row["rank"]: row for row in table.to_pylist()}


def moments(run: Run, table: pa.Table) -> Ints:
    """For each row, the time at which to look at its rank: amid its silence, or else at its end.

    What a rank does once it is killed, such as a last barrier, says nothing about the hang.
    """
    rank, start, end = (columns.ints(run.silences, name) for name in ("rank", "start_ns", "end_ns"))
    moment, known = np.full(run.world_size, NEVER), (start != NULL) & (end != NULL)
    moment[rank[known]] = (start + (end - start + 1) // 2)[known]
    return moment[columns.ints(table, "rank")]


def latest(run: Run, table: pa.Table, name: str, rows: Bools) -> Ints:
    """By rank number, the highest value of a column in these rows; or NULL."""
    rank, values = (columns.ints(table, each)[rows] for each in ("rank", name))
    return group_max(rank, values, run.world_size)


def places(run: Run) -> dict[int, Place]:
    done = columns.ints(run.steps, "end_ns") <= moments(run, run.steps)
    last = latest(run, run.steps, "step", done).tolist()

    moment = moments(run, run.phases)
    inside = ~columns.bools(run.phases, "finished") | (columns.ints(run.phases, "end_ns") > moment)
    inside &= columns.ints(run.phases, "start_ns") <= moment
    # They are in order of their start, so the innermost comes last.
    phases = by_rank(columns.take(run.phases, inside))

    frames: dict[int, list[Frame]] = {}
    for row in columns.take(run.stacks, columns.ints(run.stacks, "thread") == 0).to_pylist():
        frames.setdefault(row["rank"], []).append(Frame(row["file"], row["line"], row["function"]))
    # A silence with no end was not watched: it comes from a dump.
    dumped = set(columns.ints(run.silences, "rank")[columns.ints(run.silences, "end_ns") == NULL])
    found = {}
    for rank in run.ranks["rank"].to_pylist():
        stack = frames.get(rank, [])
        phase = phases.get(rank, {}).get("name")
        waits = phase == "data" and is_queueing(tuple(stack[:1]))
        found[rank] = Place(
            None if last[rank] == NULL or rank in dumped else last[rank] + 1,
            phase,
            own_frame(tuple(reversed(stack))),
            next(iter(stack), None),
            rank not in dumped,
            _stuck_worker(run, rank) if waits else None,
        )
    return found


def sampled_in(run: Run, rank: int, silence: tuple[int, int], workers: bool = False) -> list[Stack]:
    """The stacks of the second half of a rank's silence, by when whatever moved has settled."""
    own, time, worker, stack = columns.ints_of(
        run.stack_samples, "rank", "time_ns", "worker", "stack"
    )
    late = (time >= sum(silence) // 2) & (time <= silence[1])
    rows = np.flatnonzero(late & (own == rank) & ((worker > 0) == workers))[-LAST_SAMPLES:]
    stacks = Stacks(run.stack_frames)
    return [stacks[each] for each in stack[rows].tolist()]


def _stuck_worker(run: Run, rank: int) -> Frame | None:
    """Workers that have filled their queues leave no samples, so those that do are stuck."""
    silence = by_rank(run.silences).get(rank, {})
    start, end = silence.get("start_ns"), silence.get("end_ns")
    if start is None or end is None:
        return None
    stacks = [each for each in sampled_in(run, rank, (start, end), workers=True) if each]
    # A thread of the rank's own may be waiting for anything.
    stacks = [each for each in stacks if each[0].function == "_worker_loop"]
    return Counter(map(own_frame, stacks)).most_common(1)[0][0] if stacks else None
