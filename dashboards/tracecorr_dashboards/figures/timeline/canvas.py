"""Draws spans of time in lanes, sending no more than the screen can show. Heights are pixels.

All spans of a colour are one shape, and hovering is on unseen points: with a bar for each span, the
browser is too slow to zoom.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr.arrays.intervals import Intervals
from tracecorr_dashboards.figures.base import CLEAR, Trace, plot, text
from tracecorr_dashboards.palette import text_on
from tracecorr_dashboards.scene import Scene

WIDTH = 1100
# The screen's width is not known here, so labels must fit where that of the lanes is only this.
NARROW = 715
LETTER_PIXELS, HOVER_PIXELS = 6.2 * WIDTH / NARROW, 14
LEAST_LETTERS = 6

# Gives a span's label and what hovering over it says.
Describe = Callable[[int], tuple[str, str]]


class Canvas:
    def __init__(self, scene: Scene, start: int, end: int) -> None:
        self._origin, self.start, self.end = scene.origin, start, end
        self.pixel = max((end - start) // WIDTH, 1)
        self._decimals = 10 - int(np.log10(self.pixel))
        self._shapes: dict[str, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        self._labels: list[tuple[int, float, str, str]] = []
        self._labelled: dict[float, list[tuple[int, int]]] = defaultdict(list)
        self._hovers: list[tuple[int, float, str]] = []

    def x(self, time: Ints | Sequence[int]) -> Any:
        return np.round((np.asarray(time) - self._origin) / 1e9, self._decimals).tolist()

    def draw(
        self, colour: str, top: Ints | int, height: int, start: Ints, end: Ints, describe: Describe
    ) -> None:
        """Spans too narrow to point at merge into plain blocks."""
        tops = np.broadcast_to(top, len(start))
        start, end = start.clip(self.start, self.end), end.clip(self.start, self.end)
        wide = end - start >= 4 * self.pixel
        for level in np.unique(tops[end > start]).tolist():
            own = np.flatnonzero(wide & (tops == level))
            # Operations may overlap without bound.
            own = np.sort(own[np.argsort((start - end)[own], kind="stable")[: WIDTH // 4]])
            # A hairline parts neighbours of one colour.
            self._add(colour, level, height, start[own], end[own] - self.pixel * 2 // 3)
            for row in own.tolist():
                span = int(start[row]), int(end[row])
                self._describe(colour, level + height / 2, *span, *describe(row))
            rest = tops == level
            rest[own] = False
            self._add(colour, level, height, *self._merged(start[rest], end[rest]))

    def traces(self) -> list[Trace]:
        found = [
            plot("scatter", x, y, mode="none", fill="toself", fillcolor=colour)
            for colour, (x, y) in self._shapes.items()
        ]
        if self._labels:
            time, y, said, colours = zip(*self._labels, strict=True)
            font = {"size": 10.5, "color": colours}
            found.append(plot("scatter", self.x(time), y, mode="text", text=said, textfont=font))
        if self._hovers:
            time, y, said = zip(*self._hovers, strict=True)
            found.append(plot("scatter", self.x(time), y, said, mode="none", fillcolor=CLEAR))
        return found

    def _describe(
        self, colour: str, middle: float, start: int, end: int, label: str, hover: str
    ) -> None:
        pixels = (end - start) // self.pixel
        room = int(pixels / LETTER_PIXELS - 0.5)
        taken = self._labelled[middle]
        # Kernels of several streams share a lane.
        free = label and not any(low < end and start < high for low, high in taken)
        if free and room >= min(len(label), LEAST_LETTERS):
            taken.append((start, end))
            self._labels.append(((start + end) // 2, middle, text(label, room), text_on(colour)))
        count = pixels // HOVER_PIXELS + 1
        self._hovers += [
            (start + (end - start) * (2 * at + 1) // (2 * count), middle, hover)
            for at in range(count)
        ]

    def _merged(self, start: Ints, end: Ints) -> Intervals:
        """Spans keep their true width, unless there are so many that only their pixels count."""
        spans = Intervals.union(start, end)
        if len(spans.start) <= WIDTH // 8:
            return spans
        width, half = 4 * self.pixel, max(self.pixel // 2, 1)
        edges = self.start + width * np.arange(WIDTH // 4 + 2)
        # Rounded up to half pixels, so that full neighbours join.
        busy = -(-np.diff(spans.before(edges)) // half) * half
        return Intervals.union(edges[:-1], edges[:-1] + np.minimum(busy, width))

    def _add(self, colour: str, top: int, height: int, start: Ints, end: Ints) -> None:
        """One outline along the lane's foot, as Plotly handles each separate one on its own."""
        if len(start):
            x, y = self._shapes[colour]
            x += [*self.x(np.repeat(np.stack([start, end], 1).ravel(), 2)), None]
            y += [*[top + height, top, top, top + height] * len(start), None]
