"""One process's log file, as its notes and its records by kind."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tracecorr.arrays.columns import FAR, NULL, Ints
from tracecorr.arrays.grouping import find, group_ids, ordinals, pick, run_starts
from tracecorr.errors import InputError
from tracecorr.model.warnings import warn
from tracecorr.readers.formats.recorded import index, stored
from tracecorr.readers.formats.recorded.index import BLOCK, Index, Rows
from tracecorr.readers.formats.recorded.index import RECORD as RECORD
from tracecorr.text.wording import MAX_RANK
from tracecorr_collectors import records

BATCH = np.dtype(
    [
        *[("time", "<i8"), ("shape", "<u4", records.BATCH_DIMENSIONS)],
        *[("dimensions", "<u2"), ("flags", "u1"), ("kind", "u1")],
    ]
)
Records = dict[int, Rows]
T = TypeVar("T")

# In records: how many are scanned at once, and how many of the last may be half written.
CHUNK, UNSETTLED = 64 * BLOCK, 128
# A job may yet write to this many of the zeros at its log's end.
RESERVED = (256 << 10) // records.RECORD_SIZE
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


class NewerFormatError(InputError):
    def __init__(self, path: Path, version: int) -> None:
        self._given = path, version
        super().__init__(
            f"{path}: run format version {version} is newer than this tracecorr reads "
            f"(up to {records.FORMAT_VERSION}); upgrade tracecorr"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._given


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
        self.path, self._file = path, path.absolute()
        self._index = found = self._scan(earlier)
        self.notes = found.notes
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
        # Which peer such a receive had is not known where the index counts it.
        self.divisible = not found.receives_from_any and not self.notes["excerpt"]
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

    def tail(self, count: int) -> Log:
        """With at least so many of its last records."""
        part = copy.copy(self)
        part._blocks = np.arange(max(self._index.used - count, 0) // BLOCK, len(self._index.blocks))
        return part

    def around(self, steps: range) -> Log:
        """With those steps and one on either side, which hold the partners of what crosses over."""
        before, after = range(min(steps.start, self.steps.stop) - 1), range(steps.stop, FAR)
        # The nearest that are there, as damage may have taken the very next.
        first = self._ends_in(self._holding(before)[-2:], before)[1]
        last = self._ends_in(self._holding(after)[:2], after)[1]
        part = self.between(int(first.max(initial=-FAR)), int(last.min(initial=FAR)))
        unfinished = self._index.unfinished
        part._under_way = unfinished.compress(unfinished["time"] < part.times[0])
        return part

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

    def _ends_in(self, blocks: Ints, steps: range) -> tuple[Ints, Ints]:
        rows = self._rows(blocks)
        rows = rows.compress(rows["kind"] == records.STEP)
        own = index.sound(rows, self._index.started_ns) & (
            rows["flags"] & records.MANUAL == self._marked
        )
        rows = rows.compress(own & (rows["a"] >= steps.start) & (rows["a"] < steps.stop))
        # A later record for the same step replaces it.
        rows = rows.compress(np.roll(run_starts(rows["a"]), -1))
        return rows["a"].copy(), rows["time"].copy()

    def records(self) -> Records:
        rows = self._rows(self._blocks)
        kinds = self._kinds(rows)
        order = np.argsort(kinds, kind="stable")
        ends = np.cumsum(np.bincount(kinds, minlength=records.LAST_KIND + 1))
        found = {}
        for kind in range(records.CLOCK, records.LAST_KIND + 1):
            own = order[ends[kind - 1] : ends[kind]]
            found[kind] = rows.take(own[np.argsort(rows["time"][own], kind="stable")])
        if len(self._under_way):
            found[records.BEGIN] = np.concatenate([self._under_way, found[records.BEGIN]])
        if not len(found[records.CLOCK]):  # a short part still needs the wall clock
            found[records.CLOCK] = self._index.anchors[-1:]
        return found

    def message_numbers(self, refs: Ints) -> Ints | None:
        """How many messages each one's route had carried before it. None if none is left out."""
        if self.notes["excerpt"]:
            try:
                noted = dict(self.notes["excerpt"][0]["ordinals"])
                return np.array([noted.get(ref, NULL) for ref in refs.tolist()], np.int64)
            except (LookupError, TypeError, ValueError, OverflowError):
                return np.full(len(refs), NULL)
        if (self._blocks is None and not self.dropped_bytes) or not self._index.earlier_messages:
            return None
        if self.dropped_bytes and self._index.receives_from_any:
            return np.full(len(refs), NULL)
        blocks = np.arange(len(self._index.blocks)) if self._blocks is None else self._blocks
        rows = self._rows(blocks)
        at = np.flatnonzero(
            index.sound(rows, self._index.started_ns) & (rows["kind"] == records.ISSUE)
        )
        rows, block = rows[at], blocks[at // BLOCK]
        channels = [n for n, each in self.channels().items() if each.get("op") in ("send", "recv")]
        sent = np.isin(rows["name"], channels)
        rows, block = rows.compress(sent), block[sent]
        route = group_ids(block, rows["name"].astype(np.int64), rows["b"])
        first, earlier = np.unique(route, return_index=True)[1], self._index.earlier_messages
        routes = zip(
            *(each[first].tolist() for each in (block, rows["name"], rows["b"])), strict=True
        )
        before = np.array(
            [earlier.get(at, {}).get((name, to), 0) for at, name, to in routes], np.int64
        )
        order = np.argsort(rows["ref"])
        numbers = (before[route] + ordinals(route))[order]
        return pick(numbers, find(rows["ref"][order].astype(np.int64), refs))

    def _holding(self, steps: range) -> Ints:
        low, high = (self._index.blocks[edge][:, self._marked] for edge in ("low", "high"))
        return np.flatnonzero((low < steps.stop) & (high >= steps.start))

    def _kinds(self, rows: Rows) -> Ints:
        kinds = np.where(index.sound(rows, self._index.started_ns), rows["kind"], 0)
        if self._blocks is not None:
            first, last = self.times
            kinds[(rows["time"] < first) | (index.begin(rows, kinds) > last)] = 0
        return kinds

    def _has_left(self) -> bool:
        """Whether the rank left its job in good order, and was at no recorded work afterwards."""
        left = next((note.get("time_ns") for note in reversed(self.notes["left"])), None)
        if not isinstance(left, int) or abs(left) >= FAR or self._index.call_failed:
            return False
        later = self.between(left + 1, FAR).records()
        unfinished = np.setdiff1d(later[records.BEGIN]["time"], later[records.END]["a"])
        return not (len(unfinished) or len(later[records.STEP]))

    def _scan(self, earlier: Log | None) -> Index:
        length = self._attempt(stored.size)
        head = self._attempt(stored.read, 0, records.HEADER.size)
        if len(head) < records.HEADER.size or not head.startswith(records.MAGIC):
            raise InputError(f"{self.path}: the log is empty or its header is damaged")
        self.version: int = records.HEADER.unpack(head)[1]
        if self.version > records.FORMAT_VERSION:
            raise NewerFormatError(self.path, self.version)
        same = earlier is not None and self._begins_with(earlier._settled)
        self._settled: Index = earlier._settled.copied() if earlier and same else Index()
        count = length // records.RECORD_SIZE
        while (at := len(self._settled.blocks) * BLOCK) + CHUNK + RESERVED + UNSETTLED <= count:
            self._settled.add(self._range(at, at + CHUNK))
            if len(self._settled.blocks) * BLOCK == at:  # the file has shrunk
                break
        rows = self._range(at, count)
        written = np.flatnonzero(rows["kind"]).max(initial=0)
        settled = max(int(written) - UNSETTLED, 0) // BLOCK * BLOCK
        self._settled.add(rows[:settled])
        found = self._settled.copied()
        found.add(rows[settled:])
        found.torn |= length % records.RECORD_SIZE > 0
        return found

    def _begins_with(self, scanned: Index) -> bool:
        """A log only gains records, so its first block and the last that was scanned will do."""
        sums = scanned.blocks["sum"]
        return all(
            zlib.crc32(self._range(at * BLOCK, (at + 1) * BLOCK).data) == sums[at]
            for at in ({0, len(sums) - 1} if len(sums) else ())
        )

    def _rows(self, blocks: Ints | None) -> Rows:
        used = self._index.used
        if blocks is None:
            return self._range(0, used)
        runs = np.split(blocks, np.flatnonzero(np.diff(blocks) > 1) + 1) if len(blocks) else []
        parts = [self._range(run[0] * BLOCK, min((run[-1] + 1) * BLOCK, used)) for run in runs]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, RECORD), *parts])

    def _range(self, first: int, stop: int) -> Rows:
        """The header, which takes the place of the first record, reads as an unused one."""
        size = records.RECORD_SIZE
        content = self._attempt(stored.read, int(first) * size, int(max(first, stop)) * size)
        if content and not first:
            content = b"".join([bytes(size), memoryview(content)[size:]])
        return np.frombuffer(content, RECORD, len(content) // size)

    def _attempt(self, action: Callable[..., T], *arguments: int) -> T:
        try:
            return action(self._file, *arguments)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from error
