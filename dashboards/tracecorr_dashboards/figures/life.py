"""A run's step time by phase, and its memory, against the time since it started."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracecorr.analysis.graph import causes
from tracecorr.analysis.trends.paces import CHECKPOINTS, DURATION, STEPS, Paces
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.model.report import FAILURES, Finding
from tracecorr.monitor.life import Earlier, Life, Memory, Spells
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import (
    CLEAR,
    Figure,
    Trace,
    axis,
    bin_of,
    bins,
    dots,
    figure,
    line,
    note,
    on_click,
    plot,
    rule,
    values,
)
from tracecorr_dashboards.palette import CULPRIT, INK, KINDS, PARTS, PEER, WAITING, kind_of
from tracecorr_dashboards.view import View

MAX_COLUMNS, MAX_MARKED, MAX_HEIGHT = 300, 4, 3
REST = "waiting, transfers and the rest"
_COLOURS = {**KINDS, "checkpoint": PARTS["checkpoint"], REST: KINDS[WAITING], "step": PEER}


class Columns(NamedTuple):
    """Stretches of steps. Times are nanoseconds, and those of a step are means."""

    first: Ints
    last: Ints
    start: Ints
    end: Ints
    steps: Floats
    slowest: Ints
    length: Floats
    kinds: dict[str, Floats]
    checkpoints: Floats

    @classmethod
    def of(cls, paces: Paces) -> Columns:
        size = len(paces.first)
        first = bins(size, MAX_COLUMNS)
        last, count = np.append(first[1:], size) - 1, paces.sums[STEPS]
        steps = np.add.reduceat(count, first)

        def mean(each: Floats) -> Floats:
            return np.add.reduceat(each * count, first) / steps

        length = mean(paces.mean(DURATION))
        kinds: dict[str, Floats] = {}
        for key in (key for key in paces.sums if key[0] == "phase"):
            kind = _kind(str(key[1]))
            kinds[kind] = kinds.get(kind, 0) + mean(paces.mean(key))
        work = sum(kinds.values(), np.zeros(len(first)))
        # Each phase has its own quick ranks, so together they may come to more than the step.
        scale = np.minimum(length / work.clip(1), 1)
        kinds = {kind: kinds[kind] * scale for kind in _COLOURS if kind in kinds}
        kinds[REST if kinds else "step"] = length - work * scale
        slowest = paces.first[np.lexsort((paces.mean(DURATION), bin_of(first, size)))[last]]
        saves = np.add.reduceat(paces.sums.get(CHECKPOINTS, np.zeros(size)), first)
        edges = paces.first[first], paces.last[last], paces.start[first], paces.end[last]
        return cls(*edges, steps, slowest, length, kinds, saves)

    @property
    def ceiling(self) -> float:
        """Of the axis. One long pause would otherwise flatten all the rest."""
        usual = np.quantile(self.length, 0.95, method="lower")
        return float(min(self.length.max(), MAX_HEIGHT * usual))

    def named(self) -> list[str]:
        ends = zip(self.first.tolist(), self.last.tolist(), strict=True)
        return [f"step {a}" if a == z else f"steps {a}-{z}" for a, z in ends]


def _kind(label: str) -> str:
    return "checkpoint" if causes.of(label) == "checkpoint" else kind_of(label)


class _Clock:
    """The time axis, which begins with the first attempt."""

    def __init__(self, life: Life) -> None:
        self._origin = min(life.start, int(life.paces.start[0]), *(e.start for e in life.earlier))
        unit, self._length = wording.time_unit((life.paces.end[-1] - self._origin) / 1e9)
        self.title = f"time since start ({unit})"

    def __call__(self, time: Ints) -> Floats:
        return np.round((time - self._origin) / 1e9 / self._length, 8)


def step_time(
    life: Life,
    findings: Sequence[Finding],
    columns: Columns,
    earlier: Sequence[Earlier],
    view: View,
    in_detail: bool,
) -> Figure:
    clock = _Clock(life)
    unit, length = wording.time_unit(float(np.median(columns.length)) / 1e9)
    scale, start, end = 1e9 * length, clock(columns.start), clock(columns.end)
    # Ranks begin a step before the last one has ended the one before.
    start[1:] = np.maximum(start[1:], end[:-1])
    middle = np.round((start + end) / 2, 8)
    usual = (np.median(each.step_ns) * 1.1 for each in earlier if len(each.time))
    top = max(columns.ceiling, *usual, 1) / scale

    traces, below = [], np.zeros(len(start))
    for kind, time in columns.kinds.items():
        above = np.minimum(below + time / scale, top)
        traces.append(_band(start, end, below, above, kind))
        below = above
    traces += _attempts(earlier, clock, scale, unit)
    traces += _checkpoints(columns, middle, earlier, clock, 1.04 * top)
    traces.append(_targets(life, columns, middle, end - start, top, view, in_detail))

    shapes, notes = [], []
    last = [(int(life.paces.last[-1]),) * 2]
    own = (
        (finding, _spans(last if finding.kind in FAILURES else spells, columns, start, end))
        for finding, spells in zip(findings, life.spells, strict=True)
    )
    marked = [(finding, spans) for finding, spans in own if spans][:MAX_MARKED]
    low = float(clock(np.array([earlier[0].start]))[0] if earlier else start[0])
    for at, (finding, spans) in enumerate(marked):
        level = top * (1.12 + 0.13 * (len(marked) - 1 - at))
        shapes += [rule(span, (level, level), CULPRIT, 4) for span in spans]
        late = spans[0][0] > (low + end[-1]) / 2
        place, side = (spans[-1][1], "right") if late else (spans[0][0], "left")
        notes.append(note(label(finding), place, level, side, "bottom"))
    top *= 1.12 + 0.14 * len(marked)
    if earlier:
        traces.append(_restarts(life, earlier, clock, top))
    ends = np.column_stack([columns.first, columns.last]).tolist()
    zoom = {"link": view.link(), "out": view.link(steps=""), "steps": ends, "at": middle.tolist()}
    x = axis(clock.title, range=[low, float(end[-1])], fixedrange=False)
    y = axis(f"step time ({unit})", range=[0, top], fixedrange=True)
    more = {"shapes": shapes, "annotations": notes, "meta": zoom, "dragmode": False}
    return figure(traces, 340, x, y, **more)


def label(finding: Finding) -> str:
    who = f"{wording.numbered('rank', finding.ranks)}: " if finding.ranks else ""
    vague = finding.cause == "unknown" or finding.kind in FAILURES
    return who + (finding.kind if vague else finding.cause).replace("_", " ")


def _band(start: Floats, end: Floats, low: Floats, high: Floats, kind: str) -> Trace:
    """One shape, as bars of a few pixels would show seams. It has no height where no step is."""
    gap = np.append(start[1:] - end[:-1] > (end - start)[:-1] / 2, True)
    end = np.where(gap, end, np.append(start[1:], 0))
    x = np.column_stack([start, end, end, np.append(start[1:], end[-1])])
    kept = np.ones(x.shape, bool)
    kept[~gap, 2:] = False
    top, floor = (np.column_stack([y, y, 0 * y, 0 * y])[kept] for y in (high, low))
    xs, ys = np.append(x[kept], x[kept][::-1]).tolist(), values(np.append(top, floor[::-1]), 4)
    return plot(
        "scatter", xs, ys, legend=kind, mode="none", fill="toself", fillcolor=_COLOURS[kind]
    )


def _targets(
    life: Life,
    columns: Columns,
    middle: Floats,
    width: Floats,
    top: float,
    view: View,
    in_detail: bool,
) -> Trace:
    """Unseen bars of full height, which take the hovers and the clicks."""
    said = []
    for at, name in enumerate(columns.named()):
        parts = (f"{kind}: {_time(own[at])}" for kind, own in columns.kinds.items() if own[at] > 0)
        said.append("<br>".join([f"{name}: {_time(columns.length[at])}", *parts]))
    if in_detail:
        click, own = on_click(view.to("timeline"), "step"), columns.slowest.tolist()
    else:
        starts = np.array([each.start for each in life.windows])
        found = np.searchsorted(starts, columns.slowest, "right") - 1
        # Steps that have lost their detail can only be seen closer.
        chosen = (
            life.windows[at] if at >= 0 else range(first, last + 1)
            for at, first, last in zip(found, columns.first, columns.last, strict=True)
        )
        click, own = on_click(view.link(), "steps"), [f"{e.start}:{e.stop}" for e in chosen]
    trace = plot("bar", middle.tolist(), [top] * len(own), said, marker={"color": CLEAR})
    data = {"meta": click, "customdata": [[each] for each in own]}
    return trace | {"width": width.round(8).tolist(), **data}


def _time(ns: float) -> str:
    return wording.duration(ns / 1e9)


def _attempts(
    earlier: Sequence[Earlier], clock: _Clock, scale: float, unit: str
) -> Iterator[Trace]:
    for at, each in enumerate(e for e in earlier if len(e.time)):
        hover = f"an earlier attempt's step: %{{y:.4~r}} {unit}"
        trace = line(clock(each.time).tolist(), values(each.step_ns / scale), PEER, hover)
        yield trace | {"name": "earlier attempts", "showlegend": at == 0, "legendgroup": "earlier"}


def _restarts(life: Life, earlier: Sequence[Earlier], clock: _Clock, top: float) -> Trace:
    times = clock(np.array([*(each.start for each in earlier[1:]), life.start])).tolist()
    x = [each for time in times for each in (time, time, None)]
    look = {"mode": "lines", "line": {"color": INK, "width": 1.5, "dash": "dot"}}
    return plot("scatter", x, [0, top, None] * len(times), "restart", "restart", **look)


def _checkpoints(
    columns: Columns, middle: Floats, earlier: Sequence[Earlier], clock: _Clock, level: float
) -> Iterator[Trace]:
    rows, names = np.flatnonzero(columns.checkpoints).tolist(), columns.named()
    x = middle[rows].tolist()
    said = [f"{wording.count(int(columns.checkpoints[r]), 'checkpoint')}, {names[r]}" for r in rows]
    for each in earlier:
        times = each.checkpoints[:: len(each.checkpoints) // MAX_COLUMNS + 1]
        x, said = x + clock(times).tolist(), said + ["checkpoint"] * len(times)
    if x:
        look = {"symbol": "triangle-down", "size": 7, "color": INK}
        yield dots(x, [level] * len(x), said, "checkpoint saved", **look)


def _spans(
    spells: Spells, columns: Columns, start: Floats, end: Floats
) -> list[tuple[float, float]]:
    """The runs of columns that hold any of these steps."""
    first, last = np.array(spells, np.int64).reshape(-1, 2).T
    change = np.zeros(len(start) + 1, int)
    np.add.at(change, np.searchsorted(columns.last, first), 1)
    np.add.at(change, np.searchsorted(columns.first, last, "right"), -1)
    edges = np.flatnonzero(np.diff(change.cumsum()[:-1] > 0, prepend=False, append=False))
    return [(float(start[a]), float(end[z - 1])) for a, z in edges.reshape(-1, 2)]


def memory(life: Life, found: Memory, leaks: bool) -> Figure:
    clock, colour = _Clock(life), CULPRIT if leaks else INK
    unit, size = ("GB", 1e9) if found.level.max() >= 1e9 else ("MB", 1e6)
    x, traces = clock(found.time).tolist(), []
    lines = [("median of ranks", found.typical, PEER), (f"rank {found.rank}", found.level, colour)]
    for name, level, own in lines:
        if level is not None:
            hover = f"{name}: %{{y:.4~r}} {unit}"
            traces.append(line(x, values(level / size), own, hover, legend=name, mode="lines"))
    if trend := found.trend():
        look = {"mode": "lines", "line": {"color": colour, "width": 3, "dash": "dash"}}
        ends = clock(trend[0]).tolist(), values(trend[1] / size)
        traces.append(plot("scatter", *ends, legend="trend", **look))
    top = max(level.max() for _, level, _ in lines if level is not None)
    y = axis(unit, range=[0, 1.1 * float(top) / size], fixedrange=True)
    return figure(traces, 220, axis(clock.title, fixedrange=True), y)
