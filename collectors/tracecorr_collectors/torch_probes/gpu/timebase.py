"""Turns a GPU's clock into the host's. The two drift apart by up to 100 ppm."""

from __future__ import annotations

import collections

# How fast the error is taken to grow, before the rate is known and after.
RAW_DRIFT, RESIDUAL_DRIFT = 100e-6, 20e-6
MOST_DRIFT = 250e-6
LOOSE_NS = 250_000
UNKNOWN_NS = 10_000_000
# The rate comes from the oldest and the newest of so many readings, which are this far apart.
READINGS, READING_GAP_NS = 120, 250_000_000


class Timebase:
    """A reading is an event that was watched: it was seen pending, and just afterwards complete."""

    def __init__(self, host: int) -> None:
        """The GPU's clock read 0 at `host` or later."""
        self._device, self._host, self._error = 0, host, UNKNOWN_NS
        self._rate, self._drift = 1.0, RAW_DRIFT
        self._readings: collections.deque[tuple[int, int, int]]
        self._readings = collections.deque(maxlen=READINGS)
        self._doubted = False

    def convert(self, device: int, recorded: int, seen: int) -> int:
        """The host's time of an event, which cannot lie outside these two."""
        time = self._estimate(device)
        if not recorded <= time <= seen:
            self._set(device, min(max(time, recorded), seen), self.error(device))
        return self._estimate(device)

    def read(self, device: int, pending: int, complete: int) -> None:
        error, half = self.error(device), (complete - pending) // 2
        # News of an event can come late, so a jump forward must show twice.
        jumps = pending > self._estimate(device) + error
        self._doubted = jumps and not self._doubted
        if self._doubted or half > LOOSE_NS or (half >= error and not jumps):
            return
        if jumps:
            self._readings.clear()
        self._set(device, pending + half, half)
        self._learn_rate(device, pending + half, half)

    def error(self, device: int) -> int:
        """How far off a time may be."""
        return self._error + int(abs(device - self._device) * self._drift)

    def _estimate(self, device: int) -> int:
        return self._host + int((device - self._device) * self._rate)

    def _set(self, device: int, host: int, error: int) -> None:
        self._device, self._host, self._error = device, host, error

    def _learn_rate(self, device: int, host: int, error: int) -> None:
        readings = self._readings
        if not readings or device - readings[-1][0] >= READING_GAP_NS:
            readings.append((device, host, error))
        for first_device, first_host, first_error in readings:
            if (device - first_device) * RESIDUAL_DRIFT <= error + first_error:
                continue
            rate = (host - first_host) / (device - first_device)
            if abs(rate - 1) <= MOST_DRIFT:  # or one of the two readings is wrong
                self._rate, self._drift = rate, RESIDUAL_DRIFT
                return
