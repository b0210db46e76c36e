"""The regions and patterns that may cut a process's time into steps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Ints
from tracecorr.arrays.intervals import Intervals
from tracecorr.infer import names, step_marks
from tracecorr.infer.activity import Activity, Operations
from tracecorr.infer.periods import LEAST_STEPS
from tracecorr.infer.step_rules import BY_COMMUNICATION, NO_BOUNDS, is_minor
from tracecorr.infer.steps import Steps
from tracecorr.readers.formats.otf2.events import LEFT
from tracecorr.readers.formats.otf2.timeline import Timeline

# A rule's name starts with one of these, and goes on with that of the region or the pattern.
BY_REGION, BY_PATTERN, NO_STEPS = "region ", "pattern ", "no steps"
# Score-P's flags for a dynamic and a phase region, which are meant for a loop's body.
_LOOP_FLAGS = 1 | 2
MOST_REGIONS = 8


def options(line: Timeline, table: pa.Table) -> dict[str, Ints]:
    """The bounds that each rule gives, the best first."""
    known = Operations.of(table).take(~columns.categorical(table, "op").among("unknown"))
    marked = dict(list(_by_region(line, known.start))[:MOST_REGIONS])
    found = marked | {BY_PATTERN + r.__name__: r(Activity(known)) for r in BY_COMMUNICATION}
    # A region that is visited only a few times still serves if nothing else does.
    found = {rule: bounds for rule, bounds in found.items() if len(bounds) > LEAST_STEPS} | marked
    major = {rule: bounds for rule, bounds in found.items() if not is_minor(bounds, known)}
    return major | {NO_STEPS: NO_BOUNDS}


def recorded(line: Timeline, bounds: Ints) -> Steps:
    """Without the steps in which measurement was off."""
    numbers, (start, end) = Steps.between(bounds)
    whole = Intervals.union(*line.pauses()).within(start, end) == 0
    return Steps(numbers[whole], Intervals(start[whole], end[whole]))


def _by_region(line: Timeline, issued: Ints) -> Iterator[tuple[str, Ints]]:
    loops = [bool(r.flags & _LOOP_FLAGS) or names.mentions_step(r.name) for r in line.regions]
    rows = line.where(loops) & (line.track == 0) & ~line.is_mpi & (line.ending == LEFT)
    start, end = line.start[rows], line.end[rows]
    for name, own in step_marks.loops(line.name.take(rows), start, end):
        # A step with no communication is the body of some inner loop.
        talks = np.diff(np.searchsorted(issued, end[own])) > 0
        if len(own) > 1 and (not len(issued) or talks.mean() > 0.5):
            # As in a recorded run, a step takes in what came between the last one and itself.
            yield BY_REGION + name, np.append(start[own[0]], end[own])
