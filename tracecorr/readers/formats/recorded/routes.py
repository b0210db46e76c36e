"""Counts a log's sends and receives by block, so that those of any part can be numbered.

A message is matched by how many its route had carried before it. A receive from any rank belongs to
the route that its wait names, but takes its turn where it was issued.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tracecorr.arrays.columns import Ints
from tracecorr.arrays.grouping import find, order_by, pick, run_starts
from tracecorr_collectors import records

# A channel of sends or of receives, and the address: the peer and the tag, or -1 for any.
Route = tuple[int, int]
# Stands for any block that the log has dropped.
DROPPED = -1


class Placed(NamedTuple):
    """Records of one kind in the order of the file, and the block of each."""

    rows: npt.NDArray[Any]
    block: Ints


class Messages(NamedTuple):
    """For each, its id, its address if that is known, and its turn on its route."""

    ref: Ints
    address: Ints
    number: Ints


@dataclass
class Routes:
    channels: list[int] = field(default_factory=list)
    carried: dict[Route, int] = field(default_factory=dict)
    # For each block that has messages, how many each of its routes had carried before it.
    before: dict[int, dict[Route, int]] = field(default_factory=dict)
    # By id, the block and channel of each receive from any rank whose wait is yet to come.
    pending: dict[int, tuple[int, int]] = field(default_factory=dict)
    # By block and id, the addresses of those whose wait came in a later block.
    late: dict[int, dict[int, int]] = field(default_factory=dict)

    def __copy__(self) -> Routes:
        """A block's own entries are shared, so they are replaced and never changed."""
        return Routes(*(each.copy() for each in vars(self).values()))

    def after(self, gone: int, moved: int) -> Routes:
        """Without so many first blocks, and with that added to the numbers of the rest."""
        before = {at + moved: own for at, own in self.before.items() if at >= gone}
        late = {at + moved: own for at, own in self.late.items() if at >= gone}
        pending = {
            ref: (at + moved if at >= gone else DROPPED, channel)
            for ref, (at, channel) in self.pending.items()
        }
        before = {DROPPED: {}, **before} if pending else before
        return Routes(self.channels.copy(), self.carried.copy(), before, pending, late)

    def add(self, issues: Placed, awaits: Placed) -> None:
        """From the blocks that follow."""
        if self.pending:
            refs = np.array(list(self.pending), np.int64)
            address, block = _answers(refs, awaits)
            for ref, to in zip(
                refs[block >= 0].tolist(), address[block >= 0].tolist(), strict=True
            ):
                self._count_late(ref, to)
        ref, block, channel, address = self._messages(issues)
        self.before |= {at: {} for at in block[run_starts(block)].tolist()}
        if len(wild := np.flatnonzero(address < 0)):
            address[wild], told_in = _answers(ref[wild], awaits)
            for row in wild[told_in < 0].tolist():
                self.pending[int(ref[row])] = int(block[row]), int(channel[row])
            for row in wild[told_in > block[wild]].tolist():
                self.late.setdefault(int(block[row]), {})[int(ref[row])] = int(address[row])
        for (at, name, to), count in zip(*_by_route(block, channel, address)[1:], strict=True):
            self.before[at][name, to] = before = self.carried.get((name, to), 0)
            self.carried[name, to] = before + int(count)

    def numbered(self, issues: Placed, awaits: Placed) -> Messages:
        """From some whole blocks."""
        ref, block, channel, address = self._messages(issues)
        if len(wild := np.flatnonzero(address < 0)):
            address[wild], told_in = _answers(ref[wild], awaits)
            for row in wild[told_in < 0].tolist():
                address[row] = self.late.get(int(block[row]), {}).get(int(ref[row]), -1)
        order, routes, counts = _by_route(block, channel, address)
        before = [self.before.get(at, {}).get((name, to), 0) for at, name, to in routes]
        shift = np.array(before, np.int64) - counts.cumsum() + counts
        return Messages(ref[order], address[order], shift.repeat(counts) + np.arange(len(order)))

    def _messages(self, issues: Placed) -> tuple[Ints, Ints, Ints, Ints]:
        rows, is_message = issues.rows, np.zeros(records.MAX_NAMES + 1, bool)
        is_message[self.channels] = True
        own = is_message.take(rows["name"]).nonzero()[0]
        ref, channel = (rows[name][own].astype(np.int64) for name in ("ref", "name"))
        return ref, issues.block[own], channel, rows["b"][own]

    def _count_late(self, ref: int, address: int) -> None:
        """The receives that were issued since move one turn back."""
        block, channel = self.pending.pop(ref)
        route = channel, address
        before = self.carried.get(route, 0)
        self.carried[route] = before + 1
        for at in range(next(reversed(self.before)), block, -1):
            if route in self.before.get(at, ()):
                before = self.before[at][route]
                self.before[at] = {**self.before[at], route: before + 1}
        self.before[block] = {route: before, **self.before[block]}
        self.late[block] = {**self.late.get(block, {}), ref: address}


def _answers(refs: Ints, awaits: Placed) -> tuple[Ints, Ints]:
    """The address that each one's first successful wait gave, and that wait's block; or -1."""
    rows = np.flatnonzero(awaits.rows["flags"] & records.FAILED == 0)
    known, first = np.unique(awaits.rows["ref"][rows], return_index=True)
    at = pick(rows[first], find(known.astype(np.int64), refs), -1)
    return pick(awaits.rows["b"], at, -1), pick(awaits.block, at, -1)


def _by_route(*keys: Ints) -> tuple[Ints, list[tuple[int, ...]], Ints]:
    """The rows in order of their keys, the distinct keys, and how many rows have each."""
    order = order_by(*keys)
    ordered = [key[order] for key in keys]
    first = run_starts(*ordered).nonzero()[0]
    distinct = list(zip(*(key[first].tolist() for key in ordered), strict=True))
    return order, distinct, np.concatenate([first[1:], [len(order)]])[: len(first)] - first
