"""Infers the steps of an MPI program that marks none, from the repeating pattern of its calls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import group_ids
from tracecorr.arrays.intervals import Intervals
from tracecorr.infer.periods import LEAST_STEPS, all_ended, step_bounds
from tracecorr.model import schemas

Tables = dict[str, pa.Table]


def with_steps(ranks: Sequence[Tables]) -> list[Tables] | None:
    """None unless all ranks agree on how many there are."""
    for fields in (("peer", "bytes"), ("peer",)):
        found = [_bounds(tables["communications"], fields) for tables in ranks]
        counts = [len(bounds) - 1 for bounds in found]
        if min(counts) >= max(LEAST_STEPS, max(counts) - 1):
            return [_stepped(tables, bounds) for tables, bounds in zip(ranks, found, strict=True)]
    return None


def _bounds(table: pa.Table, fields: Sequence[str]) -> Ints:
    table = columns.take(table, columns.ints(table, "stream") == NULL)
    keys = (columns.ints(table, name) for name in fields)
    symbols = group_ids(columns.categorical(table, "op").codes, *keys)
    start, end = columns.ints(table, "start_ns"), columns.ints(table, "end_ns")
    return step_bounds(symbols, start, all_ended(start, end))


def _stepped(tables: Tables, bounds: Ints) -> Tables:
    steps = Intervals(bounds[:-1], bounds[1:])
    found = dict(tables)
    for name in ("communications", "phases"):
        step = steps.holding(columns.ints(tables[name], "start_ns"))
        found[name] = columns.replace(tables[name], step=np.where(step < 0, NULL, step))
    size = len(steps.start)
    found["steps"] = columns.table(
        schemas.STEPS, size, step=np.arange(size), start_ns=steps.start, end_ns=steps.end
    )
    return found
