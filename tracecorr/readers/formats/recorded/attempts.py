"""Sorts logs into attempts: a folder holds several after a restart, a requeue or a reused name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.model.warnings import RunWarning
from tracecorr.readers import choice
from tracecorr.readers.formats.recorded.log import Log


def choose(logs: Sequence[Log], wanted: int | None) -> tuple[list[Log], list[RunWarning]]:
    """One attempt's logs in order of rank, and a warning that lists the other attempts."""
    _refuse_different_jobs(logs)
    attempts = sorted(split(logs), key=started)
    # Not the helper that trains a little, or the restart that never got going.
    default = max(
        range(len(attempts)),
        key=lambda at: (attempts[at][0].has_steps, bool(attempts[at][0].joined), at),
    )
    listed = [choice.Listed(len(attempt), started(attempt)) for attempt in attempts]
    at, warnings = choice.choose(listed, wanted, default, logs[0].path.parent)
    return sorted(attempts[at], key=lambda log: log.rank), warnings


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


def split(logs: Sequence[Log]) -> list[list[Log]]:
    by_job: dict[object, list[dict[int, Log]]] = defaultdict(list)
    seen = set()
    for log in sorted(logs, key=lambda log: log.process["wall_ns"]):
        identity = log.process["clock"], log.process["pid"], log.process["wall_ns"]
        if identity in seen:
            continue  # the same file, copied
        seen.add(identity)
        attempts = by_job[_job(log)]
        if not attempts or log.rank in attempts[-1]:
            attempts.append({})
        attempts[-1][log.rank] = log
    return [
        sorted(attempt.values(), key=lambda log: not log.has_steps)
        for attempts in by_job.values()
        for attempt in attempts
    ]
