"""Writes communications down, for any library that has groups of ranks."""

from __future__ import annotations

from . import records
from .recorder import Recorder

_pack = records.RECORD.pack


class Group:
    """Its methods take ranks as the group counts them, and record them as the job does."""

    def __init__(self, recorder: Recorder, name: str, members: list[int]) -> None:
        self._recorder, self._members = recorder, members
        self._description = {"group": name, "members": records.pack_members(members)}
        # Of its collectives so far.
        self.count = 0
        self._channels: dict[tuple[str, int | None], int] = {}

    def collective(self, now: int, op: str, root: int | None, size: int, flags: int) -> int:
        """Gives the operation's id."""
        size = 0 if op == "barrier" else size
        self.count += 1
        return self._issue(now, op, root, size, self.count - 1, flags)

    def skip(self, count: int) -> range:
        """So many collectives went unrecorded. Gives their numbers."""
        self.count += count
        return range(self.count - count, self.count)

    def recalled(self, time: int, op: str, number: int) -> int:
        """Records one of those after all. Its size and root are not known."""
        return self._issue(time, op, None, -1, number, records.RECALLED)

    def message(self, now: int, op: str, address: int, size: int, flags: int) -> int:
        return self._issue(now, op, None, size, address, flags)

    def address(self, peer: int, tag: int) -> int:
        """Negative if the peer is not known yet."""
        return self._member(peer) << 32 | tag & 0xFFFFFFFF

    def _member(self, rank: int) -> int:
        return self._members[rank] if 0 <= rank < len(self._members) else -1

    def _issue(self, now: int, op: str, root: int | None, size: int, order: int, flags: int) -> int:
        recorder, channel = self._recorder, self._channels.get((op, root))
        if channel is None:
            value = {"op": op, "root": None if root is None else self._member(root)}
            channel = self._channels[op, root] = recorder.name({**value, **self._description})
        ref = next(recorder.refs)
        recorder.write(_pack(now, size, order, ref, channel, flags, records.ISSUE))
        if now >= recorder.next_anchor:
            recorder.anchor()
        return ref
