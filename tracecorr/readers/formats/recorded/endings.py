"""Whether a job that did not simply complete was hung, and its silences, exits and stacks."""

from __future__ import annotations

import re
import signal
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL
from tracecorr.model import schemas
from tracecorr.model.run import Status
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.recorded.fates import Dump, Ending, Fate, Frame
from tracecorr.readers.formats.recorded.launches import Outcome
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.text import wording

# A job that ends before the watchdog speaks was hung if it had been silent for this long, and for
# this many times its longest step.
LEAST_SILENCE_NS = 10 * 10**9
LEAST_STEPS_OF_SILENCE = 3

_OURS = re.compile(r"[/\\]tracecorr_collectors[/\\]")
# Innermost frames of a thread that is inside the communication library. DDP waits in backward.
_COMMUNICATING = re.compile(
    r"tracecorr_collectors/.* tracecorr_probe$|/torch/(distributed/|nn/parallel/|_ops\.py)"
    r"| _engine_run_backward$"
)

NEVER = -(NULL + 1)

Span = tuple[int, int]


class Endings(NamedTuple):
    status: Status
    parts: list[dict[str, pa.Table]]
    warnings: list[RunWarning]


def read(logs: Sequence[Log], agents: Sequence[Log], status: Status, outcome: Outcome) -> Endings:
    if status == "completed" and not any(map(_is_eventful, [*logs, *agents])):
        return Endings(status, [], [])
    local: dict[str, list[Log]] = defaultdict(list)
    for agent in agents:
        local[agent.process["clock"]].append(agent)
    fates = [
        Fate(log, local[log.process["clock"]], outcome.interrupted_ns.get(log.process["launch"]))
        for log in logs
    ]
    if status in ("completed", "unknown") and any(_was_struck(fate) for fate in fates):
        status = "failed"
    reports = _standing_reports(fates, status, outcome)
    silences = _reported(fates, _telling(fates, reports, status), status, outcome)
    # A log that stopped, as on a full disk, shows a silence that never was.
    if not silences and status in ("failed", "unknown") and not _any_stopped(logs, agents):
        silences = _inferred(fates)
    warnings = _recoveries(fates, reports)
    over = status not in ("running", "completed")
    parts = []
    for fate in fates:
        ending = fate.ending or (Ending("vanished", fate.gone_ns) if status == "failed" else None)
        parts.append(_tables(fate, silences.get(fate), ending if over or silences else None))
    if over:
        told = [f.log.rank for f in fates if f.ending and f.ending.cause == "interrupted"]
        warnings += warn("interrupted", count=bool(told) and not silences)
    return Endings("hung" if silences else status, parts, warnings)


def _is_eventful(log: Log) -> bool:
    failed = any(note.get("status") for note in log.notes["exited"])
    return failed or bool(log.notes["stacks"] or log.notes["exception"])


def _any_stopped(logs: Sequence[Log], agents: Sequence[Log]) -> bool:
    stopped = {
        (agent.process["clock"], str(note.get("pid")))
        for agent in agents
        for note in agent.notes["unrecorded"]
    }
    return any((log.process["clock"], str(log.process["pid"])) in stopped for log in logs)


def _was_struck(fate: Fate) -> bool:
    """A launcher can exit with success, or go on to another job, though a rank died."""
    ending = fate.ending or Ending("exit")
    if ending.cause == "signal":
        reaped = ending.status == -signal.SIGKILL and fate.log.has_left
        return ending.status != -signal.SIGTERM and not reaped
    return ending.cause == "lost_peer" or (ending.error is not None and ending.status > 0)


def _standing_reports(fates: Sequence[Fate], status: Status, outcome: Outcome) -> dict[Fate, Dump]:
    """Each rank's last report of silence, unless a rank of its host has gone on since."""
    last = {fate: dump for fate in fates for dump in fate.dumps if dump.of_silence}
    if outcome.killed:
        return last
    if status == "completed" and not outcome.interrupted_ns:
        return {}
    went_on = {
        fate.log.process["clock"]
        for fate, dump in last.items()
        if (fate.progress[-1] if status == "running" else fate.achieved) > dump.time
    }
    return {fate: dump for fate, dump in last.items() if fate.log.process["clock"] not in went_on}


def _telling(fates: Sequence[Fate], reports: dict[Fate, Dump], status: Status) -> dict[Fate, Dump]:
    """An early report shows a hang only if a rank waits, and if no rank then fails of itself."""
    waits = any(
        fate.in_rendezvous or fate.pending(reports[fate].time if fate in reports else NEVER)
        for fate in fates
    )
    crashed = status != "running" and any(f.ending and _by_itself(f.ending) for f in fates)
    return {f: dump for f, dump in reports.items() if not dump.early or (waits and not crashed)}


def _reported(
    fates: Sequence[Fate], reports: dict[Fate, Dump], status: Status, outcome: Outcome
) -> dict[Fate, Span]:
    """One host's silence is no hang: its ranks may be waiting for another's, which work."""
    silent_hosts = {fate.log.process["clock"] for fate in reports}
    elsewhere = [fate for fate in fates if fate.log.process["clock"] not in silent_hosts]
    if status == "running":
        elsewhere = [fate for fate in fates if fate not in reports and fate.ending is None]
    suspended = all(dump.stopped for dump in reports.values())
    if suspended or (elsewhere and not outcome.killed):
        return {}
    return {fate: fate.quiet_around(dump.time) for fate, dump in reports.items()}


def _inferred(fates: Sequence[Fate]) -> dict[Fate, Span]:
    """For a job that the backend's timeout or the user ended before the watchdog spoke."""
    ended = {fate: fate.ending for fate in fates if fate.ending}
    quiet = {fate: fate.last_quiet() for fate in fates}
    length = {fate: end - start for fate, (start, end) in quiet.items()}
    longest_step = max(int(np.diff(fate.step_ends).max(initial=0)) for fate in fates)
    long = max(LEAST_SILENCE_NS, LEAST_STEPS_OF_SILENCE * longest_step)
    stuck = [fate for fate in ended if fate.pending(quiet[fate][1] - 1) and length[fate] >= long]
    # NCCL's watchdog aborts the process.
    waiters = [fate for fate in stuck if ended[fate].status == -signal.SIGABRT]
    waiters += [fate for fate in ended if ended[fate].cause == "timeout"]
    by_itself = {fate for fate, ending in ended.items() if _by_itself(ending)}
    if not waiters and longest_step:
        if all(ending.status == -signal.SIGKILL for ending in ended.values()):
            by_itself.clear()
        if all(length[fate] >= long for fate in ended if fate not in by_itself):
            waiters = [f for f in stuck if not by_itself or ended[f].cause == "interrupted"]
    if not waiters:
        return {}
    least = max(length[fate] for fate in waiters) // 2
    silences, waiting = {}, set(waiters)
    for fate in fates:
        if fate in waiting or length[fate] >= least:
            silences[fate] = quiet[fate]
        elif fate not in by_itself:  # it was still at work, or it is not known when it ended
            silences[fate] = fate.quiet_around(int(fate.progress[-1]) + 1)
    return silences


def _by_itself(ending: Ending) -> bool:
    asked = ending.cause == "signal" and ending.status in (-signal.SIGTERM, -signal.SIGHUP)
    return ending.cause in ("exception", "exit", "signal") and not asked


def _recoveries(fates: Sequence[Fate], standing: dict[Fate, Dump]) -> list[RunWarning]:
    """Silences past the user's timeout that every rank was in, and came out of."""
    passed = [
        [d for d in fate.dumps if d.of_silence and not d.early and d is not standing.get(fate)]
        for fate in fates
    ]
    count = min(map(len, passed))
    if not count:
        return []
    fate = fates[0]
    start, end = max((fate.quiet_around(d.time) for d in passed[0]), key=lambda s: s[1] - s[0])
    steps = int(np.searchsorted(fate.step_ends, start, "right"))
    where = f"after {wording.count(steps, 'step')}" if steps else "before the first step"
    return warn("silence_passed", f"{wording.duration((end - start) / 1e9)}, {where}", count)


def _tables(fate: Fate, silence: Span | None, ending: Ending | None) -> dict[str, pa.Table]:
    rank, tables = fate.log.rank, {}
    threads: list[list[Frame]] = []
    if silence is not None:
        during = [dump for dump in fate.dumps if silence[0] <= dump.time <= silence[1]]
        dump = next((dump for dump in reversed(during) if dump.of_silence or dump.threads), None)
        threads = dump.threads if dump else []
        tables["silences"] = columns.table(
            schemas.SILENCES,
            1,
            rank=rank,
            start_ns=silence[0],
            end_ns=silence[1],
            state=[_state(fate, dump, silence)],
        )
    if ending is not None:
        threads = threads if any(threads) else [list(ending.frames)]
        tables["exits"] = columns.table(
            schemas.EXITS,
            1,
            rank=rank,
            time_ns=ending.time,
            cause=[ending.cause],
            status=ending.status,
            error=[ending.error],
        )
    rows = [
        (thread, depth, *frame)
        for thread, frames in enumerate(threads)
        for depth, frame in enumerate(f for f in frames if not _OURS.search(f[0]))
    ]
    if rows:
        thread, depth, file, line, function = zip(*rows, strict=True)
        tables["stacks"] = columns.table(
            schemas.STACKS,
            len(rows),
            rank=rank,
            thread=thread,
            depth=depth,
            file=file,
            line=[number or NULL for number in line],
            function=function,
        )
    return tables


def _state(fate: Fate, dump: Dump | None, silence: Span) -> str | None:
    if dump and dump.stopped:
        return "stopped"
    if fate.gpu_stopped(dump.time if dump else silence[1] - 1):
        return "awaiting_gpu"
    if fate.gpu_unread and dump and not dump.answered:
        return "gpu_unread"
    if fate.ending and fate.ending.cause == "timeout":
        return "communicating"
    if dump is None:
        return None
    if not dump.threads or not dump.threads[0]:
        return None if dump.answered else "unresponsive"
    file, _, function = dump.threads[0][0]
    if _COMMUNICATING.search(f"{file} {function}"):
        return "communicating"
    if not dump.answered:
        return "holding_gil"
    # A rank waits for its GPU's collectives wherever it next reads a tensor.
    return None if fate.on_device else "elsewhere"
