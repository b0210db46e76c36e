"""What a tool logged of one host's GPUs, before it is tied to any job's ranks or clock."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tracecorr.arrays.columns import Floats, Ints

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR


class Known(enum.IntEnum):
    """How much of a sample's time the log gives."""

    ORDER = 0
    INTERVALS = 1
    TIME_OF_DAY = 2
    LOCAL = 3
    UTC = 4


class Gpu(NamedTuple):
    """`number` is the driver's index, or the place in the log if that has none."""

    number: int
    uuid: str | None
    time: Ints
    counters: dict[str, Floats]


@dataclass(frozen=True, eq=False)
class GpuLog:
    path: Path
    host: str | None
    gpus: list[Gpu]
    known: Known

    @property
    def span(self) -> tuple[int, int]:
        first = min(gpu.time.min() for gpu in self.gpus)
        return int(first), int(max(gpu.time.max() for gpu in self.gpus))


class Unplaced(Exception):
    """Why a log cannot be tied to the job, and what would settle it."""
