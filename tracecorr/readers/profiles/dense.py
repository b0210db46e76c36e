"""Writes operators and kernels to Parquet for drill-down, and sums their time by step and name."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Categorical, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.infer.steps import Steps
from tracecorr.model import schemas
from tracecorr.readers.profiles.reduced import created
from tracecorr.readers.profiles.vocabulary import KINDS, Kind

_TIMES = schemas.TIME_COLUMNS["events"]


class Dense(NamedTuple):
    """Events, as columns. Each is in the step of its `issued` time, and `parent` is a row or -1."""

    kind: Ints
    name: Categorical
    track: Categorical
    start: Ints
    end: Ints
    issued: Ints
    parent: Ints


class DenseWriter:
    """All events share the `names`. Times gain `base`."""

    def __init__(self, path: Path, names: Sequence[str], steps: Steps, base: int = 0) -> None:
        self._names, self._steps, self._base = names, steps, base
        self._keys, self._counts, self._times = np.empty((3, 0), np.int64)
        self._file = created(path)
        self._writer = pq.ParquetWriter(
            self._file,
            schemas.EVENTS,
            compression="zstd",
            use_dictionary=[name for name in schemas.EVENTS.names if name not in _TIMES],
            column_encoding=dict.fromkeys(_TIMES, "DELTA_BINARY_PACKED"),
            # They let a view read only the row groups in its window.
            write_statistics=["start_ns", "end_ns"],
        )

    def close(self) -> None:
        with self._file:
            self._writer.close()

    def add(self, events: Dense, rows: Ints, operator: Ints, **more: object) -> None:
        """Makes one row group of the rows. `operator` and `more` columns are for those alone."""
        step = self._steps.spans.holding(events.issued[rows])
        start, end = events.start[rows], events.end[rows]
        table = columns.table(
            schemas.EVENTS,
            len(rows),
            step=pick(self._steps.numbers, step),
            kind=Categorical(events.kind[rows].astype(np.int64), KINDS),
            name=events.name.take(rows).only_used(),
            operator=Categorical(operator, self._names).only_used(),
            track=events.track.take(rows),
            start_ns=start,
            end_ns=end,
            **more,
        )
        self._writer.write_table(columns.shifted(table, _TIMES, self._base))

        # A call's own time is its duration less its children's, whichever row group they fall in.
        own = _is_summed(events.kind[rows])
        children = np.flatnonzero(events.parent[rows] >= 0)
        children = children[_is_summed(events.kind[events.parent[rows[children]]])]
        parents = events.parent[rows[children]]
        both = np.append(rows[own], parents)
        step = np.append(step[own], self._steps.spans.holding(events.issued[parents]))
        key = ((step + 1) * len(self._names) + events.name.codes[both]) * len(KINDS)
        keys = np.append(self._keys, key + events.kind[both])
        self._keys, which = np.unique(keys, return_inverse=True)
        counts, duration = np.repeat([1, 0], [own.sum(), len(parents)]), end - start
        times = np.concatenate([self._times, duration[own], -duration[children]])
        self._counts = np.bincount(which, np.append(self._counts, counts))
        self._times = np.bincount(which, times)

    def operators(self) -> pa.Table:
        rest, kind = np.divmod(self._keys, len(KINDS))
        step, name = np.divmod(rest, len(self._names))
        return columns.table(
            schemas.OPERATORS,
            len(kind),
            step=pick(self._steps.numbers, step - 1),
            kind=Categorical(kind, KINDS),
            name=Categorical(name, self._names).only_used(),
            count=self._counts,
            self_ns=np.maximum(self._times, 0),
        )


def _is_summed(kind: Ints) -> Bools:
    summed: Bools = (kind != Kind.ANNOTATION) & (kind != Kind.PYTHON)
    return summed
