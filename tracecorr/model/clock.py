from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Floats, Ints
from tracecorr.model.schemas import TIME_COLUMNS


@dataclass(frozen=True)
class ClockMap:
    """From a rank's clock to the shared one: add `base`, and a shift that is linear between knots.

    Epoch nanoseconds do not fit a float, so the floats hold only differences.
    """

    base: int
    knots: Ints
    shifts: Floats

    @classmethod
    def constant(cls, shift: int) -> ClockMap:
        return cls(shift, np.zeros(1, np.int64), np.zeros(1))

    @classmethod
    def through(cls, raw: Ints, other: Ints) -> ClockMap:
        """From readings of two clocks at the same instants."""
        order = np.argsort(raw, kind="stable")
        ahead = (other - raw)[order]
        return cls(int(ahead[0]), raw[order], (ahead - ahead[0]).astype(float))

    def to_shared(self, raw: Ints) -> Ints:
        return np.where(raw == NULL, NULL, raw + self.base + self._shift(raw, self.knots))

    def to_raw(self, shared: Ints) -> Ints:
        knots = np.maximum.accumulate(self.knots + self.shifts.astype(np.int64))
        return shared - self.base - self._shift(shared - self.base, knots)

    def _shift(self, times: Ints, knots: Ints) -> Ints:
        if len(knots) == 1:
            return np.full(len(times), round(self.shifts[0]))
        origin = knots[len(knots) // 2]
        shift: Floats = np.interp(times - origin, knots - origin, self.shifts)
        return np.rint(shift).astype(np.int64)


def with_shared_times(table: pa.Table, name: str, to_shared: Callable[[Ints], Ints]) -> pa.Table:
    """Moves each time column to the shared clock, and keeps the original as `raw_*`."""
    times = {column: to_shared(columns.ints(table, column)) for column in TIME_COLUMNS[name]}
    if "end_ns" in times:  # a span across a step of the clock may come out reversed
        end = times["end_ns"]
        times["end_ns"] = np.where(end == NULL, NULL, np.maximum(times["start_ns"], end))
    for column in times:
        table = table.append_column(f"raw_{column}", table[column])
    return columns.replace(table, **times)
