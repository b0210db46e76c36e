"""The records of some ranks, laid end to end on one axis so that they are all read at once.

A rank that is read alone costs milliseconds of calls on small arrays, however little it holds.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracecorr.arrays.columns import NULL, Bools, Categorical, Ints
from tracecorr.arrays.grouping import distinct, find, group_max, group_min, pick
from tracecorr.arrays.intervals import Axis
from tracecorr.readers.formats.recorded import index
from tracecorr.readers.formats.recorded.index import MAX_AGE_NS, Rows
from tracecorr.readers.formats.recorded.log import Log, by_kind
from tracecorr_collectors import records

# So many logs of the greatest age fit on an axis.
MOST_LOGS = 48
# Room after a rank's last record, as times on its GPU are moved to keep them distinct.
_SPARE_NS = 10**9


class Timelines:
    """Every time in `records` is a place on the axis, whose ranks are indices into `logs`."""

    def __init__(self, logs: Sequence[Log]) -> None:
        self.logs, self.size = logs, len(logs)
        parts, self._messages = zip(*(log.read() for log in logs), strict=True)
        rows = parts[0] if len(parts) == 1 else np.concatenate([p.view("V32") for p in parts])
        rows = rows.view(index.RECORD)
        owner = np.arange(self.size).repeat([len(part) for part in parts])
        started = np.array([log.started_ns for log in logs])
        kind, time, a = rows["kind"].copy(), rows["time"], rows["a"]

        is_mark = kind == records.DEVICE
        marks = np.flatnonzero(is_mark)
        marks = marks[is_credible(rows[marks])]
        earliest = group_min(owner[marks], a[marks], self.size)
        latest = group_max(owner[marks], a[marks], self.size)
        first = np.minimum(started - index.EARLY_NS, earliest)
        last = np.maximum([part["time"].max(initial=NULL) for part in parts], latest)
        self.axis = Axis(first, np.maximum(last, started) + _SPARE_NS)

        shift = self.axis.origin - first
        self.started: Ints = started + shift
        shift = shift[owner]
        time += shift
        a += shift * (index.is_span(kind) | is_mark)
        self.records = by_kind(rows)
        self._numbers = np.array([log.rank for log in logs])

    def owner(self, rows: Rows) -> Ints:
        return self.axis.rank(rows["time"])

    def any_of(self, owner: Ints) -> Bools:
        """For each log, whether it is among these."""
        found: Bools = np.bincount(owner, minlength=self.size) > 0
        return found

    def rank(self, owner: Ints) -> Ints:
        return self._numbers[owner]

    def time(self, place: Ints) -> Ints:
        """On the rank's own clock again."""
        return np.where(place == NULL, NULL, self.axis.time(place))

    def refs(self, rows: Rows) -> Ints:
        """Ids that differ between the logs too."""
        found: Ints = self.owner(rows) << 32 | rows["ref"]
        return found

    def named(self, rows: Rows) -> tuple[list[tuple[int, int]], Ints]:
        """The distinct pairs of a log and a name's number, in order, and each record's pair."""
        keys = self.owner(rows) << 16 | rows["name"]
        used = distinct(keys)
        return [divmod(key, 1 << 16) for key in used.tolist()], used.searchsorted(keys)

    def names(self, rows: Rows, also: Sequence[str] = ()) -> Categorical:
        """The values are in the same order however the ranks are shared out to be read."""
        pairs, codes = self.named(rows)
        names = [(at, self.logs[at].name(number)) for at, number in pairs]
        ordered = sorted(names)
        values = [*(name for at, name in ordered if not at), *also, *(name for _, name in ordered)]
        places = {name: at for at, name in enumerate(dict.fromkeys(values))}
        return Categorical(np.array([places[n] for _, n in names], np.int64)[codes], list(places))

    def messages(self, issues: Rows) -> tuple[Bools, Ints, Ints]:
        """For each, whether its log numbers its messages, and if so its address and its number."""
        known = [(at, each) for at, each in enumerate(self._messages) if each is not None]
        if not known:
            unknown = np.full(len(issues), NULL)
            return np.zeros(len(issues), bool), unknown, unknown
        refs = np.concatenate([at << 32 | each.ref for at, each in known])
        address = np.concatenate([each.address for _, each in known])
        number = np.concatenate([each.number for _, each in known])
        order = np.argsort(refs)
        rows = pick(order, find(refs[order], self.refs(issues)), -1)
        numbered = self.any_of(np.array([at for at, _ in known]))[self.owner(issues)]
        return numbered, pick(address, rows), pick(number, rows)


def is_credible(marks: Rows) -> Bools:
    """Whether each GPU mark's reading can be a time."""
    found: Bools = np.abs(marks["a"] - marks["time"].astype(float)) < MAX_AGE_NS
    return found
