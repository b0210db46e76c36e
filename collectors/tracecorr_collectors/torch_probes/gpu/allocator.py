"""Reads the statistics of torch's CUDA allocator. They are the job's, so none is ever reset."""

from __future__ import annotations

from typing import Any

import torch

from ... import records
from ...loop import Loop

# A reading builds dozens of dictionaries, so short steps are not all read.
PERIOD_NS = 500_000_000
FIRST_STEPS = 4
# For a while after a retry they are counted more often, to tell which steps have them.
RETRY_PERIOD_NS, RETRY_WATCH_NS = 50_000_000, 60_000_000_000
# A pluggable allocator keeps no statistics.
BACKENDS = ("native", "cudaMallocAsync")
_TOTALS = {"num_alloc_retries": "cuda_alloc_retries", "num_ooms": "cuda_ooms"}

_c: Any = torch._C


class Allocator:
    """Call it only outside a graph's capture, when the levels are not those of a step."""

    def __init__(self, loop: Loop, device: int) -> None:
        self._loop, self._device = loop, device
        self._capacity = torch.cuda.get_device_properties(device).total_memory
        self._next_levels = self._next_retries = self._next_forward = self._watch_until = 0
        self._last, self._totals = dict.fromkeys(_TOTALS, 0), dict.fromkeys(_TOTALS.values(), 0)

    @classmethod
    def of(cls, loop: Loop, device: int) -> Allocator | None:
        return cls(loop, device) if _c._cuda_getAllocatorBackend() in BACKENDS else None

    def forward_ended(self, now: int, time: int) -> None:
        """All activations are held here. The step's own peak is unknown without a reset."""
        if now >= self._next_forward:
            self._next_forward = self._after(now)
            allocated = _c._cuda_memoryStats(self._device)["allocated_bytes"]["all"]
            self._write(time, {"cuda_after_forward_bytes": allocated["current"]})

    def step_ended(self, now: int, time: int) -> None:
        if now < self._next_levels and not self._next_retries <= now < self._watch_until:
            return
        stats = _c._cuda_memoryStats(self._device)
        self._count(now, stats)
        if now < self._next_levels:
            self._write(time, {"cuda_alloc_retries": self._totals["cuda_alloc_retries"]})
            return
        self._next_levels, allocated = self._after(now), stats["allocated_bytes"]["all"]
        self._loop.past.held(allocated["current"])
        levels = {
            "cuda_allocated_bytes": allocated["current"],
            "cuda_peak_bytes": allocated["peak"],
            "cuda_reserved_bytes": stats["reserved_bytes"]["all"]["current"],
            "cuda_capacity_bytes": self._capacity,
        }
        self._write(time, {**levels, **self._totals})

    def _after(self, now: int) -> int:
        return now + PERIOD_NS if self._loop.past.steps >= FIRST_STEPS else now

    def _count(self, now: int, stats: dict[str, Any]) -> None:
        self._next_retries = now + RETRY_PERIOD_NS
        for key, name in _TOTALS.items():
            count, last = stats[key], self._last[key]
            new = count - last if count >= last else count  # or else the job has reset it
            self._last[key] = count
            self._totals[name] += new
            if new:
                self._watch_until = now + RETRY_WATCH_NS

    def _write(self, time: int, values: dict[str, int]) -> None:
        recorder, pack = self._loop.recorder, records.METRIC_RECORD.pack
        samples = [
            pack(time, value, 0, 0, recorder.name(name), records.OF_PROCESS, records.SAMPLE)
            for name, value in values.items()
        ]
        recorder.write(b"".join(samples))
