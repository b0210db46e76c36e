"""Adds logs to a job, each on the clock of the ranks that it belongs to."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Ints
from tracecorr.errors import InputError
from tracecorr.model.clock import ClockMap
from tracecorr.model.run import Run, warned
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.nvidia_smi import owners, zones
from tracecorr.readers.formats.nvidia_smi.log import Gpu, Log
from tracecorr.readers.formats.nvidia_smi.samples import ENERGY, Samples, breaks
from tracecorr.readers.formats.nvidia_smi.stamps import SECOND
from tracecorr.readers.formats.nvidia_smi.zones import Unplaced
from tracecorr.text import wording

# A clock that reads less than this, in 2001, does not count from the epoch.
_LEAST_WALL_NS = 10**18
_LEAST_COVERED = 0.9


def join(
    run: Run, logs: Sequence[Log], zone: datetime.tzinfo | None, given: dict[Log, owners.Owners]
) -> Run:
    samples, warnings = Samples(), list[RunWarning]()
    rows = {row["rank"]: row for row in run.ranks.to_pylist()}
    held = _held(run)
    for log in logs:
        noted: list[RunWarning] = []
        try:
            ranks = given[log] if log in given else owners.inferred(run, log, logs, noted)
            own = {rank: at for at, rank in enumerate(ranks) if rank is not None and rank in rows}
            walls = {rank: _wall(run, rank) for rank in own}
            job = _span(run, walls)
            gpus = zones.placed(log, zone, job, noted).gpus
            gpus = [_during(gpu, job) for gpu in gpus]
            noted += _coverage(log, [gpus[at] for at in own.values()], job)
        except Unplaced as reason:
            warnings += warn("counters_left_out", f"{log.path}: {reason}")
            continue
        warnings += noted
        for rank, gpu in ((rank, gpus[at]) for rank, at in own.items()):
            known = rows[rank]["gpu"]
            if known and gpu.uuid and known != gpu.uuid and log in given:
                raise InputError(f"--gpu-ranks: rank {rank} ran on {known}, not on {gpu.uuid}")
            rows[rank] |= {"gpu_index": gpu.number}
            for name, value in gpu.counters.items():
                if (rank, name) in held:
                    warnings += warn("counters_twice", name)
                else:
                    samples.add(rank, name, walls[rank].to_raw(gpu.time), value)
    added = samples.tables({rank for rank, name in held if name == ENERGY})
    counters = columns.stacked([run.counters, *added])
    index = np.array(
        [NULL if row["gpu_index"] is None else row["gpu_index"] for row in rows.values()]
    )
    run = replace(run, counters=counters, ranks=columns.replace(run.ranks, gpu_index=index))
    return warned(run, warnings + samples.warnings)


def _held(run: Run) -> set[tuple[int, str]]:
    rank, name = columns.ints(run.counters, "rank"), columns.categorical(run.counters, "name")
    size = max(len(name.values), 1)
    pairs = np.unique(rank * size + name.codes).tolist()
    return {(pair // size, name.values[pair % size]) for pair in pairs}


def _wall(run: Run, rank: int) -> ClockMap:
    """From the rank's clock to its host's wall clock, which it is unless there are samples."""
    table = columns.take(run.clock_samples, columns.ints(run.clock_samples, "rank") == rank)
    if not len(table):
        return ClockMap.constant(0)
    return ClockMap.through(*(columns.ints(table, name) for name in ("time_ns", "wall_ns")))


def _span(run: Run, walls: dict[int, ClockMap]) -> tuple[int, int]:
    """Of these ranks, by the wall clock."""
    found: list[Ints] = [np.empty(0, np.int64)]
    for history in (each for each in run.histories if each.rank in walls):
        found.append(walls[history.rank].to_shared(np.array([history.last_seen_ns])))
    for table in (run.steps, run.phases, run.communications):
        rank = columns.ints(table, "rank")
        for time in (columns.ints(table, name) for name in ("start_ns", "end_ns")):
            for own, wall in walls.items():
                known = time[(rank == own) & (time != NULL)]
                found += (
                    [wall.to_shared(np.array([known.min(), known.max()]))] if len(known) else []
                )
    times = np.concatenate(found)
    if not len(times):
        raise Unplaced("no rank on its GPUs has a step, a phase or a communication")
    if times.min() < _LEAST_WALL_NS:
        raise Unplaced("the job's times do not count from 1970, so nothing ties the two clocks")
    return int(times.min()), int(times.max())


def _during(gpu: Gpu, job: tuple[int, int]) -> Gpu:
    """With a sample on either side, and the second over which the driver averages."""
    order = np.argsort(gpu.time, kind="stable")
    time = gpu.time[order]
    first, last = np.searchsorted(time, [job[0], job[1] + SECOND]).tolist()
    stops = breaks(time)
    rows = order[max(first - (first - 1 not in stops), 0) : last + (last - 1 not in stops)]
    counters = {name: value[rows] for name, value in gpu.counters.items()}
    return gpu._replace(time=gpu.time[rows], counters=counters)


def _coverage(log: Log, gpus: Sequence[Gpu], job: tuple[int, int]) -> list[RunWarning]:
    time = max((gpu.time for gpu in gpus), key=len)
    if len(time) < 2:
        raise Unplaced("it has no two samples from while the job ran")
    covered = np.delete(np.diff(time.clip(*job)), breaks(time)).sum() / max(job[1] - job[0], 1)
    if covered < _LEAST_COVERED:
        return warn("counters_sparse", f"{log.path.name} covers {wording.percent(covered)} of it")
    inside = int(((time >= job[0]) & (time <= job[1])).sum())
    return warn(
        "counters_sparse",
        f"{log.path.name} has {wording.count(inside, 'sample')} in it",
        inside < 3,
    )
