"""Which job each log belongs to, so that a folder's attempts can be told apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.infer import attempts
from tracecorr.model.warnings import RunWarning
from tracecorr.readers.formats.recorded.log import Log


def choose(logs: Sequence[Log], wanted: int | None) -> tuple[list[Log], list[RunWarning]]:
    """One attempt's logs in order of rank, and a warning that lists the other attempts."""
    _refuse_different_jobs(logs)
    chosen, warnings = attempts.choose(_recordings(logs), wanted, logs[0].path.parent)
    return sorted(chosen, key=lambda log: log.rank), warnings


def split(logs: Sequence[Log]) -> list[list[Log]]:
    """Each attempt's logs, those with steps first."""
    found = ([each.content for each in own] for own in attempts.group(_recordings(logs)))
    return [sorted(own, key=lambda log: not log.has_steps) for own in found]


def started(logs: Sequence[Log]) -> int:
    return int(min(log.process["wall_ns"] for log in logs))


def _job(log: Log) -> str:
    """The name that the ranks agreed on, or else the best sign of belonging together."""
    found = log.process["environment"]
    meeting = [found.get(name) for name in ("MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID")]
    where = meeting if log.world_size > 1 and any(meeting) else log.process["launch"]
    guess = where, found.get("TORCHELASTIC_RESTART_COUNT"), bool(log.joined)
    return str((log.job or guess, log.world_size))


def _refuse_different_jobs(logs: Sequence[Log]) -> None:
    """One folder may hold several attempts, but folders that share none are different jobs."""
    jobs: dict[Path, set[str]] = defaultdict(set)
    for log in logs:
        if log.joined or log.has_steps:
            jobs[log.path.parent].add(_job(log))
    folders = sorted(jobs, key=lambda folder: -len(jobs[folder]))
    for folder in folders[1:]:
        if not jobs[folder] & jobs[folders[0]]:
            raise InputError(
                f"{folders[0]} and {folder} hold different jobs, so analyse them one at a time"
            )


def _recordings(logs: Sequence[Log]) -> list[attempts.Recording[Log]]:
    """One for each process, though its log may have been copied."""
    unique: dict[object, Log] = {}
    for log in logs:
        unique.setdefault(tuple(log.process[name] for name in ("clock", "pid", "wall_ns")), log)
    return [
        attempts.Recording(
            log,
            log.process["wall_ns"],
            job=_job(log),
            ranks=[log.rank],
            # So neither the helper that trains a little is chosen, nor a restart that never began.
            progress=(log.has_steps, bool(log.joined)),
        )
        for log in unique.values()
    ]
