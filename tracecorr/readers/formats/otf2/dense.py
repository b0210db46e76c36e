"""Writes every region visit to Parquet for drill-down, and sums the time by step."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Categorical, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.arrays.intervals import Intervals
from tracecorr.infer.steps import Steps
from tracecorr.model import schemas
from tracecorr.readers.formats.otf2.definitions import Region
from tracecorr.readers.formats.otf2.timeline import Timeline
from tracecorr.readers.io import stored
from tracecorr.readers.profiles import totals
from tracecorr.readers.profiles.vocabulary import KINDS, Kind, is_comm_kernel

ROW_GROUP = 1 << 16
_DATA_TRANSFER, _ARTIFICIAL, _MEASUREMENT = 30, 31, 6
_BARRIERS = (15, 16, 22, 33)
# CUDA, OpenACC, OpenCL and HIP.
_RUNTIMES = (5, 18, 19, 23)


def kinds(line: Timeline) -> Ints:
    """Time inside MPI is mostly waiting, so like an annotation's it enters no operator's sum."""

    def codes(on_stream: bool) -> Ints:
        return np.array([_kind(each, on_stream) for each in line.regions], np.int64)[line.region]

    found = np.where(line.on_stream, codes(True), codes(False))
    return np.where(line.is_mpi, Kind.ANNOTATION, found)


def _kind(region: Region, on_stream: bool) -> Kind:
    if region.role == _ARTIFICIAL or region.paradigm == _MEASUREMENT or region.role in _BARRIERS:
        return Kind.ANNOTATION
    if not on_stream:
        return Kind.RUNTIME if region.paradigm in _RUNTIMES else Kind.OPERATOR
    if region.role == _DATA_TRANSFER:
        return Kind.MEMCPY
    return Kind.COMM_KERNEL if is_comm_kernel(region.name) else Kind.KERNEL


def write(path: Path, line: Timeline, kind: Ints, steps: Steps) -> None:
    uses = Counter(each.name for each in line.locations)
    tracks = columns.encoded(
        [e.name if uses[e.name] == 1 else f"{e.name} #{e.ref}".strip() for e in line.locations]
    )
    order = np.argsort(line.start, kind="stable")
    with stored.events_writer(path) as writer:
        for rows in (order[at : at + ROW_GROUP] for at in range(0, len(order), ROW_GROUP)):
            caller = pick(line.name.codes, line.parent[rows], -1)
            table = columns.table(
                schemas.EVENTS,
                len(rows),
                step=steps.at(line.start[rows]),
                kind=Categorical(kind[rows], KINDS),
                name=line.name.take(rows),
                operator=Categorical(caller, line.name.values),
                track=tracks.take(line.track[rows]),
                start_ns=line.start[rows],
                end_ns=line.end[rows],
            )
            writer.write_table(table)


def operators(line: Timeline, kind: Ints, steps: Steps) -> pa.Table:
    rows, sums = kind != Kind.ANNOTATION, totals.Operators(line.name.values)
    time = line.self_ns(np.ones(len(rows), bool))[rows]
    step = steps.spans.holding(line.start[rows])
    sums.add(step, line.name.codes[rows], kind[rows], np.ones(len(time), np.int64), time)
    return sums.table(steps.numbers)


def gpu(line: Timeline, kind: Ints, steps: Steps) -> pa.Table:
    """Of all the process's streams together: in each step, and then outside the steps."""
    rows = kind >= Kind.KERNEL
    if not rows.any():
        return totals.gpu(steps.numbers, {})
    start, end = line.start[rows], line.end[rows]
    states = totals.states(kind[rows], start, end)
    states["whole"] = Intervals(start.min(keepdims=True), end.max(keepdims=True))
    times = {name: totals.by_step(own, steps.spans) for name, own in states.items()}
    # No launch is known, so as in a profiler trace neither cause can claim any idle time.
    return totals.gpu(steps.numbers, times | {"idle": times["whole"] - times["busy"]})
