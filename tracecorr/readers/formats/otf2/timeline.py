"""All the locations of one process, on one axis of nanoseconds."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Ints
from tracecorr.arrays.grouping import find, pick
from tracecorr.errors import InputError
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.otf2 import definitions, events, files
from tracecorr.readers.formats.otf2.definitions import Definitions, Location, Process, Region
from tracecorr.readers.formats.otf2.events import Mark, Rows

_MPI_CALL = re.compile(r"(?i)MPI_[a-z_]+$")
_USER, _MPI = 1, 4
_MOST_NS = 1 << 61


class Timeline:
    """A row is a visit to a region. Track 0 drives the process; a track's rows are in time order.

    `marks` are the other events, and `mark_call` is the row of the region that each fell in.
    """

    def __init__(self, anchor: Path, process: Process, defined: Definitions, scratch: Path) -> None:
        self.definitions, self.locations, self._anchor = defined, process.locations, anchor
        self.warnings: list[RunWarning] = []
        self.cut = False
        spans, marks, samples = zip(
            *(self._read(each, scratch, each is self.locations[0]) for each in self.locations),
            strict=True,
        )
        before = np.cumsum([0, *map(len, spans)])

        def rows(ids: list[Ints]) -> Ints:
            found = (find(own["id"], each) for own, each in zip(spans, ids, strict=True))
            return np.concatenate(
                [np.where(at < 0, -1, at + n) for at, n in zip(found, before, strict=False)]
            )

        def column(name: str) -> Ints:
            return np.concatenate([each[name] for each in spans])

        self.track, self.mark_track, self.sample_track = map(_tracks, (spans, marks, samples))
        self.parent = rows([each["parent"] for each in spans])
        self.mark_call = rows([each["call"] for each in marks])
        self.start, self.end, self.ending = column("start"), column("end"), column("ending")
        self.marks: Rows = np.concatenate(marks)
        self.samples: Rows = np.concatenate(samples)

        refs, self.region = np.unique(column("region"), return_inverse=True)
        self.regions = [self._region(ref) for ref in refs.tolist()]
        self.name = columns.encoded([each.name for each in self.regions]).take(self.region)
        streams = [each.type == definitions.STREAM for each in self.locations]
        self.on_stream: Bools = np.array(streams)[self.track]
        # EZTrace files MPI's functions under the user's own.
        self.is_mpi = self.where(
            [r.paradigm == _MPI or bool(_MPI_CALL.match(r.name)) for r in self.regions]
        )

    def where(self, of_region: list[bool]) -> Bools:
        return np.array(of_region, bool)[self.region]

    def named(self, pattern: re.Pattern[str]) -> Bools:
        return self.name.among(*filter(pattern.match, self.name.values))

    def self_ns(self, counted: Bools) -> Ints:
        """Each row's duration, less that of the nearest counted rows inside it."""
        holder = self.parent.copy()
        while (skip := np.flatnonzero(~pick(counted, holder, True))).size:
            holder[skip] = holder[holder[skip]]
        duration, inner = self.end - self.start, counted & (holder >= 0)
        taken = np.bincount(holder[inner], duration[inner], len(holder)).astype(np.int64)
        return np.maximum(duration - taken, 0)

    def pauses(self) -> tuple[Ints, Ints]:
        """When measurement was switched off, and on again."""
        kind, time = (self.marks[field][self.mark_track == 0] for field in ("kind", "time"))
        off, on = time[kind == Mark.OFF], time[kind == Mark.ON]
        again = pick(on, np.searchsorted(on, off))
        return off[again != NULL], again[again != NULL]

    def _region(self, ref: int) -> Region:
        if ref == events.COPY:
            return Region("memcpy", definitions.DATA_TRANSFER, 0, 0)
        known = self.definitions.regions.get(ref)
        return known or Region(f"region {ref}", definitions.FUNCTION, _USER, 0)

    def _read(self, location: Location, scratch: Path, drives: bool) -> tuple[Rows, Rows, Rows]:
        path = files.of_location(self._anchor, location.ref, ".evt")
        cause = self._unreadable(path)
        (spans, marks, samples), failure = events.NONE, None
        if not cause:
            failure = events.read(self._anchor, location, self.definitions, scratch)
            spans, marks, samples = events.collect(scratch)
        cut = bool((marks["kind"] == Mark.CUT).any())
        marks = marks[marks["kind"] != Mark.CUT]
        if not (len(spans) or len(marks) or len(samples)):
            cause = cause or failure or ("it is cut off before its first event" if cut else None)
            if drives:
                raise InputError(f"{path}: {cause or 'it holds no regions, messages or metrics'}")
            self.warnings += warn(
                "unreadable_file", f"{path}: {cause}", bool(cause and location.events)
            )
        elif cut or failure:
            self.cut |= drives
            self.warnings += warn("truncated_file", f"{path}: {failure}" if failure else str(path))

        for rows, fields in ((spans, "start end"), (marks, "time since"), (samples, "time")):
            for field in fields.split():
                rows[field] = self._nanoseconds(rows[field])
        kept = (
            spans[(spans["start"] != NULL) & (spans["end"] >= spans["start"])],
            marks[(marks["since"] != NULL) & (marks["time"] >= marks["since"])],
            samples[samples["time"] != NULL],
        )
        lost = len(spans) + len(marks) + len(samples) - sum(map(len, kept))
        self.warnings += warn("impossible_times", f"{lost:,} in {path.name}", lost)
        unbalanced = (marks["kind"] == Mark.STRAY_LEAVE).sum()
        unbalanced += (spans["ending"] != events.LEFT).sum()
        if not (cut or failure):
            self.warnings += warn("unbalanced_regions", count=unbalanced)
        return kept

    def _unreadable(self, path: Path) -> str | None:
        if files.size(path) is None:
            return "the file is missing"
        local = path.with_suffix(".def")
        # Without them its region and communicator numbers would be taken for others.
        needed = local.exists() or self.definitions.creator.startswith("Score-P")
        if needed and not files.is_whole(local):
            return f"its definitions, {local.name}, are missing, unreadable or cut off"
        return None

    def _nanoseconds(self, ticks: Ints) -> Ints:
        clock = self.definitions
        first = np.array(clock.first_tick, np.uint64).view(np.int64)
        # In two parts, to stay exact also where ticks count from 1970.
        seconds, rest = np.divmod(ticks - first, min(clock.ticks_per_s, _MOST_NS))
        time = seconds * 10**9 + np.rint(rest * (1e9 / clock.ticks_per_s)).astype(np.int64)
        return np.where(np.abs(seconds) < _MOST_NS // 10**9, time + (clock.wall_ns or 0), NULL)


def _tracks(parts: tuple[Rows, ...]) -> Ints:
    return np.repeat(np.arange(len(parts)), [len(each) for each in parts])
