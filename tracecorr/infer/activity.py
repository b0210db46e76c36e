"""What one rank did, as the few arrays that inference needs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Categorical, Ints
from tracecorr.arrays.grouping import group_ids, order_by
from tracecorr.infer.phases import Spans
from tracecorr.model.run import Run

_NO_ROWS = np.empty(0, np.int64)
NO_PHASES = Spans(Categorical(_NO_ROWS, []), _NO_ROWS, _NO_ROWS, _NO_ROWS)


class Operations(NamedTuple):
    """Communications in order of start. Those of one `kind` have the same op, group and peer."""

    kind: Ints
    size: Ints
    start: Ints
    end: Ints
    is_message: Bools
    is_kernel: Bools

    @classmethod
    def of(cls, table: pa.Table) -> Operations:
        op, name, group = (columns.categorical(table, n) for n in ("op", "name", "group"))
        return cls(
            kind=group_ids(op.codes, name.codes, group.codes, columns.ints(table, "peer")),
            size=columns.ints(table, "bytes"),
            start=columns.ints(table, "start_ns"),
            end=columns.ints(table, "end_ns"),
            is_message=op.among("send", "recv"),
            is_kernel=columns.ints(table, "stream") != NULL,
        )

    def take(self, rows: Ints | Bools) -> Operations:
        return Operations._make(field[rows] for field in self)

    def done(self) -> Ints:
        """When each and all before it had ended. None takes no time, so no step does."""
        return np.maximum.accumulate(np.maximum(self.end, self.start + 1))


class Activity(NamedTuple):
    operations: Operations
    phases: Spans = NO_PHASES


def activities(run: Run) -> Iterator[Activity]:
    """In the order of `run.ranks`."""
    operations, table = Operations.of(run.communications), run.phases
    start, end = (columns.ints(table, name) for name in ("start_ns", "end_ns"))
    phases = Spans(columns.categorical(table, "name"), start, end, np.zeros_like(start))
    rows = rows_by_rank(run, run.communications), rows_by_rank(run, table)
    for issued, own in zip(*rows, strict=True):
        yield Activity(operations.take(issued), phases.take(own))


def rows_by_rank(run: Run, table: pa.Table) -> list[Ints]:
    """For each of `run.ranks`, its rows in order of start."""
    rank, ranks = columns.ints(table, "rank"), columns.ints(run.ranks, "rank")
    order = order_by(rank, columns.ints(table, "start_ns"))
    edges = np.searchsorted(rank[order], np.stack([ranks, ranks + 1], axis=1))
    return [order[first:stop] for first, stop in edges.tolist()]
