"""What the parts of a timeline draw on. Heights are pixels from its top."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr_dashboards.figures.base import Mark, Trace
from tracecorr_dashboards.figures.timeline.canvas import Canvas
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View

PHASES, COMMUNICATION, GAP = 26, 7, 15


@dataclass(frozen=True)
class Window:
    """`ranks` are drawn in detail. `shifts` is what to add to each rank's times."""

    start: int
    end: int
    ranks: list[int]
    shifts: Ints

    def own(self, rank: int) -> tuple[int, int]:
        """The stretch of the shared clock that falls on the screen for this rank."""
        return self.start - int(self.shifts[rank]), self.end - int(self.shifts[rank])


class Sheet:
    def __init__(self, scene: Scene, view: View, window: Window) -> None:
        self.scene, self.view, self.window = scene, view, window
        self.canvas = Canvas(scene, window.start, window.end)
        self.traces: list[Trace] = []
        # What was drawn, for the legend: places in LANES, and the shape of each other mark.
        self.kinds: set[int] = set()
        self.marks: dict[str, str] = {}
        self.notes: list[Mark] = []
        self.shapes: list[Mark] = []
        self.ticks: dict[float, str] = {}
        # Of each rank's lane, or -1.
        self.top = np.full(len(scene.numbers), -1)
        self.height = 26
