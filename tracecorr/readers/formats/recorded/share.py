"""What one wrapper can see of its job, when the job may have a wrapper on every host."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.readers.formats.recorded import agents, attempts, liveness
from tracecorr.readers.formats.recorded.fates import Fate
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors import host, records


@dataclass(frozen=True)
class Share:
    """`files` are those of every launch that took part, and not of other jobs in the folder."""

    files: list[Path]
    own_ranks: list[int]
    sees_all_hosts: bool
    others_finished: bool


@dataclass(frozen=True)
class Live:
    """A job that has not ended. `silent` are the ranks of this launch that an agent reported."""

    name: str
    files: list[Path]
    silent: list[int]
    has_other_hosts: bool
    # Of the ranks of all launches: whether any has had only an early report, whether any is given
    # longer for a checkpoint, and whether all have been silent for as long as they may.
    early: bool
    saving: bool
    overdue: bool


def live(folder: Path, launch: str) -> Iterator[Live]:
    """The launch's running jobs."""
    own = _logs(folder.glob(f"*{launch}*{records.LOG_SUFFIX}"))
    for ranks in attempts.split([log for log in own if not log.is_agent]):
        helpers = agents.of(ranks, [log for log in own if log.is_agent])
        fates = list(filter(_may_run, (Fate(log, helpers, None) for log in ranks)))
        if not fates:
            continue
        first, logs = ranks[0], [*ranks, *helpers]
        silent = [fate.log.rank for fate in fates if fate.silence()]
        size = str(first.world_size)
        whole = size in (str(len(ranks)), first.process["environment"].get("LOCAL_WORLD_SIZE"))
        if not whole and first.job is not None:
            others = folder.glob("*" + records.LOG_SUFFIX)
            found = _logs(file for file in others if launch not in file.name)
            found = [log for log in found if log.job == first.job]
            logs += found
            helpers = [log for log in found if log.is_agent]
            fates += filter(
                _may_run, (Fate(log, helpers, None) for log in found if not log.is_agent)
            )
        reports = [fate.silence() for fate in fates]
        early = any(dump and dump.early for dump in reports)
        saving = any(dump and dump.saving for dump in reports)
        overdue = all(reports) and not early and not saving
        files = [log.path for log in logs]
        yield Live(first.job or launch, files, sorted(silent), not whole, early, saving, overdue)


def _may_run(fate: Fate) -> bool:
    remote = fate.log.process["clock"] != host.clock_id()
    return fate.ending is None and (remote or liveness.runs_here(fate.log))


def share(folder: Path, launch: str) -> Share | None:
    """None if no rank of this launch reported."""
    own = _ranks(folder, f"*{launch}*")
    if not own:
        return None
    own = attempts.choose(own, None)[0]
    first, size = own[0], own[0].world_size
    one_host = first.process["environment"].get("LOCAL_WORLD_SIZE") == str(size)
    ranks = [log.rank for log in own]
    if len(own) == size or one_host or first.job is None:
        return Share(sorted(folder.glob(f"*{launch}*")), ranks, True, True)
    if 0 not in ranks:  # its wrapper does the reading, not all of them at once
        return Share([], ranks, False, True)
    job = [log for log in _ranks(folder, "*") if log.job == first.job]
    launches = {log.process["launch"] for log in job}
    files = sorted(file for file in folder.iterdir() if any(name in file.name for name in launches))
    ended = all((folder / f"{records.EXIT_PREFIX}{name}.json").exists() for name in launches)
    return Share(files, ranks, len({log.rank for log in job}) >= size, ended)


def _ranks(folder: Path, pattern: str) -> list[Log]:
    return [log for log in _logs(folder.glob(pattern + records.LOG_SUFFIX)) if not log.is_agent]


def _logs(files: Iterable[Path]) -> list[Log]:
    logs = []
    for file in files:
        with contextlib.suppress(InputError):
            logs.append(Log(file))
    return logs
