from __future__ import annotations

import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Ints
from tracecorr.arrays.grouping import find, split_by
from tracecorr.errors import InputError
from tracecorr.model.run import extent
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures.timeline import Timeline
from tracecorr_dashboards.figures.timeline.sheet import Window
from tracecorr_dashboards.pages import gaps, stretch
from tracecorr_dashboards.pages.stretch import SHORTEST_NS
from tracecorr_dashboards.palette import TRANSFER, UNMATCHED, UNTIMED, WAIT
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

MAX_RANKS = 16
LAST_STEPS = 4
_PROFILE = {
    "far": "Zoom in, or choose fewer ranks, for operators and kernels.",
    "elsewhere": "Other steps have operators and kernels.",
}


def build(scene: Scene, view: View) -> list[Part]:
    if scene.end <= scene.origin:
        return [widgets.empty("Nothing to draw", "The input holds no timed events.", gaps.RECORD)]
    step, start, end = _span(scene, view)
    ranks = _ranks(scene, view, start, end)
    raw = view.clock == "raw"
    middle = (start + end) // 2
    shifts = _wall_offsets(scene, middle) if raw else np.zeros(len(scene.numbers), np.int64)
    timeline = Timeline(scene, view, Window(start, end, ranks, shifts))
    width = end - start
    moves = _moves(scene, view, step, start, end)
    if timeline.profile.state == "elsewhere" and (first := timeline.profile.first) is not None:
        moves["Profiled steps"] = stretch.link(scene, view, first, first + width)
    clocks = {"Aligned": view.link(clock=""), "Raw": view.link(clock="raw")}
    controls = widgets.controls(
        widgets.choice("", moves) if moves else None,
        widgets.choice("Clocks", clocks, "Raw" if raw else "Aligned"),
        widgets.ranks(view, len(scene.numbers)),
    )

    keys, notes = timeline.keys(), []
    if timeline.summed:
        notes.append("Each column shows the shares of its time.")
    elif keys.keys() & {WAIT, TRANSFER, UNMATCHED}:
        notes.append(
            "The thin lane holds each communication, from the rank's arrival to its end. "
            "A wait is exposed while it blocks the rank."
        )
    if UNTIMED in keys:
        notes.append("In a step that was not timed, waits and transfers cannot be told from work.")
    if raw:
        spread = wording.duration(float(np.ptp(shifts)) / 1e9)
        notes.append(f"Each rank is on its host's wall clock, and those lie up to {spread} apart.")
    elif scene.run.ranks["clock_uncertainty_ns"].null_count:
        notes.append(
            "Some clocks could not be aligned, so these ranks may not be truly side by side."
        )
    action = ["Drag to zoom.", _PROFILE.get(timeline.profile.state, "")]
    if len(ranks) < len(scene.numbers):
        action.append("Click a rank in the strip to see it in detail.")
    title = f"{wording.duration(width / 1e9)} of the run"
    card = widgets.card(
        title if step is None else f"Step {scene.steps.numbers[step]}",
        " ".join(notes),
        controls,
        widgets.legend(keys, timeline.marks),
        widgets.graph("timeline", timeline.figure(stretch.zoom(view, moves))),
        action=" ".join(filter(None, action)),
    )
    if scene.run.event_files:
        return [card]
    why = "They appear here as you zoom in, for the steps that were profiled."
    return [card, widgets.empty("No operators or kernels", why, gaps.PROFILE)]


def _moves(scene: Scene, view: View, step: int | None, start: int, end: int) -> dict[str, str]:
    moves = stretch.moves(scene, view, (start, end), (scene.origin, scene.end))
    if step is None:
        return moves
    numbers, untimed = scene.steps.numbers, scene.activity.untimed
    near = {"Previous step": step - 1, "Next step": step + 1}
    if untimed[step : step + 2].any() and not untimed[step + 1 :].all():
        near["Next timed step"] = step + 1 + int(untimed[step + 1 :].argmin())
    links = {
        title: view.link(step=numbers[at]) for title, at in near.items() if 0 <= at < len(numbers)
    }
    return links | {title: to for title, to in moves.items() if title not in ("Earlier", "Later")}


def _span(scene: Scene, view: View) -> tuple[int | None, int, int]:
    """The step that is open, if one is, and the window."""
    asked, span = view.number("step"), stretch.asked(scene, view)
    step, start, end = None, scene.origin, scene.end
    if asked is not None:
        step = int(find(scene.steps.numbers, np.array([int(asked)]))[0])
        if step == -1:
            raise InputError(f"the run has no step {view.step}")
    elif span:
        start, end = span
    elif scene.run.status in ("running", "hung", "failed") and len(scene.step_start):
        start = int(scene.step_start[-LAST_STEPS:][0])
        # A long silence would squeeze the last steps to nothing.
        end = min(end, 2 * int(scene.step_end[-1]) - start)
    elif not len(scene.step_start):
        first, last = extent(scene.run)
        # A trace's start-up may dwarf all its phases and communications.
        if 0 < last - first < (end - start) // 4:
            start, end = first, last
    else:
        step = scene.telling_step(next(iter(scene.report.findings), None))
    if step is None:
        return None, start, max(end, start + SHORTEST_NS)
    start, end = int(scene.step_start[step]), int(scene.step_end[step])
    margin = max((end - start) // 6, SHORTEST_NS)
    return step, start - margin, end + margin


def _ranks(scene: Scene, view: View, start: int, end: int) -> list[int]:
    ranks, size = scene.chosen(view.ranks), len(scene.numbers)
    if len(ranks) > MAX_RANKS:
        raise InputError(f"at most {MAX_RANKS} ranks can be shown in detail")
    if not ranks and size <= MAX_RANKS:
        return list(range(size))
    graph = scene.graph
    seen = (graph.start < end) & (graph.wait_end > start)
    if not ranks:
        ranks = scene.culprits[:2]
        blame = graph.by_rank(scene.job.blame * ((graph.start >= start) & (graph.start <= end)))
        if blame.any():
            ranks = list(dict.fromkeys([*ranks, int(blame.argmax())]))
        ranks = ranks or scene.suspects[:1]
    if len(ranks) < size and (len(ranks) == 1 or not view.ranks):
        # A rank to hold them against: a sound one, a replica, and the one that waited most.
        role, unsound, first = scene.job.replicas.role, set(scene.culprits), ranks[0]
        waited = graph.by_rank(graph.exposed * (seen & (graph.rank[graph.needs] == first)))
        others = (rank for rank in range(size) if rank not in ranks)
        ranks.append(
            min(
                others,
                key=lambda r: (r in unsound, role[r] != role[first], -waited[r], abs(r - first)),
            )
        )
    return sorted(ranks)


def _wall_offsets(scene: Scene, time: int) -> Ints:
    """What each rank's own wall clock read at that moment, less the lowest rank's."""
    run = scene.run
    read = np.array([run.clock_maps[rank].to_raw(np.array([time]))[0] for rank in scene.numbers])
    rank = find(scene.graph.ranks, columns.ints(run.clock_samples, "rank"))
    own, wall = columns.ints_of(run.clock_samples, "raw_time_ns", "wall_ns")
    for rows in split_by(np.arange(len(rank)), rank):
        nearest = rows[np.abs(own[rows] - read[rank[rows[0]]]).argmin()]
        read[rank[nearest]] += wall[nearest] - own[nearest]
    offsets: Ints = read - read[0]
    return offsets
