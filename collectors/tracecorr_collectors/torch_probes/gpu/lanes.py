"""Which collectives a stream, an event or a Work comes after, and which of them nobody awaited.

A lane is whatever runs its operations in order: a stream, or one Work of the backend's.
A position is a vector clock: for each lane, the id of the last collective that precedes it.
"""

from __future__ import annotations

import collections
from typing import Any, Dict, Hashable

Position = Dict[Hashable, int]

# A job that never waits for its sends must not grow our memory.
MAX_KEPT = 4096


class Lanes:
    def __init__(self) -> None:
        self._unawaited: dict[Hashable, collections.deque[int]] = {}
        # Of lanes and events. A position is replaced and never changed, so they can share it.
        self._positions: dict[Hashable, Position] = {}

    def __bool__(self) -> bool:
        """Whether anything is left to wait for."""
        return bool(self._unawaited)

    def position(self, key: Hashable) -> Position:
        return self._positions.get(key, {})

    def everything(self) -> Position:
        return {lane: refs[-1] for lane, refs in self._unawaited.items()}

    def place(self, key: Hashable, position: Position) -> None:
        self._positions.pop(key, None)
        if position:
            self._positions[key] = position
            _trim(self._positions)

    def join(self, lane: Hashable, position: Position) -> None:
        """The lane goes on only once it has come to this position."""
        own = self.position(lane)
        merged = {key: max(own.get(key, 0), position.get(key, 0)) for key in (*own, *position)}
        self.place(lane, {key: ref for key, ref in merged.items() if self._lacks(key, ref)})

    def run(self, lane: Hashable, ref: int) -> None:
        self._unawaited.setdefault(lane, collections.deque(maxlen=MAX_KEPT)).append(ref)
        _trim(self._unawaited)
        self.join(lane, {lane: ref})

    def awaited(self, position: Position) -> list[int]:
        """The collectives before this position that no earlier call has given."""
        found = []
        for lane, ref in position.items():
            while self._lacks(lane, ref):
                found.append(self._unawaited[lane].popleft())
                if not self._unawaited[lane]:
                    del self._unawaited[lane]
        if not self._unawaited:
            self._positions.clear()
        return found

    def _lacks(self, lane: Hashable, ref: int) -> bool:
        refs = self._unawaited.get(lane)
        return refs is not None and refs[0] <= ref


def _trim(kept: dict[Hashable, Any]) -> None:
    if len(kept) > MAX_KEPT:
        del kept[next(iter(kept))]
