"""What is said of a hang and of a crash alike: places, operations, exits and advice."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar

from tracecorr.analysis.failures.calls import Call
from tracecorr.analysis.failures.exits import Exit
from tracecorr.analysis.failures.pending import Pending
from tracecorr.analysis.failures.places import Place
from tracecorr.model.histories import Frame
from tracecorr.model.report import Code, Finding
from tracecorr.text import wording
from tracecorr_collectors.launch import signal_name

T = TypeVar("T")

MAX_LINES = 6
_ADVICE = {
    "exception": "Start from that exception. The other ranks' errors follow from it.",
    "killed": "SIGKILL mostly comes from the out-of-memory killer or the scheduler: read the "
    "kernel's log on that host, and the job's memory limit.",
    "signal": "For a fault in native code, run again with PYTHONFAULTHANDLER=1 to see where. "
    "Otherwise find who sent the signal.",
    "rank_exited": "Find why it left. If it ran out of data, give every rank as many batches.",
    "data_loading": "Look for a dead or blocked loader worker, or storage that does not answer.",
    "checkpoint": "Check the storage, and anything that has to be fetched or pickled first.",
    "stopped": "Resume the process with SIGCONT, or detach the debugger, and find what stopped it.",
    "gpu_stalled": "Look for an Xid in the host's kernel log and a CUDA error in the rank's, and "
    "test that GPU before it runs another job.",
    "never_entered": "Find what blocks it there, or the branch that only some ranks take. If it "
    "is merely slow, raise the timeout.",
    "mismatched_collectives": "Every member must call the same collectives in the same order, "
    "with equal shapes. Look for a branch or a shape that depends on the rank or its data.",
    "deadlock": "Make all ranks use their groups in one order, and pair each receive with a send "
    "that is issued first or in the same batch.",
    "missing_rank": "Analyse every host's folder together. If there is no more, check whether "
    "those ranks started and whether their hosts are up.",
    "stuck_collective": "Suspect the network or a device: read the backend's log (NCCL_DEBUG=INFO) "
    "and the kernel's on these hosts.",
}
_ADVICE_IF_UNKNOWN = {
    "hang": "Read the stacks. If this is long work that makes no records, raise --hang-timeout.",
    "crash": "Read the launcher's and the scheduler's logs, and the kernel's on each host.",
}
_OF_ONE = re.compile(r"was |lost its ")
_INSTALLED = re.compile(r".*/(site|dist)-packages/")


def finding(
    kind: Literal["hang", "crash"],
    cause: str,
    culprits: list[int],
    places: Sequence[Place],
    summary: str,
    evidence: list[str],
) -> Finding:
    """`places` are those of the ranks that it is about."""
    steps = [each.step for each in places if each.step is not None]
    phases = {each.phase for each in places}
    lines = Counter((each.worker or each.frame, bool(each.worker)) for each in places if culprits)
    return Finding(
        kind=kind,
        cause=cause,
        phase=phases.pop() if len(phases) == 1 else None,
        ranks=culprits,
        steps=[min(steps), max(steps)] if steps else None,
        lost_s=None,
        speedup_if_fixed=None,
        summary=summary,
        evidence=evidence,
        advice=_ADVICE.get(cause) or _ADVICE_IF_UNKNOWN[kind],
        code=[Code(*at, in_worker=of) for (at, of), _ in lines.most_common(MAX_LINES) if at],
    )


def ranks(numbers: Iterable[int]) -> str:
    return wording.numbered("rank", numbers)


def alike(described: Iterable[tuple[int, T]]) -> dict[T, list[int]]:
    """The ranks of which the same is said."""
    found: dict[T, list[int]] = defaultdict(list)
    for rank, description in described:
        found[description].append(rank)
    return found


def frame(where: Frame) -> str:
    line = "" if where.line is None else f":{where.line}"
    return f"{where.function} ({_INSTALLED.sub('', where.file)}{line})"


def place(where: Place, with_step: bool = False, with_innermost: bool = False) -> str:
    """For example "in step 5, in data at load (train.py:12)". It may be empty."""
    words = [f"in {where.phase}"] if where.phase else []
    if where.frame:
        words.append(f"at {frame(where.frame)}")
    parts = [" ".join(words)] if words else []
    if with_step and where.counted:
        step = "before any recorded step" if where.step is None else f"in step {where.step}"
        parts.insert(0, step)
    if with_innermost and where.innermost and where.innermost != where.frame:
        parts.append(f"inside {frame(where.innermost)}")
    if where.worker:
        parts.append(f"waiting for a worker that is at {frame(where.worker)}")
    return ", ".join(parts)


def operation(pending: Pending) -> str:
    number = "" if pending.seq is None else f" #{pending.seq}"
    return pending.op + number + ("" if pending.group is None else f" of group {pending.group}")


def call(entered: Call) -> str:
    if entered.root is not None:
        return f"{entered.op} with root {entered.root}"
    if entered.sent is not None:
        sent = wording.count(entered.sent, "element")
        return f"{entered.op} that sends {sent} and expects {entered.expected:,}"
    size = "" if entered.bytes is None else f" of {entered.bytes:,} bytes"
    return entered.op + size + (f" of {entered.dtype}" if entered.dtype else "")


def disagreement(pending: Pending) -> str:
    what = "a message" if pending.op in ("send", "recv") else f"collective #{pending.seq}"
    start = f"Ranks disagree on {what} of group {pending.group}"
    if next(iter(pending.versions)).sent is not None:
        calls = [entered for entered, members in pending.versions.items() for _ in members]
        sent = wording.count(sum(each.sent or 0 for each in calls), "element")
        expected = sum(each.expected or 0 for each in calls)
        return f"{start}: in this all_to_all they send {sent} in all, but expect {expected:,}."
    versions = "; ".join(
        f"{ranks(members)} entered {call(entered)}"
        for entered, members in list(pending.versions.items())[MAX_LINES::-1]
    )
    return f"{start}: {versions}."


def of_each(numbers: Sequence[int], said: str) -> str:
    """What is said of one rank, so that it can follow these: "each was killed"."""
    return f"each {said}" if len(numbers) > 1 and _OF_ONE.match(said) else said


def of_ranks(numbers: Sequence[int], said: str) -> str:
    return f"{ranks(numbers).capitalize()}: {of_each(numbers, said).rstrip('.')}."


def how_it_ended(end: Exit) -> str:
    """To follow the rank's name."""
    status = end.status or 0
    if end.error:
        return f"raised {end.error}"
    if end.cause == "exit":
        return f"exited with status {status}" if status > 0 else "exited"
    if status < 0:
        return f"was killed by {signal_name(-status)}"
    return {
        "exception": "raised an exception",
        "lost_peer": "lost its connection",
        "timeout": "timed out",
        "interrupted": "was interrupted",
    }.get(end.cause, "vanished without a record")
