"""Follows the waits of a hung job to where they end."""

from __future__ import annotations

from collections import Counter
from itertools import chain
from typing import NamedTuple

import numpy as np

from tracecorr.analysis.failures.exits import ended_before_silence
from tracecorr.analysis.failures.pending import Pending, distinct, pending
from tracecorr.analysis.failures.places import by_rank, places
from tracecorr.analysis.replay.longest_path import components
from tracecorr.arrays import columns
from tracecorr.model.run import Run, missing_ranks

RENDEZVOUS = "process_group_init"
_FROZEN = ("stopped", "gpu_stalled")
_MESSAGES = ("send", "recv", "send_recv")
_WAITING = ("communicating", "awaiting_gpu")
# A rank in these phases has left its last collective, whether or not a GPU's end was recorded.
# Each has the cause that it stands for.
_ON_HOST = {"data": "data_loading", "checkpoint": "checkpoint"}


class Root(NamedTuple):
    """Where waits end. `involved` are the ranks that it is about, even if none can be blamed."""

    cause: str
    culprits: list[int]
    involved: list[int]
    operation: Pending | None = None


class WaitForGraph:
    """Ranks wait in operations, and operations for the members that they lack."""

    def __init__(self, run: Run) -> None:
        self.places, self.ended = places(run), ended_before_silence(run)
        self.states = {rank: row["state"] for rank, row in by_rank(run.silences).items()}
        # They take no part even in what they have entered.
        self.frozen = {*self.ended, *(r for r, state in self.states.items() if state in _FROZEN)}
        self.inside = pending(run)
        self._excuse_mismatched()
        self._add_rendezvous(run)
        self._leave_out_unreached()
        self.blocked = {
            rank: [operation for operation in operations if self._holds_up(operation)]
            for rank, operations in self.inside.items()
            if rank not in self.frozen
        }
        self._awaited = {each: self._lacking(each) for each in distinct(self.blocked)}
        self.roots = self._roots()
        self._jammed_in = {
            rank: root.operation
            for root in reversed(self.roots)
            if root.cause == "stuck_collective"
            for rank in root.involved
        }

    def waiting_in(self, rank: int) -> Pending | None:
        return next(iter(self.blocked.get(rank, [])), self._jammed_in.get(rank))

    def waits_for(self, operation: Pending) -> list[int]:
        return self._awaited.get(operation) or operation.unseen

    def _excuse_mismatched(self) -> None:
        """A GPU that alone stays in a collective is sound if the members disagree on that one."""
        for rank, operations in self.inside.items():
            if self.states.get(rank) == "gpu_stalled" and operations[0].versions:
                self.states[rank] = "communicating"
                self.frozen.discard(rank)

    def _leave_out_unreached(self) -> None:
        """A rank whose GPU could not be read seems to be in all that its host has queued. Its peers
        are not absent from those operations: nobody may have come so far."""
        unread = {rank for rank, state in self.states.items() if state == "gpu_unread"}
        if "awaiting_gpu" in self.states.values():
            for rank in unread.intersection(self.inside):
                reached = [each for each in self.inside.pop(rank) if {*each.inside} - unread]
                self.inside.update({rank: reached} if reached else {})

    def _add_rendezvous(self, run: Run) -> None:
        rendezvous = columns.categorical(run.phases, "name").among(RENDEZVOUS)
        calls = Counter(columns.ints(run.phases, "rank")[rendezvous].tolist())
        # A later call is the one that leaves the group.
        joining = [r for r, at in self.places.items() if at.phase == RENDEZVOUS and calls[r] == 1]
        operation = Pending("init_process_group", inside=joining, unseen=missing_ranks(run))
        for rank in joining:
            self.inside[rank] = [operation]

    def _lacking(self, operation: Pending) -> list[int]:
        if operation.versions:
            return operation.odd
        return sorted({*operation.absent, *self.frozen.intersection(operation.inside)})

    def _holds_up(self, operation: Pending) -> bool:
        if operation.versions or operation.absent:
            return True
        frozen = not self.frozen.isdisjoint(operation.inside)
        return not operation.left and (frozen or bool(operation.unseen))

    def _roots(self) -> list[Root]:
        """The gravest kind alone, as lesser ones are then likely to follow from it."""
        if mismatches := self._mismatches():
            return mismatches
        cycles = self._cycles()
        for cycle in cycles:
            # A rank that posted a receive and went off elsewhere is not waiting for it.
            away = [rank for rank in cycle if self._is_away(rank)]
            if away and any(self.states.get(rank) in _WAITING for rank in cycle):
                self.blocked.update({rank: [] for rank in away})
        roots = [self._deadlock(cycle) for cycle in (self._cycles() if cycles else ())]
        awaited = {rank for each in distinct(self.blocked) for rank in self._awaited[each]}
        jams = self._jams()
        awaited.difference_update(*(jam.involved for jam in jams))
        if absent := self._blamed(sorted(rank for rank in awaited if not self.blocked.get(rank))):
            roots.insert(0, self._absence(absent))
        if found := roots or self._unseen() or self._unequal_message(jams) or jams:
            return found
        # With nothing pending, a few stopped GPUs are stuck. All of them may wait, unrecorded.
        gpus = [rank for rank, state in self.states.items() if state == "awaiting_gpu"]
        few = len(self.places) == 1 or 2 * len(gpus) <= len(self.places)
        stopped = sorted(self.frozen - {*self.ended}) or self._blamed(sorted(gpus) if few else [])
        return [self._absence(stopped) if stopped else Root("unknown", [], [])]

    def _absence(self, culprits: list[int]) -> Root:
        """Its cause and its operation are the first culprit's."""
        first = culprits[0]
        if first in self.frozen:
            cause = "rank_exited" if first in self.ended else self.states[first]
        else:
            cause = _ON_HOST.get(self.places[first].phase or "", "never_entered")
        missed = (each for each in distinct(self.blocked) if first in self.waits_for(each))
        # The one that holds up the most ranks; of equals, the oldest.
        largest = max(missed, key=lambda each: len(each.inside), default=None)
        return Root(cause, culprits, culprits, largest)

    def _blamed(self, ranks: list[int]) -> list[int]:
        """A GPU that finishes nothing, and is in no communication that waits for others, is stuck.

        If a host is at fault too, the GPU is likelier to wait for it in a way that is not recorded.
        """
        gpus = [rank for rank in ranks if self.states.get(rank) == "awaiting_gpu"]
        # A host that blocks on a full launch queue may seem absent from what it could not record.
        unsure = {*gpus, *(r for r in ranks if gpus and self.states.get(r) == "gpu_unread")}
        if len(unsure) < len(ranks):
            return [rank for rank in ranks if rank not in unsure]
        self.states.update(dict.fromkeys(gpus, "gpu_stalled"))
        self.frozen.update(gpus)
        return gpus

    def _is_away(self, rank: int) -> bool:
        state = self.states.get(rank)
        if state == "awaiting_gpu":
            return False
        return state in ("elsewhere", "holding_gil") or self.places[rank].phase in _ON_HOST

    def _mismatches(self) -> list[Root]:
        """The first in each group: later ones follow from it."""
        first: dict[str | None, Pending] = {}
        for operation in sorted(distinct(self.blocked), key=lambda each: each.seq or 0):
            if operation.versions:
                first.setdefault(operation.group, operation)
        return list(map(_mismatch, first.values()))

    def _unequal_message(self, jams: list[Root]) -> list[Root]:
        """Only where nothing else explains a jam, since dumps may pair the wrong two ends."""
        for jam in jams:
            for operation in (each for rank in jam.involved for each in self.inside[rank]):
                if operation.unequal_ends:
                    operation.versions = operation.unequal_ends
                    return [_mismatch(operation)]
        return []

    def _cycles(self) -> list[list[int]]:
        """Sets of ranks that wait for each other and for nobody else."""
        # Operations are nodes too, or n ranks that wait for m would make n * m edges.
        size = max(self.places, default=0) + 1
        node = {operation: size + at for at, operation in enumerate(distinct(self.blocked))}
        edges = [(rank, node[each]) for rank, held in self.blocked.items() for each in held]
        edges += [(at, rank) for each, at in node.items() for rank in self._awaited[each]]
        if not edges:
            return []
        source, target = np.array(edges, np.int32).T
        part = components(target, source, size + len(node))
        closed = np.setdiff1d(part[source], part[source][part[source] != part[target]])
        return [np.flatnonzero(part[:size] == each).tolist() for each in closed]

    def _deadlock(self, cycle: list[int]) -> Root:
        (usual, count), *_ = Counter(self.blocked[rank][0] for rank in cycle).most_common()
        odd = [rank for rank in cycle if self.blocked[rank][0] is not usual]
        return Root("deadlock", odd if odd and count > len(odd) else cycle, cycle)

    def _unseen(self) -> list[Root]:
        """Ranks without data may merely wait, so one is blamed only where no other could be."""
        operations = [each for each in distinct(self.blocked) if each.unseen]
        unseen = sorted({rank for each in operations for rank in each.unseen})
        if not unseen:
            return []
        alone = {each.unseen[0] for each in operations if len(each.unseen) == 1}
        return [Root("missing_rank", unseen if alone == set(unseen) else [], unseen, operations[0])]

    def _jams(self) -> list[Root]:
        """Operations that all members entered, none finished, and none has gone past."""
        jams, unaddressed = [], []
        for operation in dict.fromkeys(each[0] for each in self.inside.values()):
            ranks = operation.inside
            if operation.left or self._holds_up(operation) or operation.group is None:
                continue
            if not any(self.blocked.get(rank) or self._is_away(rank) for rank in ranks):
                # A message with no known peer may well lack its other end.
                if operation.op in _MESSAGES and operation.seq is None:
                    unaddressed += ranks
                else:
                    jams.append(Root("stuck_collective", [], ranks, operation))
        # Hosts run ahead of their GPUs, into operations that only queue behind the first jam.
        first = [j for j in jams if all(self.inside[r][0] is j.operation for r in j.involved)]
        held = {rank for jam in first for rank in jam.involved}
        jams = first + [jam for jam in jams if held.isdisjoint(jam.involved)]
        return [Root("unknown", [], sorted(unaddressed)), *jams] if unaddressed else jams


def _mismatch(operation: Pending) -> Root:
    involved = sorted(chain(*operation.versions.values()))
    return Root("mismatched_collectives", operation.odd, involved, operation)
