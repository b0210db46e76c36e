"""Sorts trace files by rank and process. A file is one profiler window of one rank."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tracecorr.arrays import columns
from tracecorr.errors import InputError
from tracecorr.infer.attempts import Recording
from tracecorr.model.warnings import RunWarning, warn_each
from tracecorr.readers.profiles.facts import Facts, numbers_in_path, rank_in_path
from tracecorr.readers.profiles.reduced import Reduced


class Window(Reduced[Facts]):
    def __init__(self, path: Path, folder: Path) -> None:
        super().__init__(Facts, path, folder)
        self.steps = set(columns.ints(self.tables["steps"], "step").tolist())
        self.rank = rank_in_path(path) if self.facts.rank is None else self.facts.rank

    def overlaps(self, other: Window) -> bool:
        one, two = self.facts, other.facts
        return one.first_ns < two.last_ns and two.first_ns < one.last_ns

    def continues(self, last: Window) -> bool:
        """A new process id, or a step seen before, means that the job was started again."""
        repeats = self.steps and min(self.steps) <= max(last.steps, default=-1)
        restarted = self.facts.pid != last.facts.pid or (self.facts.numbered and repeats)
        return not (restarted or self.overlaps(last))


# A rank, and one process's windows in order of time.
Process = tuple[int, list[Window]]


def recordings(windows: Sequence[Window]) -> tuple[list[Recording[Process]], list[RunWarning]]:
    sized = {w.facts.world_size: w.path for w in windows if w.facts.world_size}
    if len(sized) > 1:
        sizes = " and ".join(f"{path} has {size} ranks" for size, path in list(sized.items())[:2])
        raise InputError(f"{sizes}: they are different jobs, so analyse them one at a time")
    distinct = {
        (w.facts.rank, w.rank, w.facts.pid, w.facts.first_ns, w.facts.last_ns): w
        for w in windows[::-1]
    }
    by_rank, warnings = _by_rank(sorted(distinct.values(), key=lambda w: w.facts.first_ns))
    found: list[Recording[Process]] = []
    for rank, own in sorted(by_rank.items()):
        for at, window in enumerate(own):
            if not at or not window.continues(own[at - 1]):
                process: list[Window] = []
                start = window.facts.first_ns
                found.append(Recording((rank, process), start, job="the only one", ranks=[rank]))
            process.append(window)
    return found, warnings


def _by_rank(windows: Sequence[Window]) -> tuple[dict[int, list[Window]], list[RunWarning]]:
    by_rank: dict[int, list[Window]] = defaultdict(list)
    nameless: dict[tuple[str | None, str | None], list[Window]] = defaultdict(list)
    for window in windows:
        if window.rank is None:
            nameless[window.facts.host, window.facts.pid].append(window)
        else:
            by_rank[window.rank].append(window)
    if not nameless:
        return by_rank, []
    everything = [window for process in nameless.values() for window in process]
    if by_rank:
        cause = "its rank is in neither its header nor its name"
        return by_rank, warn_each("unreadable_file", (f"{w.path}: {cause}" for w in everything))
    firsts = [process[0] for process in nameless.values()]
    if not any(first.overlaps(other) for first, other in itertools.pairwise(firsts)):
        return {0: list(windows)}, []
    # Processes that ran side by side are ranks. Numbers in their names give at least the order.
    processes = sorted(nameless.values(), key=lambda each: numbers_in_path(each[0].path))
    names = [f"{process[0].path.name} is rank {rank}" for rank, process in enumerate(processes)]
    return dict(enumerate(processes)), warn_each("rank_guessed", names)
