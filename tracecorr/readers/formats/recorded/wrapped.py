"""What one wrapper can see of its job, when the job may have a wrapper on every host."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tracecorr.errors import InputError
from tracecorr.model.histories import History
from tracecorr.readers.formats.recorded import agents, attempts, histories, liveness
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors import host, records

_LOGS = "*" + records.LOG_SUFFIX


class EndedJob(NamedTuple):
    """`files` are those of every launch that took part, and not of other jobs in the folder."""

    files: list[Path]
    own_ranks: list[int]
    sees_all_hosts: bool
    others_finished: bool


class LiveJob(NamedTuple):
    """`own` are this launch's ranks and `others` the rest, less those seen to have gone."""

    name: str
    files: list[Path]
    own: list[History]
    others: list[History]
    has_other_hosts: bool


def live_jobs(folder: Path, launch: str) -> Iterator[LiveJob]:
    logs = _logs(folder.glob(f"*{launch}{_LOGS}"))
    for ranks in attempts.split([log for log in logs if not log.is_agent]):
        own = [*ranks, *agents.of(ranks, [log for log in logs if log.is_agent])]
        if not (running := _running(own)):
            continue
        job, spread, others = ranks[0].job, _has_other_hosts(ranks), []
        if spread and job is not None:
            files = (file for file in folder.glob(_LOGS) if launch not in file.name)
            others = [log for log in _logs(files) if log.job == job]
        paths = [log.path for log in (*own, *others)]
        yield LiveJob(job or launch, paths, running, _running(others), spread)


def ended_job(folder: Path, launch: str) -> EndedJob | None:
    """None if no rank of this launch reported."""
    own = _ranks(folder.glob(f"*{launch}{_LOGS}"))
    if not own:
        return None
    own = attempts.choose(own, None)[0]
    first, ranks = own[0], [log.rank for log in own]
    if not _has_other_hosts(own) or first.job is None:
        return EndedJob(sorted(folder.glob(f"*{launch}*")), ranks, True, True)
    if 0 not in ranks:  # its wrapper does the reading, not all of them at once
        return EndedJob([], ranks, False, True)
    job = [log for log in _ranks(folder.glob(_LOGS)) if log.job == first.job]
    launches = {log.process["launch"] for log in job}
    files = sorted(file for file in folder.iterdir() if any(name in file.name for name in launches))
    ended = all((folder / f"{records.EXIT_PREFIX}{name}.json").exists() for name in launches)
    return EndedJob(files, ranks, len({log.rank for log in job}) >= first.world_size, ended)


def _has_other_hosts(ranks: Sequence[Log]) -> bool:
    on_this_host = str(len(ranks)), ranks[0].process["environment"].get("LOCAL_WORLD_SIZE")
    return str(ranks[0].world_size) not in on_this_host


def _running(logs: Sequence[Log]) -> list[History]:
    """Of the ranks among these logs that run here, or that are on a host where we cannot look."""
    here = host.clock_id()
    ranks = [log for log in logs if not log.is_agent]
    ranks = [log for log in ranks if log.process["clock"] != here or liveness.runs_here(log)]
    return histories.read(ranks, [log for log in logs if log.is_agent], {})


def _ranks(files: Iterable[Path]) -> list[Log]:
    return [log for log in _logs(files) if not log.is_agent]


def _logs(files: Iterable[Path]) -> list[Log]:
    logs = []
    for file in files:
        with contextlib.suppress(InputError):
            logs.append(Log(file))
    return logs
