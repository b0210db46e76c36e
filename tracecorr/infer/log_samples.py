"""Gathers logged GPUs and their samples into a run's tables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.model import schemas
from tracecorr.model.gpu_log import SECOND, Gpu, GpuLog, Known
from tracecorr.model.run import Run, warned
from tracecorr.model.warnings import warn_each

POWER, ENERGY = "gpu_power_w", "gpu_energy_j"
# The logger was not running in a gap of this many usual intervals, and at least this long.
BREAK_INTERVALS, BREAK_NS = 10, 10 * SECOND
# Fewer are snapshots, which say nothing of the time between them.
LEAST_FOR_ENERGY = 3


def breaks(time: Ints) -> Ints:
    """The rows, of times in order, after which the logger stopped for a while."""
    gaps = np.diff(time)
    usual = np.quantile(gaps[gaps > 0], 0.5, method="lower") if gaps.any() else 0
    return np.flatnonzero(gaps > max(BREAK_INTERVALS * usual, BREAK_NS))


class Samples:
    """Where the run or an earlier log has the same counter at the same time, that one stands."""

    def __init__(self, run: Run) -> None:
        rank, name = columns.ints(run.counters, "rank"), columns.categorical(run.counters, "name")
        size = max(len(name.values), 1)
        pairs = np.unique(rank * size + name.codes).tolist()
        self._held = {(pair // size, name.values[pair % size]) for pair in pairs}
        self._series: dict[tuple[int, str], tuple[Ints, Floats]] = {}
        self._gpus: dict[int, tuple[GpuLog, Gpu]] = {}
        self._twice: list[str] = []

    def add(self, rank: int, log: GpuLog, gpu: Gpu) -> None:
        self._gpus[rank] = log, gpu
        for name, value in gpu.counters.items():
            if (rank, name) in self._held:
                self._twice.append(name)
                continue
            time, value = gpu.time[np.isfinite(value)], value[np.isfinite(value)]
            if first := self._series.get((rank, name)):
                new = (time < first[0][0]) | (time > first[0][-1])
                self._twice += [] if new.all() else [name]
                time, value = np.append(first[0], time[new]), np.append(first[1], value[new])
            if len(time):
                order = np.argsort(time, kind="stable")
                self._series[rank, name] = time[order], value[order]

    def onto(self, run: Run) -> Run:
        ranks = sorted(self._gpus)
        logs, gpus = [self._gpus[r][0] for r in ranks], [self._gpus[r][1] for r in ranks]
        logged = columns.table(
            schemas.LOGGED_GPUS,
            len(ranks),
            rank=ranks,
            index=[gpu.number for gpu in gpus],
            uuid=[gpu.uuid for gpu in gpus],
            host=[log.host for log in logs],
            source=[str(log.path) for log in logs],
        )
        counters = columns.stacked([run.counters, *self._tables()])
        run = replace(run, counters=counters, logged_gpus=logged)
        return warned(run, warn_each("counters_twice", self._twice))

    def _tables(self) -> Iterator[pa.Table]:
        for (rank, name), (time, value) in sorted(self._series.items()):
            stops = breaks(time)
            yield _table(rank, name, time, value, stops)
            timed = self._gpus[rank][0].known > Known.ORDER and len(time) >= LEAST_FOR_ENERGY
            if name == POWER and timed and (rank, ENERGY) not in self._held:
                joules = np.diff(time) / SECOND * (value[1:] + value[:-1]) / 2
                joules[stops] = 0
                yield _table(rank, ENERGY, time, np.append(0, np.cumsum(joules)), stops)


def _table(rank: int, name: str, time: Ints, value: Floats, stops: Ints) -> pa.Table:
    """A null after each stop keeps anyone from drawing a line across it."""
    time, value = np.insert(time, stops + 1, time[stops] + 1), np.insert(value, stops + 1, np.nan)
    return columns.table(
        schemas.COUNTERS,
        len(time),
        rank=rank,
        name=columns.Categorical(np.zeros(len(time), np.int64), [name]),
        time_ns=time,
        value=value,
        logged=False,
    )
