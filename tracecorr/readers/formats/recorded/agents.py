"""What the hosts' agents recorded: timing probes and hardware counters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical, Ints
from tracecorr.arrays.grouping import distinct, group_ids, ordinals
from tracecorr.model import schemas
from tracecorr.model.run import joined
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.recorded.index import RECORD, Rows
from tracecorr.readers.formats.recorded.log import Log, Records, by_kind
from tracecorr.readers.io.workers import Task
from tracecorr_collectors import records

# The most that is read of all agents' logs, from while the ranks train and from the time around.
# Windows of steps do not bound a night-long hang, or a job with few steps or none.
TRAINING_BYTES, IDLE_BYTES = 256 << 20, 96 << 20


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
) -> dict[str, pa.Table]:
    """Each piece comes with its stride. `lowest` is the first rank of each probed clock."""
    kept = [_thinned(piece.read()[0], stride).view("V32") for piece, stride in pieces]
    recorded = by_kind(np.concatenate([np.empty(0, "V32"), *kept]).view(RECORD))
    del kept
    counters = ({"counters": _counters(agent, recorded, log)} for log in local)
    return joined([{"clock_probes": _probes(agent, recorded, local[0].rank, lowest)}, *counters])


def _thinned(rows: Rows, stride: int) -> Rows:
    """Of each counter one sample in so many, its last, and those that mark a pause."""
    if stride == 1 or not len(rows):
        return rows
    series = group_ids(*(rows[field].astype(np.int64) for field in ("flags", "name", "ref")))
    turn = ordinals(series)
    kept = (turn % stride == 0) | (turn == np.bincount(series)[series] - 1)
    return rows.compress(kept | np.isnan(rows["a"].view("<f8")) | (rows["kind"] != records.SAMPLE))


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
