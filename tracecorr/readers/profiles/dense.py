"""Writes operators and kernels to Parquet for drill-down, and sums their time by step and name."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical
from tracecorr.arrays.grouping import pick
from tracecorr.infer.names import TRAINING
from tracecorr.model import schemas
from tracecorr.readers.io import stored
from tracecorr.readers.profiles import totals
from tracecorr.readers.profiles.events import Catalogue
from tracecorr.readers.profiles.host import Host
from tracecorr.readers.profiles.launches import Origins
from tracecorr.readers.profiles.spill import Slice
from tracecorr.readers.profiles.vocabulary import KINDS, Kind


class DenseWriter:
    def __init__(self, path: Path, catalogue: Catalogue, host: Host, base: int) -> None:
        self._names, self._host, self._base = catalogue.names, host, base
        self._tracks = columns.encoded(
            [f"{pid}/{str(tid).removeprefix('stream ')}" for pid, tid in catalogue.tracks]
        )
        self._sums = totals.Operators(self._names)
        self._writer = stored.events_writer(path)

    def close(self) -> None:
        self._writer.close()

    def add(self, piece: Slice, origins: Origins) -> None:
        events, host, fresh = piece.events, self._host, piece.fresh
        step = host.steps.spans.holding(origins.launch)
        table = columns.table(
            schemas.EVENTS,
            int(fresh.sum()),
            step=pick(host.steps.numbers, step[fresh]),
            phase=Categorical(
                pick(host.phase, host.phases.holding(origins.launch[fresh]), -1), TRAINING
            ),
            kind=Categorical(events["kind"][fresh].astype(np.int64), KINDS),
            name=Categorical(events["name"][fresh], self._names).only_used(),
            operator=Categorical(origins.operator[fresh], self._names).only_used(),
            track=self._tracks.take(events["track"][fresh]),
            start_ns=events["start"][fresh],
            end_ns=events["end"][fresh],
            launch_ns=np.where(events["kind"] >= Kind.KERNEL, origins.launch, NULL)[fresh],
        )
        self._writer.write_table(columns.shifted(table, schemas.TIME_COLUMNS["events"], self._base))

        # A call's own time is its duration less its children's, whichever slice they fall in.
        rows = np.flatnonzero(
            fresh & (events["kind"] != Kind.ANNOTATION) & (events["kind"] != Kind.PYTHON)
        )
        children = rows[origins.parent[rows] >= 0]
        duration = events["end"] - events["start"]
        both = np.append(rows, origins.parent[children])
        self._sums.add(
            step[both],
            events["name"][both],
            events["kind"][both],
            np.repeat([1, 0], [len(rows), len(children)]),
            np.append(duration[rows], -duration[children]),
        )

    def operators(self) -> pa.Table:
        return self._sums.table(self._host.steps.numbers)
