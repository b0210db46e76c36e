"""One process's log: what its notes say of it, and the records of any part of it."""

from __future__ import annotations

import copy
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tracecorr.arrays.columns import FAR, NULL, Bools, Ints
from tracecorr.arrays.grouping import run_starts
from tracecorr.errors import InputError
from tracecorr.model.warnings import warn
from tracecorr.readers.formats.recorded import index
from tracecorr.readers.formats.recorded.index import BLOCK, Rows
from tracecorr.readers.formats.recorded.index import RECORD as RECORD
from tracecorr.readers.formats.recorded.routes import Messages
from tracecorr.readers.formats.recorded.scan import Scan, scan
from tracecorr.text.wording import MAX_RANK
from tracecorr_collectors import records

BATCH = np.dtype(
    [
        *[("time", "<i8"), ("shape", "<u4", records.BATCH_DIMENSIONS)],
        *[("dimensions", "<u2"), ("flags", "u1"), ("kind", "u1")],
    ]
)
Records = dict[int, Rows]

PIECE_BLOCKS = 128
# A GPU that is further behind its host is not being timed.
MOST_AHEAD_NS = 30 * 10**9
_PROCESS_FIELDS: dict[str, type] = {
    "host": str,
    "clock": str,
    "launch": str,
    "environment": dict,
    "software": dict,
}
_PROCESS_FIELDS |= dict.fromkeys(("rank", "pid", "wall_ns", "started_ns"), int)


def is_log(path: Path) -> bool:
    if path.suffix == records.LOG_SUFFIX:
        return True  # so that a damaged one is reported, not passed over
    try:
        with path.open("rb") as file:
            return file.read(len(records.MAGIC)) == records.MAGIC
    except OSError:
        return False


# Format 2 sampled steps only for a GPU with one queue, and always at this rate.
UNNOTED_PERIOD = 6


class Log:
    """Keeps only notes and an index, so that many ranks' logs can be sorted before any is read.

    Given the same log as it was `earlier`, it scans only what has been added since.
    """

    def __init__(self, path: Path, earlier: Log | None = None) -> None:
        self._scan: Scan = scan(path, earlier._scan if earlier else None)
        self.path, self._file, self.view = path, self._scan.file, self._scan.file.view
        self._index = found = self._scan.whole
        self.version, self.notes = self._scan.version, found.notes
        self.started_ns = found.started_ns
        # A running job appends. Later records may use names that these notes lack.
        self.size = found.used * records.RECORD_SIZE
        # The blocks and the times that `records` gives.
        self._blocks: Ints | None = None
        self.times = -FAR, FAR
        # The starts of phases that began before those times, and have not ended.
        self._under_way = found.unfinished[:0]
        self.process = next(iter(self.notes["process"]), {})
        if not all(isinstance(self.process.get(k), t) for k, t in _PROCESS_FIELDS.items()):
            raise InputError(f"{path}: the log's description of its process is cut off or damaged")
        self.joined: dict[str, Any] = next(reversed(self.notes["joined"]), {})
        self.is_agent = "agent_of" in self.process
        job = self.process.get("agent_of", self.joined.get("job"))
        self.job = None if job is None else str(job)
        # The names under which its agents may have run.
        self.jobs = {
            self.process["launch"],
            *(str(note.get("job")) for note in self.notes["joined"]),
        }
        self.gpu = next((str(note.get("uuid")) for note in reversed(self.notes["gpu"])), None)
        self.rank = self.joined.get("rank", self.process["rank"])
        claimed = records.claimed_size(self.process["environment"])
        self.world_size = self.joined.get("world_size", claimed)
        if not all(isinstance(n, int) and 0 <= n <= MAX_RANK for n in (self.rank, self.world_size)):
            raise InputError(f"{path}: the log's rank or world size is not in 0-{MAX_RANK}")
        named = (note for note in self.notes["name"] if type(note.get("id")) is int)
        self.names: dict[int, Any] = {note["id"]: note.get("value") for note in named}
        self.warnings = warn("truncated_file", path.name, found.torn)
        self.warnings += warn("damaged_records", path.name, found.damaged_records)
        self.damaged = found.damaged_records > 0
        self.exit_flags = found.exit_flags
        # When it was last written to, by its own host's clock.
        self.last_wall_ns = 0
        # What to add to one of its times for the wall clock's.
        self.to_wall_ns: int = self.process["wall_ns"] - self.process["started_ns"]
        if len(found.anchors):
            (first, last), (first_wall, last_wall) = (
                found.anchors[field].tolist() for field in ("time", "a")
            )
            self.to_wall_ns = first_wall - first
            # In format 1 an agent's log has only one anchor, at its start.
            self.last_wall_ns = last_wall + max(found.last_sample_ns - last, 0)
        # A script that marks its own steps overrules the probes.
        self._marked = int(len(found.steps[records.MANUAL]) > 0)
        ends = found.steps[self._marked]
        self.has_steps = len(ends) > 0
        self.steps = range(int(ends["a"][0]), int(ends["a"][-1]) + 1) if len(ends) else range(0)
        self.mean_step_ns = (
            float(np.ptp(ends["time"])) / max(len(self.steps) - 1, 1) if len(ends) else 0
        )
        # A log may lack its older records. A step is read from the end of the second before it.
        self.dropped_bytes = found.dropped_bytes
        self.first_kept_step = found.dropped_steps[self._marked] + 3 if self.dropped_bytes else 0
        self.divisible = not found.lost_count and not self.notes["excerpt"]
        self.has_left = self._has_left()
        # At its sparsest, the rank timed one step in so many.
        noted = [note.get("period") for note in self.notes["sampling"]]
        warned = any(note.get("code") == "steps_sampled" for note in self.notes["warning"])
        periods = [each for each in noted if type(each) is int and 0 < each < 1 << 20]
        self.period: int = max(periods, default=UNNOTED_PERIOD if warned else 1)
        # Whether it left collectives out in the others, and not just its GPU's marks.
        self.rests = any(not note.get("one_queue") for note in self.notes["sampling"])

    def name(self, number: int) -> str:
        value = self.names.get(number)
        return value if isinstance(value, str) else "unnamed"

    def numbers(self, name: str | None) -> list[int]:
        return [number for number, each in self.names.items() if each == name]

    def channels(self) -> dict[int, dict[str, Any]]:
        """The names that describe communications: their operation, group and root."""
        return {number: each for number, each in self.names.items() if isinstance(each, dict)}

    def between(self, first_ns: int, last_ns: int) -> Log:
        """The same log, with all its notes but only the records that touch those times."""
        part, blocks = copy.copy(self), self._index.blocks
        part.times = first_ns, last_ns
        part._blocks = np.flatnonzero(
            (blocks["first_ns"] <= last_ns) & (blocks["last_ns"] >= first_ns)
        )
        part.size = min(self.size, len(part._blocks) * BLOCK * records.RECORD_SIZE)
        return part

    def pieces(self, first_ns: int, last_ns: int) -> Iterator[tuple[Log, bool]]:
        """In order and each small enough to hold, with whether it touches those times."""
        blocks = np.arange(len(self._index.blocks)) if self._blocks is None else self._blocks
        edges = self._index.blocks[blocks]
        within = (edges["first_ns"] <= last_ns) & (edges["last_ns"] >= first_ns)
        starts = np.flatnonzero(run_starts(within, blocks // PIECE_BLOCKS)).tolist()
        for first, stop in itertools.pairwise([*starts, len(blocks)]):
            part = copy.copy(self)
            part._blocks, part.size = blocks[first:stop], (stop - first) * BLOCK * RECORD.itemsize
            yield part, bool(within[first])

    def training_times(self) -> tuple[int, int]:
        """About when the steps that are read began and ended. With none, all that is read."""
        if not self.has_steps:
            return self.times
        first, last = self._index.steps[self._marked]["time"].tolist()
        return max(self.times[0], first - int(self.mean_step_ns)), min(self.times[1], last)

    def tail(self, count: int) -> Log:
        """With at least so many of its last records."""
        part = copy.copy(self)
        part._blocks = np.arange(max(self._index.used - count, 0) // BLOCK, len(self._index.blocks))
        return part

    def around(self, steps: range) -> Log:
        """With those steps and one on either side, which hold the partners of what crosses over."""
        before, after = range(min(steps.start, self.steps.stop) - 1), range(steps.stop, FAR)
        # The nearest that are there, as damage may have taken the very next.
        first = self._ends_in(self._holding(before)[-1:], before)[1]
        later = self._holding(after)
        if len(last := self._ends_in(later[:1], after)[1]) < 2:  # the next block may replace it
            last = self._ends_in(later[:2], after)[1]
        part = self.between(int(first.max(initial=-FAR)), int(last.min(initial=FAR)))
        unfinished = self._index.unfinished
        part._under_way = unfinished.compress(unfinished["time"] < part.times[0])
        return part

    def first_offset(self) -> int:
        """In the whole log, of the first block that this part has beside the head."""
        size = BLOCK * records.RECORD_SIZE
        offsets = size * (np.zeros(1, np.int64) if self._blocks is None else self._blocks)
        past_head = offsets[offsets >= self.view.head_size] + self.view.shift
        return int(past_head[0]) if len(past_head) else self.view.cut

    def has_any(self, steps: range) -> bool:
        low = self._index.blocks["low"][:, self._marked]
        begins_a_block = ((low >= steps.start) & (low < steps.stop)).any()
        return bool(begins_a_block or len(self.step_ends(steps)[0]))

    def timed_stop(self) -> int:
        """The first step that the rank's GPU may not have been seen to finish."""
        reached, last = self._index.last_mark_ns, int(self._index.steps[self._marked]["time"][-1])
        if reached == -FAR or reached >= last:
            return self.steps.stop
        return self.first_step_after(max(reached, last - MOST_AHEAD_NS))

    def checksum(self, steps: range) -> int:
        """Of the blocks that hold those steps."""
        own = self._holding(steps)
        sums = self._index.blocks["sum"][own.min(initial=FAR) : own.max(initial=-1) + 1]
        return zlib.crc32(sums.tobytes())

    @property
    def digest(self) -> int:
        """A checksum of all of it."""
        return zlib.crc32(self._index.blocks["sum"].tobytes())

    @property
    def settled_stop(self) -> int:
        """The steps before it lie in blocks that will not change any more."""
        return int(self._scan.settled.blocks["high"][:, self._marked].max(initial=0))

    def first_step_after(self, time_ns: int) -> int:
        """The first that ended later. There must be one."""
        blocks = self._index.blocks
        low, high = (blocks[edge][:, self._marked] for edge in ("low", "high"))
        # Among these blocks' steps, as all of a later block's are later too.
        first = int(low[blocks["last_ns"] > time_ns].min())
        later = high[(blocks["first_ns"] > time_ns) & (high >= first)].min(initial=self.steps[-1])
        numbers, ends = self.step_ends(range(first, int(later) + 1))
        return int(numbers[ends > time_ns].min())

    def step_ends(self, steps: range) -> tuple[Ints, Ints]:
        """Their numbers, and when the host ended each."""
        return self._ends_in(self._holding(steps), steps)

    def untimed(self, steps: range) -> Bools:
        """For each of `step_ends`, whether the rank left its collectives out."""
        blocks = self._holding(range(steps.start - 1, steps.stop))
        numbers, ends = self._ends_in(blocks, range(steps.start - 1, steps.stop))
        rows = self._rows(blocks)
        times = rows["time"][rows["kind"] == records.UNTIMED]
        found: Bools = np.isin(np.arange(len(ends)), np.searchsorted(ends, times))
        return found[numbers >= steps.start]

    def _ends_in(self, blocks: Ints, steps: range) -> tuple[Ints, Ints]:
        rows = self._rows(blocks)
        rows = rows.compress(rows["kind"] == records.STEP)
        number = rows["a"]
        own = (rows["flags"] & records.MANUAL == self._marked) & index.sound(rows, self.started_ns)
        own &= (number >= steps.start) & (number < steps.stop)
        number, time = number[own], rows["time"][own]
        # A later record for the same step replaces it.
        last = np.ones(len(number), bool)
        last[:-1] = number[1:] != number[:-1]
        return number[last], time[last]

    def records(self) -> Records:
        return by_kind(self._kept(*self._sound()))

    def read(self) -> tuple[Rows, Messages | None]:
        """A copy of its records. Unless they are all there are, also its messages' numbers."""
        rows, kinds = self._sound()
        return self._kept(rows, kinds), self._messages(rows, kinds)

    def _sound(self) -> tuple[Rows, Ints]:
        """All of its blocks, and the kind of each record there that is sound."""
        rows = self._rows(self._blocks)
        return rows, rows["kind"] * index.sound(rows, self.started_ns)

    def _kept(self, rows: Rows, kinds: Ints) -> Rows:
        kept = kinds > 0
        if self._blocks is not None:
            first, last = self.times
            kept &= (rows["time"] >= first) & (index.begin(rows, kinds) <= last)
        rows = rows.compress(kept)
        # A short part still needs the wall clock.
        anchor = self._index.anchors[-1:][: int(records.CLOCK not in rows["kind"])]
        more = [each for each in (self._under_way, anchor) if len(each)]
        return np.concatenate([*more, rows]) if more else rows

    def _messages(self, rows: Rows, kinds: Ints) -> Messages | None:
        if self.notes["excerpt"]:
            return _noted_messages(self.notes["excerpt"][0])
        if (self._blocks is None and not self.dropped_bytes) or not self._index.routes.before:
            return None
        if self._index.lost_count:
            return _noted_messages({})
        blocks = np.arange(len(self._index.blocks)) if self._blocks is None else self._blocks
        return self._index.routes.numbered(*index.communications(rows, kinds, blocks))

    def _holding(self, steps: range) -> Ints:
        low, high = (self._index.blocks[edge][:, self._marked] for edge in ("low", "high"))
        return np.flatnonzero((low < steps.stop) & (high >= steps.start))

    def _has_left(self) -> bool:
        """Whether the rank left its job in good order, and was at no recorded work afterwards."""
        left = next((note.get("time_ns") for note in reversed(self.notes["left"])), None)
        if not isinstance(left, int) or abs(left) >= FAR or self._index.call_failed:
            return False
        later = self.between(left + 1, FAR).records()
        unfinished = np.setdiff1d(later[records.BEGIN]["time"], later[records.END]["a"])
        return not (len(unfinished) or len(later[records.STEP]))

    def _rows(self, blocks: Ints | None) -> Rows:
        used = self._index.used
        if blocks is None:
            return self._file.rows(0, used)
        return self._file.blocks(blocks.tolist(), used)


def by_kind(rows: Rows) -> Records:
    """Each kind's in order of time."""
    kinds = rows["kind"].copy()
    order = np.argsort(kinds, kind="stable")
    ends = np.cumsum(np.bincount(kinds, minlength=records.LAST_KIND + 1))
    found = {}
    for kind in range(records.CLOCK, records.LAST_KIND + 1):
        own = order[ends[kind - 1] : ends[kind]]
        found[kind] = rows.take(own[np.argsort(rows["time"][own], kind="stable")])
    return found


def _noted_messages(excerpt: dict[str, Any]) -> Messages:
    try:
        noted = [each for each in dict(excerpt["ordinals"]).items() if 0 <= each[0] < 1 << 32]
        ref, number = np.array(noted, np.int64).reshape(-1, 2).T
    except (LookupError, TypeError, ValueError, OverflowError):
        ref = number = np.empty(0, np.int64)
    return Messages(ref, np.full(len(ref), NULL), number)
