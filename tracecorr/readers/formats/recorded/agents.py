"""What the hosts' agents recorded: timing probes and hardware counters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical, Ints
from tracecorr.arrays.grouping import distinct
from tracecorr.model import schemas
from tracecorr.model.run import joined
from tracecorr.readers.formats.recorded.log import Log, Records
from tracecorr.readers.io.workers import Task
from tracecorr_collectors import records


def of(ranks: Sequence[Log], agents: Sequence[Log]) -> list[Log]:
    hosts = {(job, log.process["clock"]) for log in ranks for job in log.jobs}
    return [agent for agent in agents if (agent.job, agent.process["clock"]) in hosts]


def tasks(agents: Sequence[Log], ranks: Sequence[Log]) -> list[Task]:
    """The arguments of `read` for each agent."""
    by_clock: dict[str, list[Log]] = {}
    for log in ranks:
        by_clock.setdefault(log.process["clock"], []).append(log)
    lowest = {records.clock_digest(clock).hex(): logs[0].rank for clock, logs in by_clock.items()}
    found = []
    for agent in agents:
        peers = {n: lowest[n] for n in agent.names.values() if isinstance(n, str) and n in lowest}
        found.append(Task(agent.path, (agent, by_clock[agent.process["clock"]], peers), agent.size))
    return found


def read(agent: Log, local: Sequence[Log], lowest: dict[str, int]) -> dict[str, pa.Table]:
    """`lowest` is the first rank of each clock that the agent probed."""
    recorded = agent.records()
    counters = ({"counters": _counters(agent, recorded, log)} for log in local)
    return joined([{"clock_probes": _probes(agent, recorded, local[0].rank, lowest)}, *counters])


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
