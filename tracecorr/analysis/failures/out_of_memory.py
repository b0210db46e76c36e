"""Why a rank ran out of GPU memory. Each reason needs facts of its own, and several may hold."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tracecorr.analysis.search.growth import growth
from tracecorr.analysis.thresholds.memory import (
    FIRST_BATCHES,
    HELD_ELSEWHERE_SHARE,
    KEPT_READINGS,
    LONG_BATCH,
    MEMORY_SHARE,
    SETTLING_STEPS,
)
from tracecorr.model.gpu_memory import Batches, FailedAllocation, Shape


class TooLarge(NamedTuple):
    """The one request exceeds all that the rank may use."""

    limit: float


class HeldElsewhere(NamedTuple):
    """Outside this rank's allocator. Without pids, that may be a library in the rank itself."""

    held: float
    pids: list[int]


class Grew(NamedTuple):
    """What was allocated between steps: `evenly`, or else in jumps, the largest by `jump_step`."""

    steps: tuple[int, int]
    before: float
    after: float
    evenly: bool
    jump_step: int


class LongBatch(NamedTuple):
    """Larger than any before it. Otherwise than `of_this_step`, it was fetched in the last."""

    shape: Shape
    largest: Shape
    times_mean: float
    of_this_step: bool
    by_length: bool


class Fragmented(NamedTuple):
    cached: float


class NeverFitted(NamedTuple):
    steps: int


Reason = TooLarge | HeldElsewhere | Grew | LongBatch | Fragmented | NeverFitted


def reasons(failed: FailedAllocation, in_optimizer: bool = False) -> list[Reason]:
    """The weightiest first."""
    limit = failed.allowed or failed.capacity
    long = _long(failed.shapes, by_length=False) or _long(failed.lengths, by_length=True)
    if limit and (failed.request or 0) > limit:
        return [long, TooLarge(limit)] if long else [TooLarge(limit)]
    found = [_held_elsewhere(failed), _grew(failed, limit), long, _fragmented(failed, limit)]
    if any(each is not None for each in found):
        return [each for each in found if each is not None]
    # A loop whose steps we do not see has none however long it runs.
    early = failed.steps or failed.batches <= FIRST_BATCHES or in_optimizer
    if failed.steps is not None and failed.steps < SETTLING_STEPS and early and failed.request:
        return [NeverFitted(failed.steps)]
    return []


def settled(failed: FailedAllocation) -> list[tuple[int, float]]:
    return [each for each in failed.levels if each[0] >= SETTLING_STEPS - 1]


def _held_elsewhere(failed: FailedAllocation) -> HeldElsewhere | None:
    request, capacity, free = failed.request, failed.capacity, failed.free
    # With enough free, it was the job's own cap that refused.
    if not (request and capacity) or free is None or (failed.allowed and free >= request):
        return None
    least = max(request - free, HELD_ELSEWHERE_SHARE * capacity)
    if (held := sum(size for _, size in failed.others)) >= max(least / 2, request - free):
        return HeldElsewhere(held, [pid for pid, _ in failed.others])
    if failed.allocated is None or failed.cached is None:
        return None
    held = capacity - free - failed.allocated - failed.cached
    return HeldElsewhere(held, []) if held >= least else None


def _grew(failed: FailedAllocation, limit: float | None) -> Grew | None:
    levels = settled(failed)
    if len(levels) < 2:
        return None
    step, level = np.array(levels, float).T
    # A step's own batch and outputs are still there at its end, so only the floor has been kept.
    floor = np.minimum.accumulate(level[::-1])[::-1]
    least = MEMORY_SHARE * (limit or level.max())
    kept = floor[-int(np.clip(len(floor) // 4, 2, KEPT_READINGS))]
    # A level that has been as high before, and has come down again, has not grown.
    if kept - level[: max(len(level) // 4, 1)].max() <= least:
        return None
    rises, first = np.diff(floor), int(np.argmax(floor > floor[0] + np.ptp(floor) / 100)) - 1
    throughout = (rises[first:] > 0).mean() > 0.75 and np.ptp(floor) > 2 * rises.max()
    evenly = bool(throughout or growth(step, level, least))
    steps, jump = (int(step[first]), int(step[-1])), int(step[rises.argmax() + 1])
    return Grew(steps, float(floor[first]), float(floor[-1]), evenly, jump)


def _long(batches: Batches, by_length: bool) -> LongBatch | None:
    current, last, largest = (math.prod(each) if each else 0 for each in batches[:3])
    shape, size, before, mean = batches.current, current, batches.largest, batches.mean
    if not largest:  # only one step has ended
        before, mean = batches.last, last
    elif last >= current:
        shape, size = batches.last, last
    elif last > largest:
        before = batches.last
    if not mean or size <= math.prod(before) or size < LONG_BATCH * mean:
        return None
    return LongBatch(shape, before, size / mean, size > last, by_length)


def _fragmented(failed: FailedAllocation, limit: float | None) -> Fragmented | None:
    if not (failed.request and failed.cached and limit):
        return None
    room = failed.free or 0
    if failed.allowed:
        room = min(room, max(failed.allowed - (failed.allocated or 0) - failed.cached, 0))
    enough = failed.cached >= max(failed.request - room, MEMORY_SHARE * limit)
    return Fragmented(failed.cached) if enough else None
