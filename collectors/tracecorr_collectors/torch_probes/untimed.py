"""Accounts for the collectives that run while our kernels are out, from what gloo itself keeps.

A group's sequence number tells how many there were, and the flight recorder which are pending.
"""

from __future__ import annotations

import collections
import json
import math
import os
import sys
import threading
import time
import weakref
from _thread import start_new_thread
from time import monotonic_ns
from typing import Any, Callable, Container, NamedTuple

import torch
import torch.distributed as dist

from .. import host, records
from ..channels import Group
from ..guard import Guard
from ..loop import Loop
from .operators import COUNTABLE

# Reading the flight recorder holds the job up for some 50 ms, so it waits for a silence this long.
PATIENCE_S = 5.0
# Looks in one such silence. The watchdog sees progress only as often.
LOOKS, SHORTEST_LOOK_S = 4, 0.01
MAX_RUNS = 1024
OPS = {f"gloo:{op}": op for op in COUNTABLE}


class Entry(NamedTuple):
    """Of the flight recorder. `position` is the group's sequence number once it was issued."""

    group: str
    position: int
    op: str
    retired: bool
    wall_ns: int
    timeout_ns: int


class Tally:
    """One group. Gloo counts messages and parts of collectives too, so its numbers are not ours."""

    def __init__(self, process_group: Any, group: Group, position: int) -> None:
        self.of, self.name = weakref.ref(process_group), str(process_group.group_name)
        self.group, self.position = group, position
        # The positions of unrecorded collectives, and our number for the first of each run.
        self.runs: collections.deque[tuple[range, int]] = collections.deque(maxlen=MAX_RUNS)
        self.last = 0
        # The thread that is issuing a recorded call, which moves the sequence number too.
        self.issuer: int | None = None
        self.told: set[int] = set()

    def number(self, position: int) -> int | None:
        return next(
            (first + run.index(position) for run, first in self.runs if position in run), None
        )


class Pending(NamedTuple):
    tally: Tally
    position: int
    ref: int
    deadline: int


class Untimed:
    def __init__(self, loop: Loop, guard: Guard, group_of: Callable[[Any], Group]) -> None:
        recorder, self._lifeline = loop.recorder, loop.lifeline
        self._recorder, self._group_of, self._guarded_look = recorder, group_of, guard(self._look)
        self._tallies: dict[int, Tally] = {}
        # Collectives that the log has yet to count, and those that it shows as pending.
        self._count = 0
        self._pending: list[Pending] = []
        self._quiet_looks = 0
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        recorder.before_close.append(guard(self._close))

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._counting = self._watching = False

    def begin(self) -> None:
        """Call it as the kernels have gone."""
        with self._lock:
            self._tallies = {
                id(each): Tally(each, self._group_of(each), position(each)) for each in groups()
            }
            self._counting, self._quiet_looks = True, 0
        if not self._watching:
            self._watching = True
            with host.signals_blocked():
                start_new_thread(self._watch, ())

    def end(self, now: int) -> None:
        """Call it as they are back."""
        with self._lock:
            if self._counting:
                for tally in self._tallies.values():
                    tally.issuer = None
                self._catch_up()
                if self._count:
                    self._write_count(now)
            self._counting = False

    def step_ended(self, now: int) -> None:
        with self._lock:
            if self._counting:
                self._catch_up()
                self._write_count(now)
                self._quiet_looks = 0
                while self._pending:
                    self._recorder.emit(records.DONE, now, ref=self._pending.pop().ref)

    def before_recorded(self, process_group: Any) -> None:
        """A call that is still recorded takes the number after those that were not."""
        with self._lock:
            if self._counting:
                self._catch_up()
                if tally := self._tallies.get(id(process_group)):
                    tally.issuer = threading.get_ident()

    def after_recorded(self, process_group: Any) -> None:
        with self._lock:
            if tally := self._tallies.get(id(process_group)):
                tally.position, tally.issuer = position(process_group), None

    def leaving(self, now: int, failing: bool) -> None:
        """A group is about to go, or the rank."""
        with self._lock:
            if self._counting:
                self._catch_up()
                if failing:
                    self._tell(now, failing)
                else:
                    self._finish_passed(now)
                if self._count:
                    self._write_count(now)

    def _close(self, now: int) -> None:
        with self._lock:
            self.leaving(now, hasattr(sys, "last_value"))
            self._counting = False  # a thread that is in torch as Python shuts down would abort

    def _catch_up(self) -> None:
        for each in groups():
            tally = self._tallies.get(id(each))
            if tally is None or tally.of() is not each:
                if not is_gloo(each):
                    raise RuntimeError("a group of another backend was made in an untimed step")
                tally = self._tallies[id(each)] = Tally(each, self._group_of(each), 0)
            # If this thread is the issuer, its call has raised.
            if tally.issuer not in (None, threading.get_ident()):
                continue
            tally.issuer = None
            run = range(tally.position + 1, position(each) + 1)
            if run:
                tally.runs.append((run, tally.group.skip(len(run))))
                tally.position = tally.last = run[-1]
                self._count += len(run)

    def _write_count(self, now: int) -> None:
        count, self._count = self._count, 0
        self._recorder.emit(records.UNTIMED, now, count)

    def _watch(self) -> None:
        hang_timeout = self._recorder.settings.hang_timeout or math.inf
        while True:
            # Well before the watchdog reports, which may be at half of the job's own timeout.
            patience_s = min(PATIENCE_S, hang_timeout / 4, self._lifeline.timeout_s / 8)
            time.sleep(max(patience_s / LOOKS, SHORTEST_LOOK_S))
            with self._lock:
                if self._counting:
                    self._guarded_look()

    def _look(self, now: int) -> None:
        """In a long step, collectives show progress. In a silence, the pending ones show a hang."""
        self._quiet_looks += 1
        if self._quiet_looks == 1:
            return
        self._catch_up()
        if self._count:
            self._write_count(now)
            self._quiet_looks = 1
        elif self._quiet_looks == 1 + LOOKS:
            self._tell(now, False)

    def _tell(self, now: int, failing: bool) -> None:
        """Records the pending collectives, and how far the rank has come in each group."""
        entries, to_monotonic = flight_recorder(), monotonic_ns() - time.time_ns()
        tallies = {tally.name: tally for tally in self._tallies.values() if tally.runs}
        self._finish_passed(now, {(e.group, e.position) for e in entries if not e.retired})
        for entry in entries:
            tally = tallies.get(entry.group)
            if tally is None or entry.position in tally.told:
                continue
            if entry.retired and entry.position != tally.last:
                continue
            number, start = tally.number(entry.position), min(entry.wall_ns + to_monotonic, now)
            if number is None:
                continue
            tally.told.add(entry.position)
            ref = tally.group.missed(start, entry.op, number)
            self._count -= 1
            if not entry.retired:
                self._pending.append(Pending(tally, entry.position, ref, start + entry.timeout_ns))
            elif not (failing and now - start >= entry.timeout_ns):
                self._recorder.emit(records.DONE, start, ref=ref)
        if self._count:
            self._write_count(now)

    def _finish_passed(self, now: int, running: Container[tuple[str, int]] = ()) -> None:
        """One that failed is retired too, so only a later one shows that it went well."""
        pending, self._pending = self._pending, []
        for each in pending:
            passed = each.position < each.tally.last and now < each.deadline
            if passed and (each.tally.name, each.position) not in running:
                self._recorder.emit(records.DONE, now, ref=each.ref)
            else:
                self._pending.append(each)


def groups() -> list[Any]:
    return list(dist.distributed_c10d._world.pg_map)


def is_gloo(process_group: Any) -> bool:
    """Whether gloo alone serves it, with no wrapper."""
    if type(process_group) is not dist.ProcessGroup or process_group._get_backend_name() != "gloo":
        return False
    backends = [process_group._get_backend(device) for device in process_group._device_types]
    one = len(set(map(id, backends))) == 1
    return one and type(backends[0]) is getattr(dist, "ProcessGroupGloo", None)


def position(process_group: Any) -> int:
    return process_group._get_sequence_number_for_group()  # type: ignore[no-any-return]


def flight_recorder() -> list[Entry]:
    """It is empty if it is off, or if this torch keeps none for gloo."""
    dump = getattr(torch._C._distributed_c10d, "_dump_fr_trace_json", None)
    # Made small one by one, or their dictionaries would set off a full garbage collection.
    found: list[Entry] = json.loads(dump(), object_hook=_entry).get("entries", []) if dump else []
    return [entry for entry in found if type(entry) is Entry]


def _entry(fields: dict[str, Any]) -> Any:
    if not {"op_id", "retired", "timeout_ms"} <= fields.keys():
        return fields
    return Entry(
        group=fields["process_group"][0],
        position=fields["op_id"],
        op=OPS.get(fields["profiling_name"].replace("sparse_", ""), "unknown"),
        retired=fields["retired"],
        wall_ns=fields["time_created_ns"],
        timeout_ns=fields["timeout_ms"] * 1_000_000,
    )
