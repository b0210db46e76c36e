"""A rank's memory and batches since its start, in a fixed size, for when it runs out of memory.

They go into the note of that exception, so that the end of a log explains it without the rest.
"""

from __future__ import annotations

import collections
import math
from typing import Any, Tuple

MOST_LEVELS, LAST_LEVELS = 128, 16
Shape = Tuple[int, ...]


class Sizes:
    """Each step's largest batch. A loader may fetch one ahead, so the last step's is kept apart."""

    def __init__(self) -> None:
        self.seen = 0
        self._current: tuple[int, Shape] = 0, ()
        self._last: tuple[int, Shape] = 0, ()
        self._largest: tuple[int, Shape] = 0, ()
        self._sum = self._count = 0

    def saw(self, shape: Shape) -> None:
        self.seen += 1
        if (size := math.prod(shape)) > self._current[0]:
            self._current = size, shape

    def step_ended(self) -> None:
        if self._last[0]:
            self._largest = max(self._largest, self._last)
            self._sum, self._count = self._sum + self._last[0], self._count + 1
        self._last, self._current = self._current, (0, ())

    def noted(self) -> dict[str, Any]:
        shapes = {"current": self._current, "last": self._last, "largest": self._largest}
        mean = self._sum // max(self._count, 1)
        return {"mean": mean, **{name: shape for name, (_, shape) in shapes.items()}}


class Past:
    def __init__(self) -> None:
        self.steps = 0
        self.shapes, self.lengths = Sizes(), Sizes()
        # The step and the bytes of the lowest reading in every `_width` readings.
        self._levels: list[tuple[int, int]] = []
        self._readings, self._width = 0, 1
        self._latest: collections.deque[tuple[int, int]] = collections.deque(maxlen=LAST_LEVELS)

    def step_ended(self, steps: int) -> None:
        """So many have now ended."""
        if steps != self.steps:
            self.steps = steps
            self.shapes.step_ended()
            self.lengths.step_ended()

    def held(self, allocated: int) -> None:
        """At the end of the last step."""
        levels, level = self._levels, (self.steps - 1, allocated)
        self._latest.append(level)
        if self._readings == MOST_LEVELS * self._width:
            levels[:] = [min(pair, key=_bytes) for pair in zip(levels[::2], levels[1::2])]
            self._width *= 2
        if self._readings % self._width == 0:
            levels.append(level)
        levels[-1] = min(levels[-1], level, key=_bytes)
        self._readings += 1

    def noted(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "batches": self.shapes.seen,
            "allocated": sorted({*self._levels, *self._latest}),
            "shapes": self.shapes.noted(),
            "lengths": self.lengths.noted(),
        }


def _bytes(level: tuple[int, int]) -> int:
    return level[1]
