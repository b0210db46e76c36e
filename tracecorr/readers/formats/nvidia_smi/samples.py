"""Gathers each rank's samples into the counters table."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.model import schemas
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.nvidia_smi.fields import POWER
from tracecorr.readers.formats.nvidia_smi.stamps import SECOND

ENERGY = "gpu_energy_j"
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
    def __init__(self) -> None:
        self._series: dict[tuple[int, str], tuple[Ints, Floats]] = {}
        self._untimed: set[int] = set()
        self.warnings: list[RunWarning] = []

    def add(self, rank: int, name: str, time: Ints, value: Floats, timed: bool = True) -> None:
        """Where two logs have one counter at one time, the first stands."""
        rows = np.isfinite(value)
        if held := self._series.get((rank, name)):
            twice = rows & (time >= held[0][0]) & (time <= held[0][-1])
            self.warnings += warn("counters_twice", name, int(twice.any()))
            rows &= ~twice
            time, value = np.append(held[0], time[rows]), np.append(held[1], value[rows])
        else:
            time, value = time[rows], value[rows]
        if len(time):
            order = np.argsort(time, kind="stable")
            self._series[rank, name] = time[order], value[order]
        if not timed:
            self._untimed.add(rank)

    def tables(self, metered: set[int]) -> Iterator[pa.Table]:
        """`metered` are the ranks whose energy is known already."""
        for (rank, name), (time, value) in sorted(self._series.items()):
            stops = breaks(time)
            yield _table(rank, name, time, value, stops)
            if (
                name == POWER
                and len(time) >= LEAST_FOR_ENERGY
                and rank not in self._untimed | metered
            ):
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
