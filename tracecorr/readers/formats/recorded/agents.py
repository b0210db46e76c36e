"""What the hosts' agents recorded: timing probes, hardware counters and stacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import FAR, NULL, Categorical, Ints
from tracecorr.arrays.grouping import distinct, group_ids, ordinals
from tracecorr.model import schemas
from tracecorr.model.run import joined
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.recorded import stacks
from tracecorr.readers.formats.recorded.index import RECORD, Rows
from tracecorr.readers.formats.recorded.log import Log, Records, by_kind
from tracecorr.readers.io.workers import Task
from tracecorr_collectors import records

# The most that is read of all agents' logs, from while the ranks train and from the time around.
# Windows of steps do not bound a night-long hang, or a job with few steps or none.
TRAINING_BYTES, IDLE_BYTES = 256 << 20, 96 << 20


class Seen(NamedTuple):
    """By one agent. `samples` are by rank, and have yet to be placed in its steps."""

    tables: dict[str, pa.Table]
    samples: dict[int, stacks.Samples]
    frames: pa.Table


def of(ranks: Sequence[Log], agents: Sequence[Log]) -> list[Log]:
    hosts = {(job, log.process["clock"]) for log in ranks for job in log.jobs}
    return [agent for agent in agents if (agent.job, agent.process["clock"]) in hosts]


def training_bytes(agents: Sequence[Log], ranks: Sequence[Log]) -> int:
    """Of their samples, those from while the ranks trained."""
    by_clock = _by_clock(ranks)
    parts = (log.between(*_training_times(by_clock[log.process["clock"]])) for log in agents)
    return sum(part.size + part.dropped_bytes for part in parts)


def tasks(agents: Sequence[Log], ranks: Sequence[Log]) -> tuple[list[Task], list[RunWarning]]:
    """The arguments of `read` for each agent."""
    by_clock = _by_clock(ranks)
    lowest = {records.clock_digest(clock).hex(): logs[0].rank for clock, logs in by_clock.items()}
    pieces = [list(log.pieces(*_training_times(by_clock[log.process["clock"]]))) for log in agents]
    strides, warnings = {}, []
    for trains, most in ((True, TRAINING_BYTES), (False, IDLE_BYTES)):
        size = sum(piece.size for own in pieces for piece, when in own if when == trains)
        strides[trains] = stride = max(-(-size // most), 1)
        said = f"to one sample in {stride} {'during' if trains else 'before and after'} the steps"
        warnings += warn("counters_thinned", said, stride > 1)
    found = []
    for agent, own in zip(agents, pieces, strict=True):
        peers = {n: lowest[n] for n in agent.names.values() if isinstance(n, str) and n in lowest}
        thinned = [(piece, strides[trains]) for piece, trains in own]
        local = by_clock[agent.process["clock"]]
        found.append(Task(agent.path, (agent, thinned, local, peers), agent.size))
    return found, warnings


def _by_clock(ranks: Sequence[Log]) -> dict[str, list[Log]]:
    found: dict[str, list[Log]] = {}
    for log in ranks:
        found.setdefault(log.process["clock"], []).append(log)
    return found


def _training_times(local: Sequence[Log]) -> tuple[int, int]:
    first, last = zip(*(log.training_times() for log in local), strict=True)
    return min(first), max(last)


def read(
    agent: Log, pieces: Sequence[tuple[Log, int]], local: Sequence[Log], lowest: dict[str, int]
) -> Seen:
    """Each piece comes with its stride. `lowest` is the first rank of each probed clock."""
    kept = [_thinned(piece.read()[0], stride) for piece, stride in pieces]
    if agent.times[0] > -FAR and any(records.STACK in rows["kind"] for rows in kept):
        kept.insert(0, _earlier_frames(agent, min(log.times[0] for log in local)))
    whole = np.concatenate([np.empty(0, "V32"), *(rows.view("V32") for rows in kept)])
    recorded = by_kind(whole.view(RECORD))
    del kept, whole
    counters = ({"counters": _counters(agent, recorded, log)} for log in local)
    tables = joined([{"clock_probes": _probes(agent, recorded, local[0].rank, lowest)}, *counters])
    samples, frames = stacks.decoded(recorded)
    own = {log.rank: stacks.of_rank(samples, agent, log) for log in local if len(samples.time)}
    return Seen(tables, own, frames)


def _earlier_frames(part: Log, first_ns: int) -> Rows:
    """Those before the part, which its samples from that time on may need."""
    rows = part.between(first_ns - records.STACK_EPOCH_NS, part.times[0] - 1).read()[0]
    return rows.compress((rows["kind"] == records.FRAME) | (rows["kind"] == records.WORDS))


def _thinned(rows: Rows, stride: int) -> Rows:
    """Of each counter one sample in so many, its last, and those that mark a pause. Of each
    thread's stacks too, and each then stands for those that follow it."""
    if stride == 1 or not len(rows):
        return rows
    counts, stacked = (rows["kind"] == kind for kind in (records.SAMPLE, records.STACK))
    fields = (rows[field].astype(np.int64) for field in ("kind", "flags", "name", "ref"))
    series = group_ids(*fields)
    turn = ordinals(series)
    left = np.bincount(series)[series] - turn
    rows["b"][stacked] *= np.minimum(left, stride)[stacked]
    telling = counts & ((left == 1) | np.isnan(rows["a"].view("<f8")))
    return rows.compress((turn % stride == 0) | telling | ~(counts | stacked))


def _probes(agent: Log, recorded: Records, rank: int, lowest: dict[str, int]) -> pa.Table:
    probes = recorded[records.PROBE]
    clock = _names(agent, probes["name"])
    peer = np.array([lowest.get(digest, NULL) for digest in clock.values], np.int64)[clock.codes]
    known = (peer != NULL) & (probes["b"] >= 0) & (probes["a"] >= 0) & (probes["a"] < 1 << 62)
    table = columns.table(
        schemas.CLOCK_PROBES,
        len(probes),
        rank=rank,
        peer=peer,
        raw_time_ns=probes["time"],
        raw_peer_time_ns=probes["a"],
        bound_ns=probes["b"],
    )
    return columns.take(table, known)


def _counters(agent: Log, recorded: Records, log: Log) -> pa.Table:
    samples = recorded[records.SAMPLE]
    scope, source = samples["flags"], samples["ref"]
    samples = samples.compress(
        (scope == records.OF_HOST)
        | ((scope == records.OF_PROCESS) & (source == log.process["pid"] % (1 << 32)))
        | ((scope == records.OF_GPU) & np.isin(source, agent.numbers(log.gpu)))
    )
    return columns.table(
        schemas.COUNTERS,
        len(samples),
        rank=log.rank,
        name=_names(agent, samples["name"]),
        time_ns=samples["time"],
        value=samples["a"].view("<f8"),
        logged=False,
    )


def _names(agent: Log, numbers: Ints) -> Categorical:
    used = distinct(numbers)
    values, codes = np.unique([agent.name(number) for number in used.tolist()], return_inverse=True)
    return Categorical(codes.astype(np.int64)[np.searchsorted(used, numbers)], values.tolist())
