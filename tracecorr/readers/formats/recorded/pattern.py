"""Steps for logs that mark none. They must be known before losses and batches can be given one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracecorr.arrays.grouping import group_ids, group_max, pick
from tracecorr.infer import steps
from tracecorr.infer.activity import Activity, Operations
from tracecorr.infer.step_rules import BY_COMMUNICATION, by_gradients
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.formats.recorded.spans import recorded_spans
from tracecorr.readers.formats.recorded.timelines import Timelines
from tracecorr_collectors import records


def inferred_steps(logs: Sequence[Log]) -> dict[Log, steps.Steps]:
    if any(log.has_steps for log in logs):
        return {}
    found = steps.inferred(list(map(_activity, logs)), (by_gradients, *BY_COMMUNICATION))
    return dict(zip(logs, found, strict=False))


def _activity(log: Log) -> Activity:
    lines = Timelines([log])
    recorded = lines.records
    issues, awaits = recorded[records.ISSUE], recorded[records.AWAIT]
    order = np.argsort(issues["ref"])
    row = pick(order, np.searchsorted(issues["ref"][order], awaits["ref"]), 0)
    paired = [n for n, channel in log.channels().items() if channel.get("op") in ("send", "recv")]
    operations = Operations(
        # For a collective `b` counts up, and for a message its upper half is the peer.
        kind=group_ids(issues["name"], issues["b"] >> 32),
        size=issues["a"],
        start=lines.time(issues["time"]),
        end=lines.time(group_max(row, awaits["time"], len(issues))),
        is_message=np.isin(issues["name"], paired),
        is_kernel=np.zeros(len(issues), bool),
    )
    spans = recorded_spans(lines, recorded)
    spans = replace(spans, start=lines.time(spans.start), end=lines.time(spans.end))
    return Activity(operations, spans)
