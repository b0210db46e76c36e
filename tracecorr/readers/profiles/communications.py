"""A trace's communications: kernels on a GPU, or gloo's work on its threads."""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.arrays.intervals import Intervals
from tracecorr.infer.awaits import in_pauses
from tracecorr.readers.profiles.events import Details, Events
from tracecorr.readers.profiles.host import Host
from tracecorr.readers.profiles.spill import Slice
from tracecorr.readers.profiles.vocabulary import Kind, Role

# Shorter pauses between operators are Python at work.
LEAST_PAUSE_NS = 100_000

Columns = dict[str, Any]


def on_device(
    kernels: Events,
    launch: Ints,
    track: Ints,
    host: Host,
    details: Sequence[Details],
    names: Sequence[str],
) -> Columns:
    """A kernel's name can hide its operation, so the calls around its launch are asked first."""
    around = {
        role: host.having(role) for role in (Role.DETAILS, Role.BACKEND, Role.ISSUE, Role.MARK)
    }
    found = {role: _enclosing(events, track, launch) for role, events in around.items()}
    described = [pick(around[role]["details"], found[role], 0) for role in list(around)[:3]]
    own = kernels["details"]
    informed = np.array([each.group is not None or each.bytes is not None for each in details])[own]
    seq = pick(around[Role.DETAILS]["seq"], found[Role.DETAILS])
    marks = np.array(
        [int(names[name].rpartition("#")[2]) for name in around[Role.MARK]["name"]], np.int64
    )
    return {
        **_merged(details, np.where(informed, own, 0), *described, own),
        "seq": np.where(kernels["seq"] != NULL, kernels["seq"], seq),
        "start_ns": kernels["start"],
        "end_ns": kernels["end"],
        "launch": launch,
        "mark": pick(marks, found[Role.MARK]),
    }


class OnHost:
    """Gloo's operations, and the pauses of the threads that issued them: those are the waits."""

    def __init__(self, host: Host, details: Sequence[Details], names: Sequence[str]) -> None:
        work = host.having(Role.BACKEND)
        on_cpu = [names[name].startswith(("gloo:", "mpi:")) for name in work["name"]]
        self._work, self._details = work.compress(np.array(on_cpu, bool)), details
        self._issues = host.having(Role.ISSUE)
        self._issue = _issue_of_each(self._work, self._issues, details)
        self._track = pick(self._issues["track"], self._issue, -1)
        self._blocking = host.having(Role.ISSUE, Role.WAIT)
        self._busy: dict[int, list[Intervals]] = {t: [] for t in set(self._track.tolist()) - {-1}}

    def add(self, piece: Slice) -> None:
        for track, busy in self._busy.items():
            rows = (
                piece.fresh
                & (piece.events["track"] == track)
                & (piece.events["kind"] == Kind.OPERATOR)
            )
            start, end = piece.events["start"][rows], piece.events["end"][rows]
            # An operator that issues or awaits a communication may be blocked inside.
            calls = self._blocking["start"][self._blocking["track"] == track]
            working = np.searchsorted(calls, start) == np.searchsorted(calls, end, "right")
            busy.append(Intervals.union(start[working], end[working] + LEAST_PAUSE_NS))

    def columns(self) -> Columns:
        work, issue = self._work, self._issue
        start = np.where(issue >= 0, pick(self._issues["start"], issue), work["start"])
        await_start, await_end = np.full((2, len(work)), NULL)
        for track, parts in self._busy.items():
            busy = Intervals.union(*map(np.concatenate, zip(*parts, strict=True)))
            rows = np.flatnonzero(self._track == track)
            pauses = np.append(NULL, busy.end - LEAST_PAUSE_NS), np.append(busy.start, -(NULL + 1))
            await_start[rows], await_end[rows] = in_pauses(*pauses, start[rows], work["end"][rows])
        issued = pick(self._issues["details"], issue, 0)
        return {
            **_merged(self._details, issued, work["details"]),
            "start_ns": start,
            "end_ns": work["end"],
            "await_start_ns": await_start,
            "await_end_ns": await_end,
            "launch": start,
        }


def _issue_of_each(work: Events, issues: Events, details: Sequence[Details]) -> Ints:
    """Gloo starts operations of a kind in the order of their issue."""

    def kinds(events: Events) -> list[str | None]:
        ops = (details[at].op for at in events["details"].tolist())
        # It carries a reduce-scatter out as an all-reduce.
        return ["all_reduce" if op == "reduce_scatter" else op for op in ops]

    pending: dict[str | None, deque[int]] = defaultdict(deque)
    issued, seen, found = kinds(issues), 0, []
    before = np.searchsorted(issues["start"], work["start"], "right").tolist()
    for kind, upto in zip(kinds(work), before, strict=True):
        for at in range(seen, upto):
            pending[issued[at]].append(at)
        seen = upto
        latest = upto - 1 if upto and issued[upto - 1] == kind else -1
        found.append(pending[kind].popleft() if pending[kind] else latest)
    return np.array(found, np.int64)


def _enclosing(spans: Events, track: Ints, time: Ints) -> Ints:
    found = np.full(len(time), -1)
    for thread in np.unique(spans["track"]):
        rows, asked = np.flatnonzero(spans["track"] == thread), track == thread
        at = Intervals(spans["start"][rows], spans["end"][rows] + 1).holding(time[asked])
        found[asked] = pick(rows, at, -1)
    return found


def _merged(details: Sequence[Details], *sources: Ints) -> Columns:
    """Each field from the first source that has it."""
    combinations, rows = np.unique(np.stack(sources, axis=1), axis=0, return_inverse=True)
    merged = [
        Details(
            *(
                next((v for v in field if v is not None), None)
                for field in zip(*(details[at] for at in each), strict=True)
            )
        )
        for each in combinations.tolist()
    ]
    return {"details": (merged, rows.ravel())}


def members(text: str | None) -> list[int] | None:
    """None also where the profiler shortened a long list with "..."."""
    try:
        return [int(rank) for rank in json.loads(text or "")] or None
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
