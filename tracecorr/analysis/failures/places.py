"""Where each rank was when the job stopped."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Ints
from tracecorr.arrays.grouping import group_max
from tracecorr.model.histories import NEVER, Frame
from tracecorr.model.run import Run

_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python\d|^<frozen|/tracecorr/training/")


class Place(NamedTuple):
    """`frame` is the innermost one of the user's own code, and `innermost` that of any code."""

    step: int | None = None
    phase: str | None = None
    frame: Frame | None = None
    innermost: Frame | None = None
    # Whether its steps were recorded up to then.
    counted: bool = True


def is_own(file: str) -> bool:
    return not _LIBRARY.search(file)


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
        own = (frame for frame in stack if is_own(frame.file))
        innermost = next(iter(stack), None)
        found[rank] = Place(
            None if last[rank] == NULL or rank in dumped else last[rank] + 1,
            phases.get(rank, {}).get("name"),
            next(own, innermost),
            innermost,
            rank not in dumped,
        )
    return found
