"""The timeline's lanes of operators and kernels, read from disk for the window alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracecorr.analysis.hardware.operators import GPU_KINDS
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Ints
from tracecorr.arrays.grouping import order_by, split_by
from tracecorr.arrays.intervals import depths
from tracecorr.model.run import event_blocks
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import text
from tracecorr_dashboards.figures.timeline.canvas import Canvas
from tracecorr_dashboards.figures.timeline.sheet import Window
from tracecorr_dashboards.palette import KERNEL, OPERATOR
from tracecorr_dashboards.scene import Scene

ROW = 15
# Rows that one view may read, and that it may hold.
MAX_READ, MAX_SHOWN = 1_700_000, 250_000


class Profile:
    """`state` is "none" without a trace, "elsewhere" if none is in the window, "far" or "shown"."""

    def __init__(self, scene: Scene, window: Window) -> None:
        self._shifts, ranks = window.shifts, window.ranks
        self._depth = 4 if len(ranks) <= 2 else 2 if len(ranks) <= 4 else 1
        self._events: dict[int, pa.Table] = {}
        blocks = {rank: list(event_blocks(scene.run, scene.numbers[rank])) for rank in ranks}
        self.first = min((block.start for each in blocks.values() for block in each), default=None)
        wanted, read, shown = {}, 0, 0.0
        for rank in ranks:
            low, high = window.own(rank)
            wanted[rank] = [each for each in blocks[rank] if each.start < high and each.end > low]
            for block in wanted[rank]:
                overlap = min(block.end, high) - max(block.start, low)
                read += block.rows
                shown += overlap / max(block.end - block.start, 1) * block.rows
        if not read:
            self.state = "none" if self.first is None else "elsewhere"
            return
        self.state = "far" if read > MAX_READ or shown > MAX_SHOWN else "shown"
        for rank, near in wanted.items():
            if near and self.state == "shown":
                table = pa.concat_tables([block.read() for block in near])
                low, high = window.own(rank)
                begins, ends = columns.ints_of(table, "start_ns", "end_ns")
                self._events[rank] = columns.take(table, (begins < high) & (ends > low))

    def draw(self, canvas: Canvas, rank: int, top: int) -> Iterator[tuple[str, int]]:
        """Gives the title and height of each lane that it draws."""
        table = self._events.get(rank)
        if table is None:
            return
        kind, name, operator, track = (
            columns.categorical(table, each) for each in ("kind", "name", "operator", "track")
        )
        shift = self._shifts[rank]
        start, end = (each + shift for each in columns.ints_of(table, "start_ns", "end_ns"))
        for title, colour, kinds in (("CPU", OPERATOR, ("operator",)), ("GPU", KERNEL, GPU_KINDS)):
            rows = np.flatnonzero(kind.among(*kinds))
            if not len(rows):
                continue
            level = np.zeros(len(table), np.int64)
            for own in split_by(rows, track.codes) if title == "CPU" else ():
                own = own[order_by(start[own], -end[own])]
                # An empty span counts as ended when it starts, which may come out below none.
                level[own] = depths(start[own], end[own]).clip(0)
            rows = rows[level[rows] < self._depth]

            def describe(at: int, rows: Ints = rows, lane: str = title) -> tuple[str, str]:
                row = rows[at]
                label = name.values[name.codes[row]].removeprefix("void ")
                taken = wording.duration((end[row] - start[row]) / 1e9)
                said = f"<b>{text(label, 90)}</b><br>{taken}"
                if lane == "GPU" and operator.codes[row] >= 0:
                    said += f", launched by {text(operator.values[operator.codes[row]])}"
                return label, said

            canvas.draw(colour, top + ROW * level[rows], ROW - 1, start[rows], end[rows], describe)
            height = ROW * (int(level[rows].max()) + 1)
            yield title, height
            top += height
