"""The earlier attempts that the chosen one carried on from, as far as the ledger needs them."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.errors import InputError
from tracecorr.infer import names, restarts
from tracecorr.model import schemas
from tracecorr.model.attempts import Attempt
from tracecorr.model.run import joined
from tracecorr.readers.formats.recorded import agents, attempts, device, histories, loop, outline
from tracecorr.readers.formats.recorded.launches import Launches
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.formats.recorded.stored import DroppedError
from tracecorr.readers.formats.recorded.timelines import Timelines

# How a rank ended shows in this many of its last records.
LAST_RECORDS = 4096


def earlier(chosen: Sequence[Log], every: Sequence[Log], launched: Launches) -> tuple[Attempt, ...]:
    """In order of time. An attempt whose files cannot be read any more is left out."""
    ranks, helpers = ([log for log in every if log.is_agent == each] for each in (False, True))
    if len(chosen) == len(ranks):
        return ()
    found: list[Attempt] = []
    later = _launch(chosen)
    for logs in reversed(attempts.split(ranks)):
        logs.sort(key=lambda log: log.rank)
        own = _launch(logs)
        if own.start_ns >= later.start_ns or not restarts.same_program(own, later):
            continue
        status, exits = launched.ending(logs, ranks)
        if not restarts.counted_restart(own, later):
            if status == "completed" and own.stepped:
                break
            if status == "completed" or not restarts.likely_restart(own, later):
                continue
        try:
            tails = [log.tail(LAST_RECORDS) for log in logs]
            ends = histories.read(tails, agents.of(logs, helpers), exits)
            found.append(Attempt(own.start_ns, logs[0].world_size, histories=ends, **_tables(logs)))
            later = own
        except InputError as error:
            if isinstance(error, DroppedError):
                raise
    return tuple(reversed(found))


def _launch(logs: Sequence[Log]) -> restarts.Launch:
    process = logs[0].process
    command = process.get("command")
    return restarts.Launch(
        names=frozenset(log.process["launch"] for log in logs),
        command=[*map(str, command)] if isinstance(command, list) else [],
        environment=process["environment"],
        start_ns=min(log.process["started_ns"] + log.to_wall_ns for log in logs),
        end_ns=max(max(log.last_wall_ns, log.process["wall_ns"]) for log in logs),
        stepped=any(log.has_steps for log in logs),
    )


def telling(logs: Sequence[Log]) -> list[Log]:
    """The first rank is the one that saves, if only one does; the last stands for the others."""
    stepped = [log for log in logs if log.has_steps]
    return list(dict.fromkeys(stepped[:1] + stepped[-1:]))


def _tables(logs: Sequence[Log]) -> dict[str, pa.Table]:
    found = joined(outline.completed(log, of_rank(log)) for log in telling(logs))
    return {
        name: found.get(name, columns.table(schemas.SCHEMAS[name], 0))
        for name in ("steps", "phases", "counters")
    }


def of_rank(log: Log) -> dict[str, pa.Table]:
    lines = Timelines([log])
    tables = loop.Training(lines, device.DeviceTime(lines), (), []).tables()
    phase, metric = (columns.categorical(tables[name], "name") for name in ("phases", "counters"))
    asides = (name for name in phase.values if names.meaning(name) in ("checkpoint", "evaluation"))
    numbers = filter(restarts.is_step_number, metric.values)
    kept = {
        "steps": tables["steps"],
        "phases": columns.take(tables["phases"], phase.among(*asides)),
        "counters": columns.take(tables["counters"], metric.among(*numbers)),
    }
    return {
        name: columns.shifted(table, schemas.TIME_COLUMNS[name], log.to_wall_ns)
        for name, table in kept.items()
    }
