"""Moves a GPU rank's records from when the host passed each point to when the device did."""

from __future__ import annotations

import numpy as np

from tracecorr.model.arrays import find, pick
from tracecorr.model.columns import NULL, Ints
from tracecorr.readers.recorded.log import MAX_AGE_NS, Records
from tracecorr_collectors import records

_ON_LOOP = (
    records.BEGIN,
    records.END,
    records.STEP,
    records.COST,
    records.METRIC,
    records.BATCH,
    records.LENGTHS,
)
_SPANS = (records.END, records.AWAIT)


def on_device_time(recorded: Records) -> Records:
    marks = recorded[records.DEVICE]
    marks = marks[np.abs(marks["a"] - marks["time"].astype(float)) < MAX_AGE_NS]
    if not len(marks):
        return _without_unresolved(recorded, marks["time"])
    recorded = _without_unresolved(recorded, marks["time"])
    moved = (*_ON_LOOP, records.ISSUE, records.DONE, records.AWAIT)
    host = np.unique(
        np.concatenate([*(recorded[k]["time"] for k in moved), *(recorded[k]["a"] for k in _SPANS)])
    )
    device, aside = host.copy(), marks["flags"] & records.SIDE_STREAM > 0
    rows = find(host, marks["time"][~aside])
    device[rows[rows >= 0]] = marks["a"][~aside][rows >= 0]
    # Between marks, such as around a GC, the device is wherever it last was, or else idle with the
    # host. Times stay distinct, as the records are tied to each other by them.
    order = np.arange(len(host))
    device = np.maximum.accumulate(device - order) + order
    rows = find(host, marks["time"][aside])
    device[rows[rows >= 0]] = marks["a"][aside][rows >= 0]

    def reached(times: Ints) -> Ints:
        return pick(device, find(host, times), NULL)

    result = dict(recorded)
    for kind in moved:
        result[kind] = each = recorded[kind].copy()
        each["time"] = reached(each["time"])
        if kind in _SPANS:
            each["a"] = np.minimum(reached(each["a"]), each["time"])
    return result


def _without_unresolved(recorded: Records, resolved: Ints) -> Records:
    """On a GPU, the host's own time says only when a collective was queued."""
    issues = recorded[records.ISSUE]
    queued = issues[issues["flags"] & records.ON_DEVICE > 0]
    if not len(queued):
        return recorded
    timed = queued["ref"][np.isin(queued["time"], resolved)]
    result = dict(recorded)
    for kind in (records.DONE, records.AWAIT):
        each = recorded[kind]
        known = np.isin(each["ref"], timed) & np.isin(each["time"], resolved)
        result[kind] = each[known | ~np.isin(each["ref"], queued["ref"])]
    return result
