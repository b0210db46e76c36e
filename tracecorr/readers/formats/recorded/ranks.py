"""The tables of some ranks, from their logs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Ints
from tracecorr.infer.steps import Steps
from tracecorr.model import schemas
from tracecorr.model.warnings import RunWarning
from tracecorr.readers.formats.recorded import allocator, communications, device, loop, stacks
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.formats.recorded.timelines import MOST_LOGS, Timelines
from tracecorr_collectors import records

BATCH_RANKS, BATCH_BYTES = MOST_LOGS, 4 << 20


def batches(logs: Sequence[Log], alone: Collection[Log]) -> Iterator[list[Log]]:
    """Neighbours that hold little are read together."""
    batch: list[Log] = []
    size = 0
    for log in logs:
        full = len(batch) == BATCH_RANKS or size + log.size > BATCH_BYTES
        if batch and (full or log in alone or batch[0] in alone):
            yield batch
            batch, size = [], 0
        batch.append(log)
        size += log.size
    yield batch


def read(
    logs: Sequence[Log],
    inferred: Sequence[Steps],
    groups: Sequence[communications.GroupNames],
    samples: Sequence[Sequence[stacks.Samples]],
) -> tuple[dict[str, pa.Table], Ints, list[RunWarning]]:
    """Their tables, the log's id for each of their communications, and the warnings."""
    warnings: list[RunWarning] = []
    lines = Timelines(logs)
    gpu = device.DeviceTime(lines)
    training = loop.Training(lines, gpu, inferred, warnings)
    anchors = gpu.records[records.CLOCK]
    tables = {
        "ranks": columns.table(
            schemas.RANKS,
            len(logs),
            rank=[log.rank for log in logs],
            host=[log.process["host"] for log in logs],
            clock=[log.process["clock"] for log in logs],
            source=[str(log.path) for log in logs],
            gpu=[log.gpu for log in logs],
            gpu_uncertainty_ns=gpu.uncertainty_ns,
        ),
        **training.tables(),
        "communications": communications.read(lines, gpu, training, groups, warnings),
        "clock_samples": columns.table(
            schemas.CLOCK_SAMPLES,
            len(anchors),
            rank=lines.rank(lines.owner(anchors)),
            time_ns=lines.time(anchors["time"]),
            wall_ns=anchors["a"].astype(np.int64),
        ),
    }
    untimed = columns.bools(tables["steps"], "untimed")
    tables["stack_samples"] = stacks.placed(samples, lines, gpu, training, untimed)
    if len(sampled := allocator.counters(lines, gpu.records)):
        tables["counters"] = columns.stacked([tables["counters"], sampled])
    if len(logs) > 1:  # a rank on its own may have profiler windows to join
        tables = {name: columns.without_null_data(table) for name, table in tables.items()}
    return tables, gpu.records[records.ISSUE]["ref"].astype(np.int64), warnings
