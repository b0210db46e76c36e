"""The ways to cut a rank's time into steps, and the one that suits all ranks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Ints
from tracecorr.arrays.grouping import group_ids, split_by
from tracecorr.arrays.intervals import Intervals
from tracecorr.infer.periods import LEAST_STEPS, all_ended, step_bounds
from tracecorr.readers.formats.otf2.events import LEFT
from tracecorr.readers.formats.otf2.timeline import Timeline

# A rule is the name of a way. These are followed by the region's name, or the pattern's kind.
BY_REGION, BY_PATTERN, NO_STEPS = "region ", "pattern of ", "no steps"
_WORDS = {"step", "timestep", "iteration", "iter", "batch", "minibatch", "cycle"}
# Score-P's flags for a dynamic and a phase region, which are meant for a loop's body.
_LOOP_FLAGS = 1 | 2
MOST_REGIONS = 8
# Steps that cover less of the time in which the rank communicates are some minor loop.
LEAST_COVER = 0.2


def unnumbered(name: str) -> str:
    """The same for "iteration 7" and "iteration 8"."""
    return re.sub(r"[\W_]\d+$", "", name)


def options(line: Timeline, table: pa.Table) -> dict[str, Ints]:
    """The best rule first. For each, the first step's start and every step's end."""
    table = columns.take(table, ~columns.categorical(table, "op").among("unknown"))
    start, end = columns.ints(table, "start_ns"), columns.ints(table, "end_ns")
    marked = dict(_by_region(line, start))
    many = {rule: bounds for rule, bounds in marked.items() if len(bounds) > LEAST_STEPS}
    least = LEAST_COVER * (end.max() - start.min()) if len(start) else 0
    found = many | dict(_by_pattern(table)) | marked
    found = {rule: bounds for rule, bounds in found.items() if bounds[-1] - bounds[0] >= least}
    return found | {NO_STEPS: np.empty(0, np.int64)}


def agreed(counts: Sequence[Mapping[str, int]]) -> str:
    """The best rule that gives all ranks as many steps, give or take one."""
    for rule in counts[0]:
        own = [each.get(rule, -2) for each in counts]
        if min(own) >= max(own) - 1:
            return rule
    return NO_STEPS


def recorded(line: Timeline, bounds: Ints) -> tuple[Ints, Intervals]:
    """The steps' numbers and spans, without those in which measurement was off."""
    start, end = bounds[:-1], bounds[1:]
    whole = Intervals.union(*line.pauses()).within(start, end) == 0
    return np.flatnonzero(whole), Intervals(start[whole], end[whole])


def _by_region(line: Timeline, issued: Ints) -> Iterator[tuple[str, Ints]]:
    name = columns.encoded([unnumbered(each.name) for each in line.regions]).take(line.region)
    marks = line.where([bool(r.flags & _LOOP_FLAGS) or _says_step(r.name) for r in line.regions])
    rows = np.flatnonzero(marks & (line.track == 0) & ~line.is_mpi & (line.ending == LEFT))
    found = []
    for own in split_by(rows, name.codes):
        reach = np.maximum.accumulate(line.end[own])
        own = own[np.append(True, line.start[own[1:]] >= reach[:-1])]  # not its calls to itself
        # As in a recorded run, a step takes in what came between the last one and itself.
        bounds = np.append(line.start[own[0]], line.end[own])
        # A step with no communication is the body of some inner loop.
        talks = np.diff(np.searchsorted(issued, bounds[1:])) > 0
        if len(own) > 1 and (not len(issued) or talks.mean() > 0.5):
            time = int((line.end[own] - line.start[own]).sum())
            found.append((time, BY_REGION + name.values[name.codes[own[0]]], bounds))
    for _, rule, bounds in sorted(found, key=lambda each: -each[0])[:MOST_REGIONS]:
        yield rule, bounds


def _says_step(name: str) -> bool:
    # Only the function's own name: not its class, its template or its parameters.
    own = re.sub(r"<.*>", "", name.partition("(")[0]).rpartition(":")[2]
    words = re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", own).lower())
    return not own.endswith("__") and not _WORDS.isdisjoint(words)


def _by_pattern(table: pa.Table) -> Iterator[tuple[str, Ints]]:
    op, group = columns.categorical(table, "op"), columns.categorical(table, "group")
    start, peer, size = (columns.ints(table, name) for name in ("start_ns", "peer", "bytes"))
    done = all_ended(start, columns.ints(table, "end_ns"))
    every, collectives = np.arange(len(table)), np.flatnonzero(~op.among("send", "recv"))
    for kind, rows, sized in (
        ("sizes", every, True),
        ("operations", every, False),
        ("collectives", collectives, False),
    ):
        keys = op.codes, group.codes, peer, size * sized
        bounds = step_bounds(group_ids(*(key[rows] for key in keys)), start[rows], done[rows])
        if len(bounds) > LEAST_STEPS:
            yield BY_PATTERN + kind, bounds
