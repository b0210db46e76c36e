"""Moves a GPU rank's records from when the host passed each point to when the device did."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import among, find, group_sum, pick
from tracecorr.arrays.intervals import Intervals
from tracecorr.readers.formats.recorded.index import MAX_AGE_NS
from tracecorr.readers.formats.recorded.log import Log, Records
from tracecorr_collectors import records

_ON_LOOP = (
    records.BEGIN,
    records.END,
    records.STEP,
    records.COST,
    records.METRIC,
    records.BATCH,
    records.LENGTHS,
    records.UNTIMED,
)
_OF_COMMUNICATIONS = (records.ISSUE, records.DONE, records.AWAIT)


class DeviceTime:
    """`records` are the log's, on the GPU's timeline. For a rank with no GPU they are unchanged."""

    def __init__(self, log: Log) -> None:
        recorded = log.records()
        marks = recorded[records.DEVICE]
        marks = marks[np.abs(marks["a"] - marks["time"].astype(float)) < MAX_AGE_NS]
        twin = marks["flags"] & records.TWIN > 0
        self._twins, marks = marks[twin], marks[~twin]
        aside = marks["flags"] & records.SIDE_STREAM > 0
        self._training, self._aside = marks[~aside], marks[aside]
        self.sampled = log.period > 1 and not log.rests
        self.used = len(marks) > 0
        errors = marks["b"][marks["b"] > 0]
        self.uncertainty_ns = int(np.quantile(errors, 0.9)) if len(errors) else NULL
        self._unread = np.empty(0, np.int64)
        recorded = _without_unread_ends(_as_far_as_reached(recorded, marks["time"]), marks["time"])
        self.records = self._moved(recorded, log.numbers("gc")) if self.used else recorded
        issued = recorded[records.ISSUE]["time"]
        times = self._training["time"]
        self._opens_wait = among(times, recorded[records.AWAIT]["a"]) & ~among(times, issued)
        before = np.searchsorted(times, issued, "right") - 1
        # For each communication, when the training stream passed its last mark before the call.
        self.ready: Ints = np.maximum(issued, pick(self._training["a"], before))

    def untimed(self, steps: Intervals) -> Bools:
        """The steps with a point that the GPU was not seen to reach. It bounds two of them."""
        after = np.searchsorted(self._unread, steps.end, "right")
        found: Bools = after > np.searchsorted(self._unread, steps.start)
        return found

    def felt(self, steps: Intervals) -> tuple[Floats, Floats]:
        """For each step, the share of the host's time that the GPU waits for, and what our own
        marks cost the GPU."""
        marks, size = self._training, len(steps.start)
        step, dry = steps.holding(marks["a"]), marks["a"] - marks["time"] < records.BACKLOG_NS
        count = group_sum(step, np.ones(len(step)), size)
        share = np.where(count > 0, group_sum(step, dry, size) / count.clip(1), 1)
        first = find(marks["time"], self._twins["time"])
        # On an idle GPU, the gap between twins is only the host's.
        queued = ~pick(dry, first, True)
        gaps = self._twins["a"][queued] - marks["a"][first[queued]]
        each = _typical(gaps)
        # A mark at the start of a wait costs nothing if the wait goes on beyond it.
        hidden = self._opens_wait & (np.diff(marks["a"], append=0) > 2 * each)
        cost = (count - group_sum(step, hidden, size)) * each
        if self.sampled:
            # A timed step is longer than the one before it by what its marks held back. Only timed
            # steps count, so each shows the share of that which falls on any step.
            timed, length = ~self.untimed(steps), steps.end - steps.start
            cost = np.full(size, _typical(np.diff(length)[timed[1:] & ~timed[:-1]]) * timed.mean())
        return share, cost

    def _moved(self, recorded: Records, gc_names: list[int]) -> Records:
        queued = _queued(recorded, records.ON_DEVICE | records.RECALLED)
        # What the host itself sends ends on the host's time, and only the wait for it is the GPU's.
        rows = {kind: np.ones(len(recorded[kind]), bool) for kind in _ON_LOOP}
        rows |= {kind: among(recorded[kind]["ref"], queued) for kind in _OF_COMMUNICATIONS}
        spans = (records.END, records.AWAIT)
        host = np.unique(
            np.concatenate(
                [*(recorded[k]["time"][rows[k]] for k in rows), *(recorded[k]["a"] for k in spans)]
            )
        )
        device = host.copy()
        at = find(host, self._training["time"])
        device[at[at >= 0]] = self._training["a"][at >= 0]
        # Between marks the device is wherever it last was, or else idle with the host. Times stay
        # distinct, as the records are tied to each other by them.
        order = np.arange(len(host))
        device = np.maximum.accumulate(device - order) + order
        at = find(host, self._aside["time"])
        device[at[at >= 0]] = self._aside["a"][at >= 0]

        def reached(times: Ints) -> Ints:
            return pick(device, find(host, times), NULL)

        result = dict(recorded)
        for kind, own in rows.items():
            result[kind] = each = recorded[kind].copy()
            each["time"][own] = reached(each["time"][own])
            if kind in spans:
                start = reached(each["a"])
                each["a"] = np.where(own, np.minimum(start, each["time"]), start)

        ends = recorded[records.END]
        points = np.concatenate(
            [
                *(recorded[kind]["time"] for kind in (records.BEGIN, records.STEP)),
                ends["time"][~np.isin(ends["name"], gc_names)],
            ]
        )
        points = points[points > self._training["time"].min(initial=-(NULL + 1))]
        self._unread = np.sort(reached(points[~among(points, self._training["time"])]))
        return result


def _typical(lengths: Ints) -> float:
    return max(float(np.median(lengths)), 0) if len(lengths) else 0


def _stuck_at(recorded: Records) -> int | None:
    """If the GPU has stopped, when the host passed the point that it did not reach."""
    behind = recorded[records.BEHIND]
    if not len(behind) or (recorded[records.DEVICE]["a"] > behind["time"][-1]).any():
        return None
    return int(behind["a"][-1]) or None


def _as_far_as_reached(recorded: Records, read: Ints) -> Records:
    """What the host has queued behind a GPU that stopped has not happened."""
    point = _stuck_at(recorded)
    if point is None:
        return recorded
    queued, result = _queued(recorded), dict(recorded)
    for kind in (*_ON_LOOP, *_OF_COMMUNICATIONS):
        each = recorded[kind]
        kept = (each["time"] < point) | among(each["time"], read)
        if kind in _OF_COMMUNICATIONS:
            kept |= ~among(each["ref"], queued)
        result[kind] = each[kept]
    return result


def _without_unread_ends(recorded: Records, read: Ints) -> Records:
    """On a GPU, the host's own time says only when a collective was queued."""
    issues, queued = recorded[records.ISSUE], _queued(recorded)
    if not len(queued):
        return recorded
    timed = issues["ref"][among(issues["time"], read)].astype(np.int64)
    result = dict(recorded)
    for kind in (records.DONE, records.AWAIT):
        each = recorded[kind]
        known = among(each["ref"], timed) & among(each["time"], read)
        result[kind] = each[known | ~among(each["ref"], queued)]
    return result


def _queued(recorded: Records, flags: int = records.ON_DEVICE) -> Ints:
    issues = recorded[records.ISSUE]
    refs: Ints = issues["ref"][issues["flags"] & flags > 0].astype(np.int64)
    return refs
