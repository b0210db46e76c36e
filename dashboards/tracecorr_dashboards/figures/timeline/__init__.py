"""All ranks side by side over a stretch of time, with their counters beneath."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Ints
from tracecorr.text import wording
from tracecorr_dashboards.figures import counters
from tracecorr_dashboards.figures.base import (
    Figure,
    Trace,
    axis,
    figure,
    line,
    note,
    peaks,
    rule,
    text,
    values,
)
from tracecorr_dashboards.figures.overview import rank_label
from tracecorr_dashboards.figures.timeline import images, links, profile
from tracecorr_dashboards.figures.timeline.canvas import LETTER_PIXELS
from tracecorr_dashboards.figures.timeline.sheet import COMMUNICATION, GAP, PHASES, Sheet, Window
from tracecorr_dashboards.palette import CULPRIT, INK, KINDS, LANES, PEER, UNTIMED, WAITING
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View

HEADER, PANEL, TITLE = 52, 52, 26
# A lane with more pieces is a blur.
MAX_PIECES = 500
PANELS = ("gpu_utilization", "gpu_sm_clock_mhz", "gpu_power_w", "cpu_s", "run_queue_s")


class Timeline(Sheet):
    def __init__(self, scene: Scene, view: View, window: Window) -> None:
        super().__init__(scene, view, window)
        self.profile = profile.Profile(scene, window)
        pieces = {rank: scene.activity.rows(rank, *window.own(rank)) for rank in window.ranks}
        # Too many to tell apart: each column then shows the shares of its time.
        self.summed = max(map(len, pieces.values())) > MAX_PIECES
        for rank in window.ranks:
            self._lane(rank, pieces[rank])
        if not self.summed:
            links.communications(self)
            links.critical_path(self)
        if len(window.ranks) < len(scene.numbers):
            images.strip(self)
        self._steps()

    def figure(self, zoom: dict[str, str]) -> Figure:
        scene, window = self.scene, self.window
        panels = self._panels()
        total = self.height + len(panels) * (PANEL + TITLE)
        axes = {}
        for at, (title, traces) in enumerate(panels.items()):
            low = (len(panels) - 1 - at) * (PANEL + TITLE)
            axes[f"yaxis{at + 2}"] = axis(
                domain=[low / total, (low + PANEL) / total],
                fixedrange=True,
                nticks=3,
                anchor="x",
                range=counters.from_zero(traces),
            )
            top = (low + PANEL + TITLE - 8) / total
            self.notes.append(note(title, 0, top, "left", "top", xref="paper", yref="paper"))
            self.traces += [trace | {"yaxis": f"y{at + 2}"} for trace in traces]
        span = scene.x(np.array([window.start, window.end]))
        x = axis(
            counters.time_title(scene),
            range=span,
            side="top",
            showgrid=True,
            exponentformat="none",
            automargin=False,
        )
        y = axis(
            range=[self.height, 0],
            domain=[1 - self.height / total, 1],
            tickvals=list(self.ticks),
            ticktext=[f"{label} " for label in self.ticks.values()],
            fixedrange=True,
            showgrid=False,
            automargin=False,
        )
        return figure(
            [*self.canvas.traces(), *self.traces],
            total + HEADER + 10,
            x,
            y,
            hoverdistance=16,
            dragmode=False,
            margin={"l": 76, "r": 24, "t": HEADER, "b": 10, "autoexpand": False},
            annotations=self.notes,
            shapes=self.shapes,
            meta=zoom,
            **axes,
        )

    def keys(self) -> dict[str, str]:
        """The colour of each kind that was drawn."""
        return dict(each for at, each in enumerate(LANES.items()) if at in self.kinds)

    def _lane(self, rank: int, pieces: Ints) -> None:
        top = self.top[rank] = int(self.height)
        self.ticks[top + PHASES / 2] = rank_label(self.scene, rank)
        if self.summed:
            images.shares(self, rank, top)
        else:
            self._phases(rank, top, pieces)
            self._untimed(rank, top + PHASES + 2)
        if self.scene.rank_states:
            self._silence(rank, top)
        below = top + PHASES + (0 if self.summed else COMMUNICATION + 2)
        for title, height in self.profile.draw(self.canvas, rank, below + 2):
            self.ticks[below + 2 + profile.ROW / 2] = title
            below += height
        self.height = below + GAP

    def _phases(self, rank: int, top: int, pieces: Ints) -> None:
        scene, activity = self.scene, self.scene.activity
        for kind in np.unique(activity.kind[pieces]).tolist():
            rows = pieces[activity.kind[pieces] == kind]
            start, end = (
                scene.graph.axis.time(each[rows]) + self.window.shifts[rank]
                for each in (activity.start, activity.end)
            )

            def describe(at: int, rows: Ints = rows) -> tuple[str, str]:
                row = rows[at]
                name, step = activity.label.values[activity.label.codes[row]], activity.step[row]
                when = f", step {scene.steps.numbers[step]}" if step >= 0 else ""
                taken = wording.duration((activity.end[row] - activity.start[row]) / 1e9)
                if step >= 0 and activity.untimed[step]:
                    taken += ", with any waits"
                return name, f"{scene.label(rank)}{when}<br><b>{text(name)}</b> {taken}"

            self.kinds.add(kind)
            self.canvas.draw(list(KINDS.values())[kind], top, PHASES, start, end, describe)

    def _untimed(self, rank: int, top: int) -> None:
        """An empty lane would say that the step had no collectives."""
        steps, rows = self.scene.steps, self._step_rows(rank)
        rows = rows[self.scene.activity.untimed[steps.step[rows]]]
        if len(rows):
            self.kinds.add(list(LANES).index(UNTIMED))
            shift, said = self.window.shifts[rank], ("", "This step's collectives were not timed.")
            start, end = steps.start[rows] + shift, steps.end[rows] + shift
            self.canvas.draw(LANES[UNTIMED], top, COMMUNICATION, start, end, lambda _: said)

    def _step_rows(self, rank: int) -> Ints:
        steps, (low, high) = self.scene.steps, self.window.own(rank)
        return np.flatnonzero((steps.rank == rank) & (steps.start < high) & (steps.end > low))

    def _silence(self, rank: int, top: int) -> None:
        number, table = self.scene.numbers[rank], self.scene.run.silences
        rows = (columns.ints(table, "rank") == number) & (columns.ints(table, "end_ns") != NULL)
        shift = self.window.shifts[rank]
        start, end = (each[rows] + shift for each in columns.ints_of(table, "start_ns", "end_ns"))
        state = self.scene.rank_states[number]
        operation, frame = state.operation, state.place.frame
        said = f"stuck in {wording.operation(operation.op)}" if operation else "stuck"
        if not operation and frame:
            said += f" at {frame.function}"
        colour = CULPRIT if state.role == "culprit" else KINDS[WAITING] if operation else PEER
        self.canvas.draw(colour, top, PHASES, start, end, lambda _: (said, text(said)))

    def _steps(self) -> None:
        scene, window = self.scene, self.window
        rank = window.ranks[0]
        rows = self._step_rows(rank)
        if not len(rows):
            return
        start = scene.steps.start[rows] + window.shifts[rank]
        numbers = scene.steps.numbers[scene.steps.step[rows]]
        room = (len(f"step {numbers.max()}") + 2) * LETTER_PIXELS * self.canvas.pixel
        # A step that began before the window may leave no room for its label.
        cramped = len(rows) > 1 and start[0] < window.start and start[1] - window.start < room
        at = int(cramped)
        while at < len(rows):
            begin = max(int(start[at]), window.start)
            (x,) = scene.x(np.array([begin]))
            if begin + room <= window.end:
                self.notes.append(note(f"step {numbers[at]}", x, 0, "left", "top", yshift=-2))
            if start[at] >= window.start:
                self.shapes.append(rule((x, x), (0, self.height - GAP), layer="below"))
            at = int(np.searchsorted(start - begin, room))

    def _panels(self) -> dict[str, list[Trace]]:
        scene, window = self.scene, self.window
        picked = [rank for rank in window.ranks if rank in scene.culprits or self.view.ranks]
        panels = {}
        for name in (name for name in PANELS if name in scene.series):
            gauge = counters.GAUGES[name]
            traces = counters.lines(scene, name, picked, window.start, window.end, window.shifts)
            if any(value is not None for trace in traces for value in trace["y"]):
                panels[f"{gauge.title} ({gauge.unit})"] = traces
        loss = scene.step_mean("loss")
        first, stop = np.searchsorted(scene.step_end, [window.start, window.end])
        rows = np.arange(max(first - 1, 0), min(stop + 1, len(loss)))
        if len(rows := rows[peaks(loss[rows])]):
            x = scene.x(scene.step_end[rows])
            panels["Loss, mean over ranks"] = [
                line(x, values(loss[rows], 7), INK, "loss %{y:.4~g}")
            ]
        return panels
