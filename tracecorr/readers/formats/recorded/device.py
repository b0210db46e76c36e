"""Moves GPU ranks' records from when the host passed each point to when the device did."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import (
    among,
    find,
    group_max,
    group_min,
    group_sum,
    order_by,
    pick,
    split_by,
)
from tracecorr.arrays.intervals import Intervals
from tracecorr.readers.formats.recorded.log import Records
from tracecorr.readers.formats.recorded.timelines import Timelines, is_credible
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
    records.SAMPLE,
)
_OF_COMMUNICATIONS = (records.ISSUE, records.DONE, records.AWAIT)


class DeviceTime:
    """`records` are the logs', on the GPUs' timelines. Those of a rank with none are unchanged."""

    def __init__(self, lines: Timelines) -> None:
        self._lines, recorded = lines, lines.records
        marks = recorded[records.DEVICE]
        marks = marks[is_credible(marks)]
        twin = marks["flags"] & records.TWIN > 0
        self._twins, marks = marks[twin], marks[~twin]
        aside = marks["flags"] & records.SIDE_STREAM > 0
        self._training, self._aside = marks[~aside], marks[aside]
        # These three have a value for each log.
        self.sampled: Bools = np.array([log.period > 1 and not log.rests for log in lines.logs])
        self.used = lines.any_of(owner := lines.owner(marks))
        self.uncertainty_ns = np.full(lines.size, NULL)
        for own in split_by(np.flatnonzero(marks["b"] > 0), owner):
            self.uncertainty_ns[owner[own[0]]] = int(np.quantile(marks["b"][own], 0.9))
        self._unread = np.empty(0, np.int64)
        # When the host passed each point of the loop, and when the training stream did.
        self._passed = self._reached = np.empty(0, np.int64)
        recorded = _as_far_as_reached(lines, recorded, marks["time"])
        recorded = _without_unread_ends(lines, recorded, marks["time"])
        self.records = self._moved(recorded) if len(marks) else recorded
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

    def caught_up(self, times: Ints) -> Ints:
        """For each time on the host, one at which the GPU was between the same two points."""
        last = np.searchsorted(self._passed, times, "right") - 1
        found: Ints = np.maximum(times, pick(self._reached, last))
        return found

    def behind(self, times: Ints) -> Bools:
        """Whether the GPU had yet to reach the last mark that the host had queued."""
        last = np.searchsorted(self._training["time"], times, "right") - 1
        found: Bools = pick(self._training["a"], last) > times
        return found

    def felt(self, steps: Intervals) -> tuple[Floats, Floats]:
        """For each step, the share of the host's time that the GPU waits for, and what our own
        marks cost the GPU."""
        marks, size, lines = self._training, len(steps.start), self._lines
        owner, stepper = lines.owner(marks), lines.axis.rank(steps.end)
        step, dry = steps.holding(marks["a"]), marks["a"] - marks["time"] < records.BACKLOG_NS
        count = group_sum(step, np.ones(len(step)), size)
        share = np.where(count > 0, group_sum(step, dry, size) / count.clip(1), 1)
        first = find(marks["time"], self._twins["time"])
        # On an idle GPU, the gap between twins is only the host's.
        queued = ~pick(dry, first, True)
        gaps = self._twins["a"][queued] - marks["a"][first[queued]]
        each = _typical(gaps, owner[first[queued]], lines.size)
        # A mark at the start of a wait costs nothing if the wait goes on beyond it.
        followed = np.diff(owner, append=-1) == 0
        hidden = self._opens_wait & followed & (np.diff(marks["a"], append=0) > 2 * each[owner])
        cost = (count - group_sum(step, hidden, size)) * each[stepper]
        if self.sampled.any():
            # A timed step is longer than the one before it by what its marks held back. Only timed
            # steps count, so each shows the share of that which falls on any step.
            timed, length = ~self.untimed(steps), steps.end - steps.start
            resumes = timed[1:] & ~timed[:-1] & (np.diff(stepper) == 0)
            longer = _typical(np.diff(length)[resumes], stepper[1:][resumes], lines.size)
            often = group_sum(stepper, timed, lines.size)[stepper] / np.bincount(stepper)[stepper]
            cost = np.where(self.sampled[stepper], longer[stepper] * often, cost)
        return share, cost

    def _moved(self, recorded: Records) -> Records:
        lines = self._lines
        queued = _queued(lines, recorded, records.ON_DEVICE | records.RECALLED)
        # What the host itself sends ends on the host's time, and only the wait for it is the GPU's.
        rows = {kind: np.ones(len(recorded[kind]), bool) for kind in _ON_LOOP}
        rows |= {kind: among(lines.refs(recorded[kind]), queued) for kind in _OF_COMMUNICATIONS}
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
        self._passed, self._reached = host, device.copy()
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
                ends["time"][~lines.names(ends).among("gc")],
            ]
        )
        begun = group_min(lines.owner(self._training), self._training["time"], lines.size)
        points = points[points > begun[lines.axis.rank(points)]]
        self._unread = np.sort(reached(points[~among(points, self._training["time"])]))
        return result


def _typical(lengths: Ints, owner: Ints, size: int) -> Floats:
    """Each log's median, and at least 0."""
    ordered, counts = lengths[order_by(owner, lengths)], np.bincount(owner, minlength=size)
    first = np.cumsum(counts) - counts
    low, high = (pick(ordered, first + at, 0) for at in ((counts - 1) // 2, counts // 2))
    return np.where(counts > 0, np.maximum(low / 2 + high / 2, 0), 0)


def _stuck_at(lines: Timelines, recorded: Records) -> Ints:
    """For each GPU that has stopped, when the host passed the point that it did not reach."""
    behind, marks = recorded[records.BEHIND], recorded[records.DEVICE]
    last = group_max(lines.owner(behind), np.arange(len(behind)), lines.size)
    point, noted = pick(behind["a"], last, 0), pick(behind["time"], last)
    stuck = (point != 0) & (group_max(lines.owner(marks), marks["a"], lines.size) <= noted)
    return np.where(stuck, lines.axis.place(np.arange(lines.size), point), NULL)


def _as_far_as_reached(lines: Timelines, recorded: Records, read: Ints) -> Records:
    """What the host has queued behind a GPU that stopped has not happened."""
    points = _stuck_at(lines, recorded)
    if (points == NULL).all():
        return recorded
    queued, result = _queued(lines, recorded), dict(recorded)
    for kind in (*_ON_LOOP, *_OF_COMMUNICATIONS):
        each = recorded[kind]
        point = points[lines.owner(each)]
        kept = (point == NULL) | (each["time"] < point) | among(each["time"], read)
        if kind in _OF_COMMUNICATIONS:
            kept |= ~among(lines.refs(each), queued)
        result[kind] = each[kept]
    return result


def _without_unread_ends(lines: Timelines, recorded: Records, read: Ints) -> Records:
    """On a GPU, the host's own time says only when a collective was queued."""
    issues, queued = recorded[records.ISSUE], _queued(lines, recorded)
    if not len(queued):
        return recorded
    timed = lines.refs(issues)[among(issues["time"], read)]
    result = dict(recorded)
    for kind in (records.DONE, records.AWAIT):
        each, refs = recorded[kind], lines.refs(recorded[kind])
        known = among(refs, timed) & among(each["time"], read)
        result[kind] = each[known | ~among(refs, queued)]
    return result


def _queued(lines: Timelines, recorded: Records, flags: int = records.ON_DEVICE) -> Ints:
    issues = recorded[records.ISSUE]
    return lines.refs(issues.compress(issues["flags"] & flags > 0))
