"""Writes every region visit to Parquet for drill-down, and sums the time by step."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Categorical, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.arrays.intervals import Intervals
from tracecorr.model import schemas
from tracecorr.readers.formats.otf2.definitions import Region
from tracecorr.readers.formats.otf2.timeline import Timeline
from tracecorr.readers.io import stored
from tracecorr.readers.profiles import totals

KINDS = ["operator", "runtime", "annotation", "kernel", "comm_kernel", "memcpy"]
ROW_GROUP = 1 << 16
_DATA_TRANSFER, _ARTIFICIAL, _MEASUREMENT = 30, 31, 6
_BARRIERS = (15, 16, 22, 33)
# CUDA, OpenACC, OpenCL and HIP.
_RUNTIMES = (5, 18, 19, 23)
_COMM_KERNEL = re.compile(r"(?i)\b([nr]ccl|msccl)\w*kernel")


def kinds(line: Timeline) -> Categorical:
    """Time inside MPI is mostly waiting, so like an annotation's it enters no operator's sum."""

    def codes(on_stream: bool) -> Ints:
        own = [KINDS.index(_kind(region, on_stream)) for region in line.regions]
        return np.array(own, np.int64)[line.region]

    found = np.where(line.on_stream, codes(True), codes(False))
    return Categorical(np.where(line.is_mpi, KINDS.index("annotation"), found), KINDS)


def _kind(region: Region, on_stream: bool) -> str:
    if region.role == _ARTIFICIAL or region.paradigm == _MEASUREMENT or region.role in _BARRIERS:
        return "annotation"
    if not on_stream:
        return "runtime" if region.paradigm in _RUNTIMES else "operator"
    if region.role == _DATA_TRANSFER:
        return "memcpy"
    return "comm_kernel" if _COMM_KERNEL.search(region.name) else "kernel"


def write(path: Path, line: Timeline, kind: Categorical, numbers: Ints, steps: Intervals) -> None:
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
                step=pick(numbers, steps.holding(line.start[rows])),
                kind=kind.take(rows),
                name=line.name.take(rows),
                operator=Categorical(caller, line.name.values),
                track=tracks.take(line.track[rows]),
                start_ns=line.start[rows],
                end_ns=line.end[rows],
            )
            writer.write_table(table)


def operators(line: Timeline, kind: Categorical, numbers: Ints, steps: Intervals) -> pa.Table:
    rows, sums = ~kind.among("annotation"), totals.Operators(line.name.values, KINDS)
    time = line.self_ns(np.ones(len(rows), bool))[rows]
    step = steps.holding(line.start[rows])
    sums.add(step, line.name.codes[rows], kind.codes[rows], np.ones(len(time), np.int64), time)
    return sums.table(numbers)


def gpu(line: Timeline, kind: Categorical, numbers: Ints, steps: Intervals) -> pa.Table:
    """Of all the process's streams together: in each step, and then outside the steps."""
    busy = kind.among("kernel", "comm_kernel", "memcpy")
    if not busy.any():
        return totals.gpu(numbers, {})
    states = {
        "compute": kind.among("kernel"),
        "comm": kind.among("comm_kernel"),
        "memcpy": kind.among("memcpy"),
        "either": kind.among("kernel", "comm_kernel"),
        "busy": busy,
    }
    times = {
        name: totals.by_step(Intervals.union(line.start[rows], line.end[rows]), steps)
        for name, rows in states.items()
    }
    whole = Intervals(line.start[busy].min(keepdims=True), line.end[busy].max(keepdims=True))
    # No launch is known, so as in a profiler trace neither cause can claim any idle time.
    return totals.gpu(numbers, times | {"idle": totals.by_step(whole, steps) - times["busy"]})
