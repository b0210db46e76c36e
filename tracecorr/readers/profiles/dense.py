"""Writes operators and kernels to Parquet for drill-down, and sums their time by step and name."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tracecorr.model import columns, schemas
from tracecorr.model.arrays import pick
from tracecorr.model.columns import NULL, Ints, Names
from tracecorr.readers.profiles.events import Catalogue
from tracecorr.readers.profiles.host import PHASES, Host
from tracecorr.readers.profiles.launches import Links
from tracecorr.readers.profiles.spill import Slice
from tracecorr.readers.profiles.vocabulary import Kind

KINDS = [kind.name.lower() for kind in Kind if kind is not Kind.IGNORED]
_TIMES = schemas.TIME_COLUMNS["events"]


class DenseWriter:
    def __init__(self, path: Path, catalogue: Catalogue, host: Host, base: int) -> None:
        self._names, self._host, self._base = catalogue.names, host, base
        self._tracks = columns.encoded(
            [f"{pid}/{str(tid).removeprefix('stream ')}" for pid, tid in catalogue.tracks]
        )
        self._keys, self._counts, self._times = np.empty((3, 0), np.int64)
        self._writer = pq.ParquetWriter(
            path,
            schemas.EVENTS,
            compression="zstd",
            use_dictionary=[name for name in schemas.EVENTS.names if name not in _TIMES],
            column_encoding=dict.fromkeys(_TIMES, "DELTA_BINARY_PACKED"),
            write_statistics=["start_ns", "end_ns"],
        )

    def close(self) -> None:
        self._writer.close()

    def add(self, piece: Slice, links: Links) -> None:
        events, host, fresh = piece.events, self._host, piece.fresh
        step = host.steps.holding(links.launch)
        table = columns.table(
            schemas.EVENTS,
            int(fresh.sum()),
            step=pick(host.step, step[fresh]),
            phase=Names(pick(host.phase, host.phases.holding(links.launch[fresh]), -1), PHASES),
            kind=Names(events["kind"][fresh].astype(np.int64), KINDS),
            name=self._used(events["name"][fresh]),
            operator=self._used(links.operator[fresh]),
            track=self._tracks.take(events["track"][fresh]),
            start_ns=events["start"][fresh],
            end_ns=events["end"][fresh],
            launch_ns=np.where(events["kind"] >= Kind.KERNEL, links.launch, NULL)[fresh],
        )
        self._writer.write_table(columns.shifted(table, _TIMES, self._base))

        # A call's own time is its duration less its children's, whichever slice they fall in.
        key = ((step + 1) * len(self._names) + events["name"]) * len(KINDS) + events["kind"]
        rows = np.flatnonzero(
            fresh & (events["kind"] != Kind.ANNOTATION) & (events["kind"] != Kind.PYTHON)
        )
        children = rows[links.parent[rows] >= 0]
        duration = events["end"] - events["start"]
        keys = np.concatenate([self._keys, key[rows], key[links.parent[children]]])
        self._keys, which = np.unique(keys, return_inverse=True)
        counts = np.concatenate([self._counts, np.ones(len(rows)), np.zeros(len(children))])
        times = np.concatenate([self._times, duration[rows], -duration[children]])
        self._counts, self._times = np.bincount(which, counts), np.bincount(which, times)

    def totals(self) -> pa.Table:
        rest, kind = np.divmod(self._keys, len(KINDS))
        step, name = np.divmod(rest, len(self._names))
        return columns.table(
            schemas.OPERATORS,
            len(kind),
            step=pick(self._host.step, step - 1),
            kind=Names(kind, KINDS),
            name=self._used(name),
            count=self._counts,
            self_ns=np.maximum(self._times, 0),
        )

    def _used(self, codes: Ints) -> Names:
        used = np.flatnonzero(np.bincount(codes + 1)[1:])
        compact = np.full(len(self._names) + 1, -1)
        compact[used] = np.arange(len(used))
        return Names(compact[codes], [self._names[at] for at in used.tolist()])
