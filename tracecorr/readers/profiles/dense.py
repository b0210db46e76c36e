"""Writes operators and kernels to Parquet for drill-down, and sums their time by step and name."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical
from tracecorr.arrays.grouping import pick
from tracecorr.model import schemas
from tracecorr.readers.io import stored
from tracecorr.readers.profiles import totals
from tracecorr.readers.profiles.events import Catalogue
from tracecorr.readers.profiles.host import PHASES, Host
from tracecorr.readers.profiles.launches import Links
from tracecorr.readers.profiles.spill import Slice
from tracecorr.readers.profiles.vocabulary import Kind

KINDS = [kind.name.lower() for kind in Kind if kind is not Kind.IGNORED]


class DenseWriter:
    def __init__(self, path: Path, catalogue: Catalogue, host: Host, base: int) -> None:
        self._names, self._host, self._base = catalogue.names, host, base
        self._tracks = columns.encoded(
            [f"{pid}/{str(tid).removeprefix('stream ')}" for pid, tid in catalogue.tracks]
        )
        self._sums = totals.Operators(self._names, KINDS)
        self._writer = stored.events_writer(path)

    def close(self) -> None:
        self._writer.close()

    def add(self, piece: Slice, links: Links) -> None:
        events, host, fresh = piece.events, self._host, piece.fresh
        step = host.steps.holding(links.launch)
        table = columns.table(
            schemas.EVENTS,
            int(fresh.sum()),
            step=pick(host.step, step[fresh]),
            phase=Categorical(
                pick(host.phase, host.phases.holding(links.launch[fresh]), -1), PHASES
            ),
            kind=Categorical(events["kind"][fresh].astype(np.int64), KINDS),
            name=totals.only_used(Categorical(events["name"][fresh], self._names)),
            operator=totals.only_used(Categorical(links.operator[fresh], self._names)),
            track=self._tracks.take(events["track"][fresh]),
            start_ns=events["start"][fresh],
            end_ns=events["end"][fresh],
            launch_ns=np.where(events["kind"] >= Kind.KERNEL, links.launch, NULL)[fresh],
        )
        self._writer.write_table(columns.shifted(table, schemas.TIME_COLUMNS["events"], self._base))

        # A call's own time is its duration less its children's, whichever slice they fall in.
        rows = np.flatnonzero(
            fresh & (events["kind"] != Kind.ANNOTATION) & (events["kind"] != Kind.PYTHON)
        )
        children = rows[links.parent[rows] >= 0]
        duration = events["end"] - events["start"]
        both = np.append(rows, links.parent[children])
        self._sums.add(
            step[both],
            events["name"][both],
            events["kind"][both],
            np.repeat([1, 0], [len(rows), len(children)]),
            np.append(duration[rows], -duration[children]),
        )

    def operators(self) -> pa.Table:
        return self._sums.table(self._host.step)
