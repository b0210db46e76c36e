"""A rank's recorded calls, from their begin and end records."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.columns import Categorical, Ints
from tracecorr.arrays.grouping import among, distinct
from tracecorr.infer import phases
from tracecorr.infer.phases import Spans
from tracecorr.readers.formats.recorded.log import Log, Records
from tracecorr_collectors import records

_FLAGS = {
    records.INFERENCE: phases.INFERENCE,
    records.NEW_PASS: phases.NEW_PASS,
    records.TRAINING_MODE: phases.TRAINING_MODE,
}


def name_column(log: Log, numbers: Ints) -> Categorical:
    used = distinct(numbers)
    values, codes = np.unique([log.name(number) for number in used.tolist()], return_inverse=True)
    return Categorical(codes.astype(np.int64)[np.searchsorted(used, numbers)], values.tolist())


def recorded_spans(log: Log, recorded: Records) -> Spans:
    ends, begins = recorded[records.END], recorded[records.BEGIN]
    open_ended = begins.compress(~among(begins["time"], ends["a"]))
    last = max(
        int(rows["time"].max(initial=log.process["started_ns"])) for rows in recorded.values()
    )
    logged = np.append(ends["flags"], open_ended["flags"])
    flags = np.repeat([0, phases.UNFINISHED], [len(ends), len(open_ended)])
    for bit, flag in _FLAGS.items():
        flags[logged & bit > 0] |= flag
    return Spans(
        name_column(log, np.append(ends["name"], open_ended["name"])),
        np.append(ends["a"], open_ended["time"]),
        np.append(ends["time"], np.full(len(open_ended), last)),
        flags,
    ).in_order()
