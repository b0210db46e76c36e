"""The ledger of one attempt, from the first rank's start to the last one's exit."""

from __future__ import annotations

from typing import NamedTuple, get_args

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.ledger import entries
from tracecorr.analysis.ledger.entries import ASIDES
from tracecorr.analysis.ledger.loop_start import loop_start
from tracecorr.analysis.ledger.memo import once_a_job
from tracecorr.analysis.ledger.training import in_training
from tracecorr.analysis.ledger.usual import enter_steps
from tracecorr.analysis.thresholds.wall_time import ROOM_FOR_SKIPPED_STEPS
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import find, group_max, group_min, group_sum
from tracecorr.model.ledger import EntryName
from tracecorr.model.run import extent

# What the time after the last step is, in a job that has not ended by itself.
_AFTER_STEPS = {"running": "unaccounted", "hung": "waiting"}

Time = dict[str, Floats]


class Span(NamedTuple):
    """When an attempt started, when all its ranks had begun to step, and when it ended."""

    start: int
    stepping: int
    end: int
    # By rank: when its first step began, when its last one ended, and when it was last seen.
    first: Ints
    last: Ints
    exit: Ints


@once_a_job
def span(job: Attribution) -> Span:
    run, steps, size = job.run, job.graph.steps, len(job.graph.ranks)
    stepped = steps.present.any(axis=1)
    first = np.where(stepped, group_min(steps.rank, steps.start, size), steps.start.min())
    last = np.where(stepped, group_max(steps.rank, steps.end, size), first)
    (start, end), seen = extent(run), last
    # The collector reads the wall clock as a rank exits. Other sources do not follow it so far.
    marks = [(run.phases, "end_ns"), (run.communications, "end_ns")]
    if steps.from_launch:
        marks += [(run.clock_samples, "time_ns"), (run.exits, "time_ns")]
    for table, name in marks:
        time = columns.ints(table, name)
        rows = np.flatnonzero(time > last.min())
        rank = find(job.graph.ranks, columns.ints(table, "rank")[rows])
        seen = np.maximum(seen, group_max(rank, time[rows], size))
    return Span(start, loop_start(job), max(end, int(seen.max())), first, last, seen)


def in_attempt(job: Attribution) -> Time:
    """Nanoseconds by entry and rank, which add up to the span. Needs a step after warm-up."""
    time: Time = {name: np.zeros(len(job.graph.ranks)) for name in get_args(EntryName)}
    for name, spent in in_training(job).items():
        time[name] += spent
    _enter_unsteady_steps(job, time)
    _enter_outside_steps(job, time)
    # Until every rank is in its loop, what holds the first step up is start-up.
    own = span(job)
    early = np.clip(own.stepping - own.first, 0, time["warmup"])
    time["warmup"] -= early
    time["startup"] += early
    return time


def _enter_unsteady_steps(job: Attribution, time: Time) -> None:
    """Only what they took beyond a usual step is lost."""
    steps, size = job.graph.steps, len(job.graph.ranks)
    warming = (np.arange(len(steps.numbers)) < steps.warmup) | steps.capturing
    for entry, chosen in (("warmup", warming), ("unaccounted", ~warming & ~steps.training)):
        if chosen.any():
            rows = chosen[steps.step]
            left = group_sum(steps.rank[rows], (steps.end - steps.start)[rows], size)
            left -= _enter_phases(job, time, job.work.in_steps(chosen), ASIDES)
            left = enter_steps(job, time, left, steps.present[:, chosen].sum(axis=1), ASIDES)
            time[entry] += left


def _enter_outside_steps(job: Attribution, time: Time) -> None:
    work, steps, own = job.work, job.graph.steps, span(job)
    before, between, after = _unrecorded_steps(job)
    outside = np.flatnonzero(work.step < 0)
    began, rank = job.graph.axis.time(work.start[outside]), work.rank[outside]
    inner, late = np.zeros((2, len(work.step)), bool)
    late[outside] = began >= own.last[rank]
    inner[outside] = (began >= own.first[rank]) & ~late[outside]

    if not job.run.cut_before:
        left = enter_steps(job, time, (own.first - own.start).astype(float), before)
        time["startup"] += left

    left = own.last - own.first - group_sum(steps.rank, steps.end - steps.start, len(own.first))
    between *= left >= ROOM_FOR_SKIPPED_STEPS * between * steps.typical_ns
    if inner.any():
        left -= _enter_phases(job, time, inner, ("productive", "data", *ASIDES))
    left = enter_steps(job, time, left, between)
    time["unaccounted"] += left
    if job.run.cut_after:
        return

    left = (own.end - own.last).astype(float)
    if late.any():
        spent = entries.by_rank(job, late)
        for name in ("checkpoint", "evaluation"):
            # What only a few ranks do at the end is the shutdown that the others wait for.
            common = np.minimum(spent[name], np.quantile(spent[name], 0.5, method="lower"))
            time[name] += common
            left -= common
    left = enter_steps(job, time, left, after)
    # A profiler may have stopped in the middle of a job.
    cut_off = bool(job.run.event_files) and not steps.from_launch
    time[_AFTER_STEPS.get(job.run.status, "unaccounted" if cut_off else "shutdown")] += left


def _unrecorded_steps(job: Attribution) -> tuple[Ints, Ints, Ints]:
    """How many steps each rank took, unseen, before its recorded ones, among them and after."""
    steps, size = job.graph.steps, len(job.graph.ranks)
    count, numbers = steps.present.sum(axis=1), steps.numbers
    lowest = numbers[steps.present.argmax(axis=1)]
    highest = numbers[::-1][steps.present[:, ::-1].argmax(axis=1)]
    between = np.where(count > 0, highest - lowest + 1 - count, 0)
    # A rank that is recorded from its launch took no steps but those that it shows.
    if steps.from_launch:
        return np.zeros(size, np.int64), between, np.zeros(size, np.int64)
    return lowest - numbers[0], between, np.where(count > 0, numbers[-1] - highest, len(numbers))


def _enter_phases(job: Attribution, time: Time, rows: Bools, names: tuple[str, ...]) -> Floats:
    """Enters the time that these rows of the work spent on these entries, and returns it."""
    spent = entries.by_rank(job, rows)
    for name in names:
        time[name] += spent[name]
    total: Floats = np.sum([spent[name] for name in names], axis=0)
    return total
