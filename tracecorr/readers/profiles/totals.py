"""The tables that sum a process's dense events by step: its operators, and its GPU's time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.arrays.intervals import Intervals
from tracecorr.model import schemas
from tracecorr.readers.profiles.vocabulary import KINDS, Kind

# The kinds of event that put a GPU in each state.
_STATES = {
    "compute": (Kind.KERNEL, Kind.MEMSET),
    "comm": (Kind.COMM_KERNEL,),
    "memcpy": (Kind.MEMCPY,),
    "either": (Kind.KERNEL, Kind.MEMSET, Kind.COMM_KERNEL),
    "busy": (Kind.KERNEL, Kind.MEMSET, Kind.COMM_KERNEL, Kind.MEMCPY),
}


class Operators:
    """Calls and own time by step, name and kind, added a batch at a time."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._size = names, max(len(names), 1)
        self._keys, self._counts, self._times = np.empty((3, 0), np.int64)

    def add(self, step: Ints, name: Ints, kind: Ints, count: Ints, time: Ints) -> None:
        """All three keys are indices, and `step` is -1 outside the steps."""
        key = ((step + 1) * self._size + name) * len(KINDS) + kind
        self._keys, which = np.unique(np.append(self._keys, key), return_inverse=True)
        self._counts = np.bincount(which, np.append(self._counts, count))
        self._times = np.bincount(which, np.append(self._times, time))

    def table(self, steps: Ints) -> pa.Table:
        """`steps` are the steps' numbers."""
        rest, kind = np.divmod(self._keys, len(KINDS))
        step, name = np.divmod(rest, self._size)
        return columns.table(
            schemas.OPERATORS,
            len(kind),
            step=pick(steps, step - 1),
            kind=Categorical(kind, KINDS),
            name=Categorical(name, self._names).only_used(),
            count=self._counts,
            self_ns=np.maximum(self._times, 0),
        )


def states(kind: Ints, start: Ints, end: Ints) -> dict[str, Intervals]:
    rows = {state: np.isin(kind, kinds) for state, kinds in _STATES.items()}
    return {state: Intervals.union(start[own], end[own]) for state, own in rows.items()}


def by_step(spans: Intervals, steps: Intervals) -> Ints:
    """Their time in each step, and then outside the steps."""
    inside = spans.within(*steps)
    return np.append(inside, spans.total() - inside.sum())


def gpu(steps: Ints, times: Mapping[str, Ints]) -> pa.Table:
    """From the `by_step` of each state; of none, if there is no GPU.

    Beside the `states` there is "idle", and "host" and "stream" for its parts of known cause.
    """
    if not times:
        return columns.table(schemas.GPU, 0)
    return columns.table(
        schemas.GPU,
        len(steps) + 1,
        step=np.append(steps, NULL),
        total_ns=times["busy"] + times["idle"],
        compute_ns=times["compute"],
        comm_ns=times["comm"],
        exposed_comm_ns=times["either"] - times["compute"],
        memcpy_ns=times["memcpy"],
        exposed_memcpy_ns=times["busy"] - times["either"],
        idle_ns=times["idle"],
        idle_host_ns=times.get("host", 0),
        idle_stream_ns=times.get("stream", 0),
    )
