"""Memory that grows without end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.search.growth import growth
from tracecorr.analysis.search.pricing import OUTSIDE_STEPS, Loss, spells
from tracecorr.analysis.thresholds.memory import (
    LARGE_LEAK_BYTES,
    LEAK_BYTES,
    LEAK_BYTES_AN_HOUR,
    SHAPE_SAMPLES,
    SOON_S,
)
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import find, split_by
from tracecorr.model import counters
from tracecorr.model.run import extent

# Each cause's counters, the better one first. Older runs have only resident sizes.
_COUNTERS = {
    "host_memory": (counters.HELD, "memory_bytes"),
    "worker_memory": (counters.WORKERS_HELD, "workers_memory_bytes"),
    "gpu_memory": ("gpu_memory_bytes",),
}
NEEDED = (
    *(n for own in _COUNTERS.values() for n in own),
    *(counters.ALLOCATED, counters.AFTER_FORWARD, counters.RESERVED, counters.CAPACITY),
    counters.PEAK,
    counters.GPU_LIMIT,
    counters.LIMIT,
    counters.LEFT,
)


class Room(NamedTuple):
    """What was left when the samples ended, and how fast all that shares it was using it up."""

    rank: int
    host: str | None
    limit_bytes: float
    left_bytes: float
    bytes_per_s: float

    @property
    def seconds(self) -> float:
        return self.left_bytes / self.bytes_per_s


@dataclass(frozen=True)
class Leak:
    """The sizes and the rate are those of `rank`, which grows fastest."""

    cause: str
    rank: int
    bytes_per_s: float
    before_bytes: float
    after_bytes: float
    step_s: float | None
    # Where it will run out first; None if no limit is known.
    room: Room | None
    world_size: int
    # Of GPU memory, whether it is tensors that grow or what lies outside torch's allocator.
    in_tensors: bool | None = None


class _Growing(NamedTuple):
    since_ns: float
    bytes_per_s: float
    amount: float
    level: float
    in_tensors: bool | None = None


class _Samples:
    """The counters' samples in the training time, with times from its start."""

    def __init__(self, job: Attribution) -> None:
        run, steps = job.run, job.graph.steps
        counted = steps.steady[steps.step]
        start, end = (
            (steps.start[counted].min(), steps.end[counted].max()) if counted.any() else extent(run)
        )
        self._name = columns.categorical(run.counters, "name")
        self._rank = find(job.graph.ranks, columns.ints(run.counters, "rank"))
        self._time, self._start = columns.ints(run.counters, "time_ns"), start
        self._value = columns.floats(run.counters, "value")
        self._kept = (self._time >= start) & (self._time <= end) & (self._rank >= 0)
        self._kept &= np.isfinite(self._value) & ~columns.bools(run.counters, "logged")
        ends = np.bincount(steps.step, steps.end - start) / np.bincount(steps.step)
        self.step_ends: Floats = np.maximum.accumulate(ends)

    def of(self, *names: str) -> dict[int, tuple[Floats, Floats]]:
        """By rank, the times and values of the first of these counters that it has."""
        found: dict[int, tuple[Floats, Floats]] = {}
        for name in reversed(names):
            rows: Ints = np.flatnonzero(self._name.among(name) & self._kept)
            for own in split_by(rows, self._rank) if len(rows) else ():
                own = own[np.argsort(self._time[own], kind="stable")]
                rank, values = int(self._rank[own[0]]), self._value[own]
                # A few samples can show that it grew, but only the denser counter can show how.
                sparse = len(own) < SHAPE_SAMPLES and values[-1] - values[0] >= LEAK_BYTES / 2
                if not (sparse and rank in found and len(found[rank][0]) > 2 * len(own)):
                    found[rank] = (self._time[own] - self._start) * 1.0, values
        return found

    def last(self, *names: str) -> dict[int, float]:
        return {rank: float(values[-1]) for rank, (_, values) in self.of(*names).items()}


def detect(job: Attribution) -> Iterator[Loss]:
    if not len(job.run.counters) or not len(job.graph.ranks):
        return
    samples, steps = _Samples(job), job.graph.steps
    growing = {
        cause: _on_gpus(samples) if cause == "gpu_memory" else _growing(samples, samples.of(*names))
        for cause, names in _COUNTERS.items()
    }
    for cause, own in growing.items():
        if not own:
            continue
        rooms = (_of_gpus if cause == "gpu_memory" else _of_hosts)(job, samples, growing)
        leaking = {rank: each for rank, each in own.items() if _matters(each, rooms.get(rank))}
        if not leaking:
            continue
        worst = max(leaking, key=lambda rank: leaking[rank].bytes_per_s)
        _, rate, amount, level, in_tensors = leaking[worst]
        known = [rooms[rank] for rank in leaking if rank in rooms]
        evidence = Leak(
            cause=cause,
            rank=int(job.graph.ranks[worst]),
            bytes_per_s=rate,
            before_bytes=level - amount,
            after_bytes=level,
            step_s=steps.mean_s or None,
            room=min(known, key=lambda room: room.seconds, default=None),
            world_size=job.run.world_size,
            in_tensors=in_tensors,
        )
        since = np.median([each.since_ns for each in leaking.values()])
        affected = steps.steady & (samples.step_ends >= since)
        during = spells(steps, affected) if affected.any() else OUTSIDE_STEPS
        yield Loss(evidence, job.graph.ranks[sorted(leaking)].tolist(), during)


def _on_gpus(samples: _Samples) -> dict[int, _Growing]:
    """The allocator's cache hides a leak from NVML until it is used up, and looks like one while
    it fills. So tensors are judged by themselves, and NVML's level without that cache."""
    used, reserved = samples.of(*_COUNTERS["gpu_memory"]), samples.of(counters.RESERVED)
    for rank in used.keys() & reserved.keys():
        time, level = used[rank]
        used[rank] = time, level - np.interp(time, *reserved[rank])
    found = {
        rank: each._replace(in_tensors=False) if rank in reserved else each
        for rank, each in _growing(samples, used).items()
    }
    tensors = _growing(samples, samples.of(counters.ALLOCATED))
    return found | {rank: each._replace(in_tensors=True) for rank, each in tensors.items()}


def _growing(samples: _Samples, levels: dict[int, tuple[Floats, Floats]]) -> dict[int, _Growing]:
    found, ends = {}, samples.step_ends
    for rank, (time, level) in levels.items():
        if np.ptp(level[len(level) // 2 :]) < LEAK_BYTES / 4:
            continue
        if grew := growth(time, level, LEAK_BYTES):
            since, rate = grew.since, grew.rate
        elif len(ends) and (grew := growth(at := _in_steps(time, ends), level, LEAK_BYTES)):
            # A leak of so much a step slows down with the job, and stops for an evaluation.
            since, half = np.interp([grew.since, (grew.since + at[-1]) / 2], at, time).tolist()
            rate = grew.rate * (at[-1] - grew.since) / 2 / max(time[-1] - half, 1)
        else:
            continue
        # A sample shows what grew since the one before.
        since = time[max(int(np.searchsorted(time, since)) - 1, 0)]
        since = since if since > time[len(time) // 20] else 0.0
        found[rank] = _Growing(since, rate * 1e9, grew.amount, float(level[-2:].max()))
    return found


def _in_steps(time: Floats, step_ends: Floats) -> Floats:
    return np.interp(time, step_ends, np.arange(len(step_ends)))


def _matters(growing: _Growing, room: Room | None) -> bool:
    fast = growing.bytes_per_s * 3600 >= LEAK_BYTES_AN_HOUR
    return fast or growing.amount >= LARGE_LEAK_BYTES or bool(room and room.seconds < SOON_S)


def _of_gpus(
    job: Attribution, samples: _Samples, growing: dict[str, dict[int, _Growing]]
) -> dict[int, Room]:
    """Ranks that share a GPU each see all of its memory."""
    limits, hosts = samples.last(counters.GPU_LIMIT, counters.CAPACITY), job.run.ranks["host"]
    used, reserved = samples.last(*_COUNTERS["gpu_memory"]), samples.last(counters.RESERVED)
    height = samples.last(counters.AFTER_FORWARD)
    for rank, (_, peak) in samples.of(counters.PEAK).items():
        # One that still rises is a step's own, and not one left from the start-up.
        if peak[-1] > peak[len(peak) * 3 // 4]:
            height[rank] = float(peak[-1])

    def needed(rank: int, each: _Growing) -> float:
        """At the height of a step. The allocator gives its cache up before it fails."""
        outside = max(used.get(rank, 0) - reserved.get(rank, 0), 0)
        if each.in_tensors:
            return outside + max(each.level, height.get(rank, 0))
        return each.level + height.get(rank, 0)

    return {
        rank: Room(
            int(job.graph.ranks[rank]),
            hosts[rank].as_py(),
            limits[rank],
            max(limits[rank] - needed(rank, each), 0),
            each.bytes_per_s,
        )
        for rank, each in growing["gpu_memory"].items()
        if limits.get(rank)
    }


def _of_hosts(
    job: Attribution, samples: _Samples, growing: dict[str, dict[int, _Growing]]
) -> dict[int, Room]:
    """All ranks of a host, and their workers, use up the same memory."""
    host, causes = columns.categorical(job.run.ranks, "host"), ("host_memory", "worker_memory")
    limits, lefts = samples.last(counters.LIMIT), samples.last(counters.LEFT)
    installed = (job.run.manifest.get("hardware") or {}).get("memory_bytes")
    levels = [samples.last(*_COUNTERS[cause]) for cause in causes]
    rooms: dict[int, Room] = {}
    for ranks in (own.tolist() for own in split_by(np.arange(len(host.codes)), host.codes)):
        rate = sum(growing[c][r].bytes_per_s for c in causes for r in ranks if r in growing[c])
        first, code = ranks[0], host.codes[ranks[0]]
        if measured := [rank for rank in ranks if rank in limits and rank in lefts]:
            limit, left = limits[measured[0]], lefts[measured[0]]
        elif isinstance(installed, int | float):
            used = sum(own.get(rank, 0) for own in levels for rank in ranks)
            limit, left = installed, installed - used
        else:
            continue
        # Resident sizes count shared pages many times, and then say nothing of what is left.
        if rate and (measured or left > 0):
            name = host.values[code] if code >= 0 else None
            rooms |= dict.fromkeys(
                ranks, Room(int(job.graph.ranks[first]), name, limit, left, rate)
            )
    return rooms
