"""Counts the collectives that run while our kernels are out, by their groups' sequence numbers."""

from __future__ import annotations

import collections
import os
import threading
from typing import Any, Callable, NamedTuple

from ... import records
from ...channels import Group
from ...recorder import Recorder
from . import backends

# A flight recorder holds 2,000 entries by default.
MAX_RUNS = 2048


class Run(NamedTuple):
    """Unrecorded collectives in a row: their numbers in the log, and their backends' own."""

    name: str
    group: Group
    numbers: range
    positions: dict[str, range]


class Tally:
    """One group. Its backends also count what we record in other ways, such as barriers."""

    def __init__(self, process_group: Any, group: Group) -> None:
        own = backends.of_group(process_group)
        if own is None:
            raise RuntimeError("a group of another backend was made in an untimed step")
        self.name, self.group, self.backends = str(process_group.group_name), group, own
        self.positions = [0] * len(own)
        # The thread that is issuing a recorded call, which moves the sequence number too.
        self.issuer: int | None = None
        if backends.NCCL in own:
            # Or its flight recorder could not tell a GPU that is in a collective from a stuck one.
            process_group._enable_collectives_timing()


class Tallies:
    """Hold `lock` for every call."""

    def __init__(self, recorder: Recorder, group_of: Callable[[Any], Group]) -> None:
        self._recorder, self._group_of = recorder, group_of
        self.runs: collections.deque[Run] = collections.deque(maxlen=MAX_RUNS)
        # Collectives that the log has yet to count.
        self._unwritten = 0
        # Whether the rank's last communication is the end of the last run.
        self.ends_unrecorded = False
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self.lock = threading.RLock()
        self.counting = False
        self._tallies: dict[Any, Tally] = {}

    def begin(self) -> None:
        """Call it as the kernels have gone."""
        self._tallies = {each: Tally(each, self._group_of(each)) for each in backends.groups()}
        for tally in self._tallies.values():
            tally.positions = backends.positions(tally.backends)
        self.counting = True

    def end(self, now: int) -> None:
        """Call it as they are back. It lets go of the groups, which may be about to end."""
        self.write(now, always=False)
        self.counting, self._tallies, self.ends_unrecorded = False, {}, False

    def write(self, now: int, always: bool) -> bool:
        """Whether there were any."""
        self._catch_up()
        count, self._unwritten = self._unwritten, 0
        if count or always:
            self._recorder.emit(records.UNTIMED, now, count)
        return count > 0

    def before_recorded(self, process_group: Any) -> None:
        """A call that is still recorded takes the number after those that were not."""
        self._catch_up()
        self.ends_unrecorded = False
        if tally := self._tallies.get(process_group):
            tally.issuer = threading.get_ident()

    def after_recorded(self, process_group: Any) -> None:
        if tally := self._tallies.get(process_group):
            tally.positions, tally.issuer = backends.positions(tally.backends), None

    def _catch_up(self) -> None:
        for each in backends.groups() if self.counting else ():
            tally = self._tallies.get(each)
            if tally is None:
                tally = self._tallies[each] = Tally(each, self._group_of(each))
            if tally.issuer is not None:
                if tally.issuer != threading.get_ident():
                    continue
                self.after_recorded(each)  # the call has raised
            before, tally.positions = tally.positions, backends.positions(tally.backends)
            if count := sum(tally.positions) - sum(before):
                spans = zip(tally.backends, before, tally.positions)
                positions = {name: range(old + 1, new + 1) for name, old, new in spans}
                self.runs.append(Run(tally.name, tally.group, tally.group.skip(count), positions))
                self._unwritten += count
                self.ends_unrecorded = True
