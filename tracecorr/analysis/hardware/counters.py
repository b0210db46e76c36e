"""Hardware counters over spans of time, weighted by time and not by sample."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import group_sum, split_by
from tracecorr.model.counters import CLOCK_EVENTS, COUNTERS, LEVEL, THROTTLE_BITS, THROTTLED
from tracecorr.model.run import Run


class Series(NamedTuple):
    """One rank's counter as a running integral, so that any span is one subtraction."""

    rank: int
    name: str
    time: Ints
    integral: Floats
    total: bool
    # It cannot tell apart what happens within this many nanoseconds.
    resolution: float
    # How much of the time up to each sample was sampled: a null value marks a pause.
    covered: Floats
    peak: float
    values: Floats

    def between(self, start: Ints, end: Ints) -> tuple[Floats, Floats]:
        """The integral over each span, and how much of the span was sampled."""
        elapsed = self.time - self.time[0]
        first, last = (np.clip(t, self.time[0], self.time[-1]) - self.time[0] for t in (start, end))
        amount, seen = (
            np.interp(last, elapsed, running) - np.interp(first, elapsed, running)
            for running in (self.integral, self.covered)
        )
        return amount, seen


class Summary(NamedTuple):
    values: Floats
    resolution_s: float


def series(run: Run, least: int = 2, names: Collection[str] = ()) -> Iterator[Series]:
    """Those with at least so many samples, and of these names if any are given."""
    table = run.counters
    rank, name = columns.ints(table, "rank"), columns.categorical(table, "name")
    time, value = columns.ints(table, "time_ns"), columns.floats(table, "value")
    wanted = names or (*COUNTERS, THROTTLED)
    rows = np.flatnonzero(name.among(*wanted, *([CLOCK_EVENTS] if THROTTLED in wanted else [])))
    rows = rows[~columns.bools(table, "logged")[rows]]
    # Masks and shares of time throttled make one series.
    titles = [THROTTLED if each == CLOCK_EVENTS else each for each in name.values]
    masks, code = name.among(CLOCK_EVENTS), name.codes
    if THROTTLED in name.values:
        code = np.where(masks, name.values.index(THROTTLED), code)
    for each in split_by(rows, rank * len(titles) + code):
        each = each[np.argsort(time[each], kind="stable")]
        known = np.flatnonzero(np.isfinite(value[each]))
        if len(known) < least:
            continue
        each, unbroken = each[known], np.diff(known) == 1
        title, times, values = titles[code[each[0]]], time[each], value[each]
        if title == THROTTLED:
            throttled = np.fmod(values, 1 << 32).astype(np.int64) & THROTTLE_BITS > 0
            values = np.where(masks[each], throttled, values)
        counter, gaps = COUNTERS.get(title, LEVEL), np.diff(times)
        # A total that falls was reset, which is no negative use.
        steps = np.diff(values).clip(0) if counter.total else gaps * (values[1:] + values[:-1]) / 2
        window = int(counter.window_s * 1e9)
        yield Series(
            rank=int(rank[each[0]]),
            name=title,
            time=times - window // 2,
            integral=np.append(0, np.cumsum(steps * unbroken)),
            total=counter.total,
            resolution=max(float(np.median(gaps)) if len(gaps) else 0, window),
            covered=np.append(0.0, np.cumsum(gaps * unbroken)),
            peak=float(values.max()),
            values=values,
        )


def over(
    run: Run,
    rank: Ints,
    start: Ints,
    end: Ints,
    key: Ints,
    blurred: bool = True,
    names: Collection[str] = (),
) -> dict[str, Summary]:
    """Each counter's increase or mean over the spans that share a key; NaN where none was sampled.

    Without `blurred`, also NaN where the spans are too short for the counter to tell them from
    their neighbours. Sampling may cover only some spans, and an increase is then scaled to all.
    """
    size = int(key.max(initial=-1)) + 1
    found: dict[str, Summary] = {}
    if not len(run.counters):
        return found
    rows_of = {int(rank[rows[0]]): rows for rows in split_by(np.arange(len(rank)), rank)}
    for own, sampled in itertools.groupby(series(run, names=names), lambda each: each.rank):
        if (rows := rows_of.get(own)) is None:
            continue
        keys, which = np.unique(key[rows], return_inverse=True)
        first, last = start[rows], end[rows]
        length = group_sum(which, last - first, len(keys))
        mean_length = length / np.bincount(which)
        for each in sampled:
            amount, seen = (np.bincount(which, values) for values in each.between(first, last))
            known = (seen > 0) & (blurred | (mean_length >= each.resolution))
            values, resolution = found.get(each.name) or (np.full(size, np.nan), 0.0)
            values[keys[known]] = (amount * (length if each.total else 1))[known] / seen[known]
            found[each.name] = Summary(values, max(resolution, each.resolution / 1e9))
    return found


def by_rank(job: Attribution, steps: Bools, *names: str) -> dict[str, Floats]:
    """Each level's mean and each total's increase over these steps; NaN where none was sampled.

    It holds the counters that are named, in that order; or else all that were sampled.
    """
    grid, ranks = job.graph.steps, job.graph.ranks
    rows = np.flatnonzero(steps[grid.step])
    rank = grid.rank[rows]
    sampled = over(job.run, ranks[rank], grid.start[rows], grid.end[rows], rank, names=names)
    found = {name: np.full(len(ranks), np.nan) for name in names or sampled}
    for name, each in sampled.items():
        found[name][: len(each.values)] = each.values
    return found


def queued_ns(job: Attribution, steps: Bools) -> Floats:
    """For each rank, the time spent ready to run but without a core; 0 where it is not known."""
    return np.nan_to_num(by_rank(job, steps, "run_queue_s")["run_queue_s"]) * 1e9


def energy(run: Run, start: int, time: Ints) -> Floats | None:
    """Joules from the start until each time, of all the job's GPUs, each counted once."""
    found = list(series(run, names=["gpu_energy_j"]))
    if len(found) < run.world_size:
        return None
    counted, starts = one_rank_a_gpu(run), np.full(len(time), start)
    total: Floats = np.sum([e.between(starts, time)[0] for e in found if e.rank in counted], axis=0)
    return total


def one_rank_a_gpu(run: Run) -> set[int]:
    """Ranks that share a GPU all sample it. One whose GPU is not known has its own."""
    return set({row["gpu"] or row["rank"]: row["rank"] for row in run.ranks.to_pylist()}.values())
