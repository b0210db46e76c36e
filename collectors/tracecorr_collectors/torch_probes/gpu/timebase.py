"""Turns a GPU's clock into the host's. The two drift apart by up to 100 ppm."""

from __future__ import annotations

import collections

# How fast the error is taken to grow, before the rate is known and after.
RAW_DRIFT, RESIDUAL_DRIFT = 100e-6, 20e-6
TIGHT_NS = 25_000
UNKNOWN_NS = 10_000_000
# The rate comes from the first and the last of so many tight readings, at least this far apart.
READINGS, READING_GAP_NS, LEAST_BASELINE_NS = 120, 250_000_000, 2_000_000_000


class Timebase:
    """Each event was reached after it was last seen pending, and before it was seen complete.

    A narrow such bracket sets the offset, and a wide one corrects it only if it lies outside.
    """

    def __init__(self, host: int) -> None:
        """The GPU's clock read 0 at `host` or later."""
        self._device, self._host, self._error = 0, host, UNKNOWN_NS
        self._rate, self._drift = 1.0, RAW_DRIFT
        self._readings: collections.deque[tuple[int, int]] = collections.deque(maxlen=READINGS)

    def convert(self, device: int, earliest: int, latest: int) -> tuple[int, int]:
        """The host's time of an event, and how far off that may be."""
        error, half = self.error(device), (latest - earliest) // 2
        time = self._host + int((device - self._device) * self._rate)
        if half < error:
            time, error = earliest + half, half
            if half <= TIGHT_NS:
                self._learn_rate(device, time)
        elif earliest <= time <= latest:
            return time, error
        self._device, self._host, self._error = device, min(max(time, earliest), latest), error
        return self._host, error

    def error(self, device: int) -> int:
        return self._error + int(abs(device - self._device) * self._drift)

    def _learn_rate(self, device: int, host: int) -> None:
        readings = self._readings
        if not readings or device - readings[-1][0] >= READING_GAP_NS:
            readings.append((device, host))
        if device - readings[0][0] >= LEAST_BASELINE_NS:
            self._rate = (host - readings[0][1]) / (device - readings[0][0])
            self._drift = RESIDUAL_DRIFT
