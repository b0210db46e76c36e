from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracecorr.arrays.columns import NULL, Floats, Ints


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
