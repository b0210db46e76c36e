"""The ranks' recorded calls, from their begin and end records."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr.arrays.grouping import among, group_max
from tracecorr.infer import phases
from tracecorr.infer.phases import Spans
from tracecorr.readers.formats.recorded.log import Records
from tracecorr.readers.formats.recorded.timelines import Timelines
from tracecorr_collectors import records

_FLAGS = {
    records.INFERENCE: phases.INFERENCE,
    records.NEW_PASS: phases.NEW_PASS,
    records.TRAINING_MODE: phases.TRAINING_MODE,
}
_INFERRED = ("eval", "forward", "init")


def recorded_spans(lines: Timelines, recorded: Records) -> Spans:
    ends, begins = recorded[records.END], recorded[records.BEGIN]
    open_ended = begins.compress(~among(begins["time"], ends["a"]))
    rows, end = ends, ends["time"].copy()
    if len(open_ended):
        rows = np.concatenate([ends, open_ended])
        end = np.append(end, _last(lines, recorded)[lines.owner(open_ended)])
    flags = np.repeat([0, phases.UNFINISHED], [len(ends), len(open_ended)])
    for bit, flag in _FLAGS.items():
        flags[rows["flags"] & bit > 0] |= flag
    start = np.append(ends["a"], open_ended["time"])
    return Spans(lines.names(rows, _INFERRED), start, end, flags).in_order()


def _last(lines: Timelines, recorded: Records) -> Ints:
    times = np.concatenate([lines.started, *(rows["time"] for rows in recorded.values())])
    return group_max(lines.axis.rank(times), times, lines.size)
