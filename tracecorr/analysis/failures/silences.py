"""Whether the silence of watched ranks is a hang, and what each was doing in it.

A wrong "hung" can have a job killed, so every doubt counts against it.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Iterable, Mapping

import numpy as np

from tracecorr.analysis.failures.exits import Exit
from tracecorr.analysis.thresholds import LEAST_SILENCE_NS, LEAST_STEPS_OF_SILENCE
from tracecorr.arrays.columns import NULL
from tracecorr.model.histories import NEVER, History, StackDump
from tracecorr.model.run import Status

# Innermost frames of a thread that is inside the communication library. DDP waits in backward.
_COMMUNICATING = re.compile(
    r"tracecorr_collectors/.* tracecorr_probe$|/torch/(distributed/|nn/parallel/|_ops\.py)"
    r"| _engine_run_backward$"
)

Span = tuple[int, int]
# Each rank's exit, which is not `known` while the rank runs.
Ranks = Mapping[History, Exit]
Alarms = Mapping[History, StackDump]


def last_alarm(rank: History) -> StackDump | None:
    return next((dump for dump in reversed(rank.dumps) if dump.of_silence), None)


def last_dump(rank: History, silence: Span) -> StackDump | None:
    during = (dump for dump in reversed(rank.dumps) if silence[0] <= dump.time <= silence[1])
    return next((dump for dump in during if dump.of_silence or dump.threads), None)


def standing_alarms(ranks: Ranks, status: Status) -> Alarms:
    """The watchdog's last report of each rank, unless a rank of its host has gone on since."""
    last = {rank: dump for rank in ranks if (dump := last_alarm(rank))}
    if _killed(ranks):
        return last
    if status == "completed" and all(rank.end.interrupted_ns is None for rank in ranks):
        return {}
    went_on = {
        rank.clock
        for rank, dump in last.items()
        if (rank.progress[-1] if status == "running" else rank.achieved_ns) > dump.time
    }
    return {rank: dump for rank, dump in last.items() if rank.clock not in went_on}


def find(ranks: Ranks, alarms: Alarms, status: Status) -> dict[History, Span]:
    """The silence of each rank that hung. It is empty if the job did not hang."""
    reported = _reported(ranks, alarms, status)
    # A log that stopped shows a silence that never was.
    if reported or status not in ("failed", "unknown") or any(rank.unrecorded for rank in ranks):
        return reported
    return _inferred(ranks)


def _reported(ranks: Ranks, alarms: Alarms, status: Status) -> dict[History, Span]:
    # An early alarm shows a hang only if a rank waits, and if no rank then fails of itself.
    waits = any(
        rank.in_rendezvous or _may_wait(rank, alarms[rank].time if rank in alarms else NEVER - 1)
        for rank in ranks
    )
    if not waits or (status != "running" and any(end.by_itself for end in ranks.values())):
        alarms = {rank: dump for rank, dump in alarms.items() if not dump.early}
    # One host's silence is no hang: its ranks may be waiting for another's, which work.
    if status == "running":
        elsewhere = any(rank not in alarms and not end.known for rank, end in ranks.items())
    else:
        elsewhere = {rank.clock for rank in ranks} != {rank.clock for rank in alarms}
    suspended = all(dump.stopped for dump in alarms.values())
    if suspended or (elsewhere and not _killed(ranks)):
        return {}
    return {rank: quiet_around(rank, ranks[rank], dump.time) for rank, dump in alarms.items()}


def _inferred(ranks: Ranks) -> dict[History, Span]:
    """For a job that the backend's timeout or the user ended before the watchdog spoke."""
    ended = {rank: end for rank, end in ranks.items() if end.known}
    quiet = {rank: _last_quiet(rank, end) for rank, end in ranks.items()}
    length = {rank: end - start for rank, (start, end) in quiet.items()}
    longest_step = max(int(np.diff(rank.step_ends).max(initial=0)) for rank in ranks)
    long = max(LEAST_SILENCE_NS, LEAST_STEPS_OF_SILENCE * longest_step)
    stuck = [rank for rank in ended if _may_wait(rank, quiet[rank][1] - 1) and length[rank] >= long]
    waiters = {rank for rank in stuck if ended[rank].aborted}
    waiters |= {rank for rank, end in ended.items() if end.cause == "timeout"}
    by_itself = {rank for rank, end in ended.items() if end.by_itself}
    if not waiters and longest_step:
        if all(end.status == -signal.SIGKILL for end in ended.values()):
            by_itself.clear()
        if all(length[rank] >= long for rank in ended if rank not in by_itself):
            waiters = {r for r in stuck if not by_itself or ended[r].cause == "interrupted"}
    if not waiters:
        return {}
    least = max(length[rank] for rank in waiters) // 2
    silences = {}
    for rank, end in ranks.items():
        if rank in waiters or length[rank] >= least:
            silences[rank] = quiet[rank]
        elif rank not in by_itself:  # it was still at work, or it is not known when it ended
            silences[rank] = quiet_around(rank, end, int(rank.progress[-1]) + 1)
    return silences


def state(rank: History, end: Exit, dump: StackDump | None, silence: Span) -> str | None:
    """The `state` of a row of `silences`, from the last dump that was taken in it."""
    if dump and dump.stopped:
        return "stopped"
    if _gpu_stalled(rank, dump.time if dump else silence[1] - 1):
        return "awaiting_gpu"
    if rank.gpu_unread and dump and not dump.answered:
        return "gpu_unread"
    if end.cause == "timeout":
        return "communicating"
    if dump is None:
        return None
    if not dump.threads or not dump.threads[0]:
        return None if dump.answered else "unresponsive"
    innermost = dump.threads[0][0]
    if _COMMUNICATING.search(f"{innermost.file} {innermost.function}"):
        return "communicating"
    if not dump.answered:
        return "holding_gil"
    # A rank waits for its GPU's collectives wherever it next reads a tensor.
    return None if rank.on_gpu else "elsewhere"


def quiet_around(rank: History, end: Exit, time: int) -> Span:
    """The stretch without progress that holds this time, as far as it is known to last."""
    at = max(int(np.searchsorted(rank.progress, time, "right")), 1)
    later = [*rank.progress[at : at + 1].tolist(), _ended_at(end)]
    return int(rank.progress[at - 1]), min((each for each in later if each >= time), default=time)


def _last_quiet(rank: History, end: Exit) -> Span:
    """The longest stretch without progress since the rank last achieved anything."""
    times = rank.progress[rank.progress >= rank.achieved_ns]
    times = np.append(times, max(times[-1], _ended_at(end)))
    at = int(np.diff(times).argmax())
    return int(times[at]), int(times[at + 1])


def _ended_at(end: Exit) -> int:
    return end.time_ns if end.time_ns and end.known else NULL


def _may_wait(rank: History, time: int) -> bool:
    return rank.in_call or _gpu_stalled(rank, time)


def _gpu_stalled(rank: History, time: int) -> bool:
    starts, ends = rank.gpu_stalls
    return bool(((starts <= time) & (time < ends)).any())


def _killed(ranks: Iterable[History]) -> bool:
    return any(rank.end.killed_for_hanging for rank in ranks)
