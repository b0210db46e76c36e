"""A run from its start to now, in a size that does not depend on its length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph import causes
from tracecorr.analysis.trends.levels import Levels
from tracecorr.analysis.trends.paces import Paces
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import split_by
from tracecorr.infer import restarts
from tracecorr.model import counters
from tracecorr.model.attempts import Attempt
from tracecorr.model.report import FAILURES, Report
from tracecorr.model.run import extent

MOST_POINTS = 200
# The counters that show each kind of memory, the better one first.
MEMORY = {
    "host_memory": (counters.HELD, "memory_bytes"),
    "worker_memory": (counters.WORKERS_HELD, "workers_memory_bytes"),
    "gpu_memory": (counters.ALLOCATED, "gpu_memory_bytes"),
}
# Fewer samples have no trend.
LEAST_SAMPLES = 8

# The first and the last step of each.
Spells = list[tuple[int, int]]


class Memory(NamedTuple):
    """`level` is that of `rank`, which grew most, and `typical` the ranks' median."""

    cause: str
    counter: str
    rank: int
    time: Ints
    level: Floats
    typical: Floats | None

    def trend(self) -> tuple[Ints, Floats] | None:
        """The ends of a line through the later half, as start-up fills caches. It goes by
        medians, which a brief peak does not move."""
        if len(self.time) < LEAST_SAMPLES:
            return None
        half = len(self.time) // 2
        time, level = self.time[half:] - self.time[half], self.level[half:]
        first, later = np.nonzero(time[:, None] < time)
        if not len(first):
            return None
        slope = np.median((level[later] - level[first]) / (time[later] - time[first]))
        return self.time[[half, -1]], np.median(level - slope * time) + slope * time[[0, -1]]


class Earlier(NamedTuple):
    """An attempt that ended early. `step_ns` is the mean step of the stretch up to each `time`."""

    start: int
    time: Ints
    step_ns: Floats
    checkpoints: Ints

    @classmethod
    def of(cls, attempt: Attempt) -> Earlier:
        ends = restarts.step_ends(attempt)
        rows = np.linspace(0, len(ends) - 1, min(len(ends), MOST_POINTS)).astype(np.int64)
        name = columns.categorical(attempt.phases, "name")
        saves = name.among(*(each for each in name.values if causes.of(each) == "checkpoint"))
        rank, begun = (each[saves] for each in columns.ints_of(attempt.phases, "rank", "start_ns"))
        begun = begun[rank == rank[:1]] if len(rank) else begun
        lengths = np.diff(ends[rows]) / np.diff(rows)
        return cls(attempt.start_ns, ends[rows[1:]], lengths, begun[:: len(begun) // 1000 + 1])


@dataclass(frozen=True)
class Life:
    """Times are on the shared clock, and steps are those of the attempt that was analysed."""

    start: int
    paces: Paces
    memory: list[Memory]
    earlier: Sequence[Earlier]
    # For each of the report's findings.
    spells: list[Spells]
    # Those that can be read in detail. A run that is taken whole has none.
    windows: Sequence[range] = ()

    @classmethod
    def of(cls, job: Attribution, report: Report) -> Life:
        """Of a run that is taken whole."""
        run, paces = job.run, Paces.of(job)
        spells = [
            [(each.steps[0], each.steps[1])] if each.steps and each.kind not in FAILURES else []
            for each in report.findings
        ]
        earlier = list(map(Earlier.of, run.earlier_attempts))
        return cls(extent(run)[0], paces, memory(Levels.of(run), paces), earlier, spells)


def memory(levels: Levels, paces: Paces) -> list[Memory]:
    """In the time of the steps that count."""
    return list(_memory(levels, paces)) if len(levels.samples) and len(paces.first) else []


def _memory(levels: Levels, paces: Paces) -> Iterator[Memory]:
    table = levels.samples
    rank, time = columns.ints_of(table, "rank", "time_ns")
    name, value = columns.categorical(table, "name"), columns.floats(table, "value")
    kept = (time >= paces.start[0]) & (time <= paces.end[-1]) & (value > 0)
    for cause, names in MEMORY.items():
        for counter in names:
            rows = np.flatnonzero(name.among(counter) & kept)
            rows = rows[np.argsort(time[rows], kind="stable")]
            series = [own for own in split_by(rows, rank) if len(own) > 1] if len(rows) else []
            if series and (counter == names[-1] or max(map(len, series)) >= LEAST_SAMPLES):
                own = max(series, key=lambda own: _growth(value[own]))
                at = time[own] - time[own[0]]
                alike = [np.interp(at, time[e] - time[own[0]], value[e]) for e in series]
                typical = np.median(alike, axis=0) if len(series) > 1 else None
                yield Memory(cause, counter, int(rank[own[0]]), time[own], value[own], typical)
                break


def _growth(level: Floats) -> float:
    return float(np.median(level[len(level) // 2 :]) - np.median(level[: len(level) // 2]))
