"""Which operations are unfinished on some rank, and where each of their members stands."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from tracecorr.model.histories import Snapshot
from tracecorr.model.schemas import ONE_SIDED
from tracecorr.model.warnings import warn
from tracecorr.readers.formats.flight_recorder.dump import Dump, Work
from tracecorr.readers.io import limits
from tracecorr.text import wording

# A rank's later operations only queue behind these.
MOST_A_RANK = 64


class Positions:
    """`work` is each rank's part in those operations, with global peers."""

    def __init__(self, dumps: Mapping[int, Dump], where: Path) -> None:
        self._dumps = dumps
        listed = (rank for dump in dumps.values() for m in dump.members.values() for rank in m[-1:])
        self.world_size = max([*dumps, *listed]) + 1
        self.members, inferred = self._members()
        used = {name for dump in dumps.values() for name in dump.descriptions}
        limits.check_members(where, sum(len(self.members[name]) for name in used))
        self._issued = {rank: self._last_numbers(dump) for rank, dump in dumps.items()}
        self._least: dict[str, int] = {}
        self._unknown: set[int] = set()
        self._ids = {
            name: at for dump in dumps.values() for at, name in dump.names.items() if at >= 0
        }
        self._timed = any(dump.timed for dump in dumps.values())
        unfinished = {rank: self._unfinished(rank) for rank in dumps}
        # A kernel that has not started holds its peers up as if it had never been issued.
        self.work = {
            rank: self._addressed([w for w in own if w.started or not self._timed])
            for rank, own in unfinished.items()
        }
        entered = {rank for rank, own in self.work.items() if own}
        overtaken = self._add_those_who_finished()
        self.snapshots = [
            Snapshot(
                rank=rank,
                last_issued_ns=dump.work[-1].issued_ns if dump.work else None,
                queued=bool(unfinished[rank]),
                entered=rank in entered,
                overtaken=rank in overtaken and dump.on_gpu,
                frames=dump.frames,
            )
            for rank, dump in dumps.items()
        ]
        used = {work.group for own in self.work.values() for work in own}
        self.warnings = [
            *warn("groups_inferred", count=len(used & inferred)),
            *warn("progress_guessed", wording.numbered("rank", self._unknown), len(self._unknown)),
            *warn("messages_unseen", count=any(dump.hides_messages for dump in dumps.values())),
        ]

    def _members(self) -> tuple[dict[str, Sequence[int]], set[str]]:
        """Gloo lists no members, so a group of its is taken to be the ranks that used it."""
        everyone = range(self.world_size)
        known: dict[str, Sequence[int]] = {}
        users: dict[str, list[int]] = defaultdict(list)
        for rank, dump in self._dumps.items():
            known.update({name: members or everyone for name, members in dump.members.items()})
            for name, description in dump.descriptions.items():
                users[name].append(rank)
                if description == "default_pg":
                    known.setdefault(name, everyone)
        return {**users, **known}, set(users).difference(known)

    @staticmethod
    def _last_numbers(dump: Dump) -> dict[str, int]:
        return {work.group: work.seq for work in dump.work if work.peer is None}

    def _unfinished(self, rank: int) -> list[Work]:
        """With what only seems finished, because it failed: not all its members ever issued it."""
        dump = self._dumps[rank]
        found = [
            msgspec.structs.replace(work, finished=False)
            for work in dump.work
            if not work.finished or (work.op not in ONE_SIDED and work.seq > self._slowest(work))
        ]
        return found[:MOST_A_RANK]

    def _slowest(self, work: Work) -> int:
        """The number up to which all the group's members may have issued."""
        if work.group not in self._least:
            self._least[work.group] = min(
                (
                    self._issued[rank].get(work.group, 0 if self._dumps[rank].whole else 1 << 62)
                    for rank in self.members[work.group]
                    if rank in self._dumps
                ),
                default=1 << 62,
            )
        return self._least[work.group]

    def _addressed(self, unfinished: list[Work]) -> list[Work]:
        """A dump numbers no pair's messages, so the oldest unfinished send and receive pair up."""
        found, counted = [], Counter[tuple[str, str, int]]()
        for work in unfinished:
            members = self.members[work.group]
            if work.peer is None:
                found.append(work)
            elif work.peer < len(members):
                channel = work.group, work.op, work.peer
                counted[channel] += 1
                peer = members[work.peer]
                found.append(msgspec.structs.replace(work, peer=peer, seq=counted[channel]))
        return found

    def _add_those_who_finished(self) -> set[int]:
        """Returns the ranks whose oldest collective all others, half or more, have finished."""
        overtaken: set[int] = set()
        inside: dict[tuple[str, int], dict[int, Work]] = defaultdict(dict)
        for rank, own in self.work.items():
            for work in (work for work in own if work.peer is None):
                inside[work.group, work.seq][rank] = work
        oldest = {rank: own[0] for rank, own in self.work.items() if own}
        passed = {rank: self._passed(rank) for rank in self._dumps}
        for (group, seq), ranks in inside.items():
            others = [r for r in self.members[group] if r not in ranks and r in self._dumps]
            few = 2 * len(ranks) <= len(self.members[group])
            unknown = {rank for rank in others if passed[rank].get(group, 0) is None}
            self._unknown |= unknown
            done = [r for r in others if (passed[r].get(group) or 0) >= seq]
            done += unknown if len(ranks) < len(unknown) else ()
            work = msgspec.structs.replace(next(iter(ranks.values())), finished=True)
            for rank in done:
                self.work[rank].append(work)
            if few and len(done) + len(ranks) == len(self.members[group]):
                overtaken.update(rank for rank in ranks if oldest[rank] is ranks[rank])
        return overtaken

    def _passed(self, rank: int) -> dict[str, int | None]:
        """By group, the last collective that the rank finished; None if the dump cannot say."""
        dump = self._dumps[rank]
        found: dict[str, int | None] = {}
        if dump.on_gpu and not any(work.finished and work.peer is None for work in dump.work):
            ids = self._group_ids(dump)
            found = {name: dump.completed.get(ids.get(name, -1)) for name in dump.members}
        first = Counter[str]()
        for work in (work for work in dump.work if work.peer is None):
            first[work.group] += not work.finished
            if work.finished:
                found[work.group] = work.seq
            elif first[work.group] == 1:  # a group's operations finish in order
                found[work.group] = work.seq - 1
        return found

    def _group_ids(self, dump: Dump) -> dict[str, int]:
        """Names and numbers both count up as groups are made. Failing that, ask the peers."""
        own = {name: at for at, name in dump.names.items()}
        if len(dump.members) == len(dump.completed) and all(map(str.isdecimal, dump.members)):
            ordered = dict(zip(sorted(dump.members, key=int), sorted(dump.completed), strict=True))
            if own.items() <= ordered.items():
                return ordered
        return {**{name: at for name, at in self._ids.items() if at not in dump.names}, **own}
