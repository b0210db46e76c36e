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

    def overlaps(self, other: Window) -> bool:
        return (
            self.facts.first_ns < other.facts.last_ns and other.facts.first_ns < self.facts.last_ns
        )


# A rank, and one process's windows in order of time.
Process = tuple[int, list[Window]]


def recordings(windows: Sequence[Window]) -> tuple[list[Recording[Process]], list[RunWarning]]:
    sized = {w.facts.world_size: w.path for w in windows if w.facts.world_size}
    if len(sized) > 1:
        sizes = " and ".join(f"{path} has {size} ranks" for size, path in list(sized.items())[:2])
        raise InputError(f"{sizes}: they are different jobs, so analyse them one at a time")
    distinct = {
        (w.facts.rank, _named_rank(w), w.facts.pid, w.facts.first_ns, w.facts.last_ns): w
        for w in windows[::-1]
    }
    by_rank, warnings = _by_rank(
        sorted(distinct.values(), key=lambda window: window.facts.first_ns)
    )
    found = [
        Recording((rank, process), process[0].facts.first_ns, job="the only one", ranks=[rank])
        for rank, own in sorted(by_rank.items())
        for process in _processes(own)
    ]
    return found, warnings


def _processes(windows: Sequence[Window]) -> list[list[Window]]:
    """A new process id, or a step seen before, means that the job was started again."""
    processes: list[list[Window]] = []
    for window in windows:
        last = processes[-1][-1] if processes else None
        repeats = (
            last
            and window.facts.numbered
            and window.steps
            and min(window.steps) <= max(last.steps, default=-1)
        )
        if last is None or repeats or last.facts.pid != window.facts.pid or last.overlaps(window):
            processes.append([])
        processes[-1].append(window)
    return processes


def _named_rank(window: Window) -> int | None:
    return rank_in_path(window.path) if window.facts.rank is None else window.facts.rank


def _by_rank(windows: Sequence[Window]) -> tuple[dict[int, list[Window]], list[RunWarning]]:
    by_rank: dict[int, list[Window]] = defaultdict(list)
    nameless: dict[tuple[str | None, str | None], list[Window]] = defaultdict(list)
    for window in windows:
        rank = _named_rank(window)
        (nameless[window.facts.host, window.facts.pid] if rank is None else by_rank[rank]).append(
            window
        )
    if not nameless:
        return by_rank, []
    everything = [window for process in nameless.values() for window in process]
    if by_rank:
        cause = "its rank is in neither its header nor its name"
        return by_rank, warn_each("unreadable_file", (f"{w.path}: {cause}" for w in everything))
    firsts = [process[0] for process in nameless.values()]
    if not any(first.overlaps(other) for first, other in itertools.pairwise(firsts)):
        return {0: sorted(everything, key=lambda window: window.facts.first_ns)}, []
    # Processes that ran side by side are ranks. Numbers in their names give at least the order.
    processes = sorted(nameless.values(), key=lambda each: numbers_in_path(each[0].path))
    names = [f"{process[0].path.name} is rank {rank}" for rank, process in enumerate(processes)]
    return dict(enumerate(processes)), warn_each("rank_guessed", names)
