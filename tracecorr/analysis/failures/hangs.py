"""Who a hung job waits for, where that rank is, and who merely waits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from tracecorr.analysis.failures.pending import Pending
from tracecorr.analysis.failures.places import Frame, Place, how_it_ended
from tracecorr.analysis.failures.wait_for_graph import Knot, Waits
from tracecorr.model.report import Finding
from tracecorr.model.run import Run, missing_ranks
from tracecorr.text import wording

MAX_LINES = 6
MAX_FINDINGS = 3

_STATES = {
    "stopped": "stopped by a signal or a debugger",
    "holding_gil": "in a call that holds the GIL",
    "gpu_unread": "in a call that holds the GIL, so that its GPU cannot be read",
    "gpu_stalled": "held up by a GPU that stopped finishing work",
    "not_issuing": "held up on the host, which stopped issuing work",
    "unresponsive": "unresponsive, even to a signal",
}
_PHASE_CAUSES = {"data": "data_loading", "checkpoint": "checkpoint"}
_ADVICE = {
    "data_loading": "Look for a dead or blocked loader worker, or storage that does not answer.",
    "checkpoint": "Check the storage, and anything that has to be fetched or pickled first.",
    "stopped": "Resume the process with SIGCONT, or detach the debugger, and find what stopped it.",
    "gpu_stalled": "Look for an Xid in the host's kernel log and a CUDA error in the rank's, and "
    "test that GPU before it runs another job.",
    "rank_exited": "If it ran out of data first, give every rank as many batches. If it failed, "
    "fix that.",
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
    "unknown": "Read the stacks. If this is long work that makes no records, raise --hang-timeout.",
}


@dataclass(frozen=True)
class Standing:
    """One rank of a hung job. `state` is that of `silences`, or "ended" or "no_data"."""

    rank: int
    role: Literal["culprit", "waiting", "unclear"]
    state: str | None
    op: str | None
    group: str | None
    seq: int | None
    waits_for: list[int]
    step: int | None
    phase: str | None
    frame: Frame | None


def standings(run: Run) -> list[Standing]:
    """Every rank's part in the hang; nothing unless the job is hung."""
    if run.status != "hung":
        return []
    waits = Waits(run)
    culprits = {rank for knot in waits.knots for rank in knot.culprits}
    found = []
    for rank in range(run.world_size):
        operation, place = _waiting_in(waits, rank), waits.places.get(rank, Place())
        state = "ended" if rank in waits.ended else waits.states.get(rank)
        found.append(
            Standing(
                rank=rank,
                role="culprit" if rank in culprits else "waiting" if operation else "unclear",
                state=state if rank in waits.places else "no_data",
                op=operation.op if operation else None,
                group=operation.group if operation else None,
                seq=operation.seq if operation else None,
                waits_for=[r for r in waits.waits_for(operation) if r != rank] if operation else [],
                step=place.step,
                phase=place.phase,
                frame=place.frame,
            )
        )
    return found


def find(run: Run) -> list[Finding]:
    if run.status != "hung":
        return []
    waits = Waits(run)
    return [_finding(run, waits, knot) for knot in waits.knots[:MAX_FINDINGS]]


def disagreement(operation: Pending) -> str:
    versions = "; ".join(
        f"{_ranks(ranks)} entered {version}"
        for version, ranks in list(operation.versions.items())[MAX_LINES::-1]
    )
    return f"Ranks disagree on collective #{operation.seq} of group {operation.group}: {versions}."


def _waiting_in(waits: Waits, rank: int) -> Pending | None:
    jams = (k.operation for k in waits.knots if k.kind == "inside" and rank in k.involved)
    return next(iter(waits.blocked.get(rank) or jams), None)


def _finding(run: Run, waits: Waits, knot: Knot) -> Finding:
    cause, summary = _explained(waits, knot)
    about = [
        rank for rank in knot.culprits or knot.involved or waits.places if rank in waits.places
    ]
    steps = [step for rank in about if (step := waits.places[rank].step) is not None]
    phases = {waits.places[rank].phase for rank in about}
    others = [rank for rank in waits.places if rank not in knot.culprits]
    evidence = [
        *_lines(waits, [rank for rank in knot.culprits if rank in waits.places], in_full=True),
        *_lines(waits, others, in_full=False),
        *_circumstances(run, waits),
    ]
    return Finding(
        kind="hang",
        cause=cause,
        phase=phases.pop() if len(phases) == 1 else None,
        ranks=knot.culprits,
        steps=[min(steps), max(steps)] if steps else None,
        lost_s=None,
        speedup_if_fixed=None,
        summary=summary,
        evidence=evidence,
        advice=_ADVICE[cause],
    )


def _explained(waits: Waits, knot: Knot) -> tuple[str, str]:
    who, operation = _ranks(knot.involved), knot.operation
    if knot.kind == "absent":
        return _absence(waits, knot.culprits)
    if knot.kind == "mismatch" and operation:
        return "mismatched_collectives", disagreement(operation)
    if knot.kind == "deadlock":
        sides = _alike((rank, str(waits.blocked[rank][0])) for rank in knot.involved)
        listed = "; ".join(f"{_ranks(ranks)} in {text}" for text, ranks in sides[:MAX_LINES])
        return "deadlock", f"{who.capitalize()} wait for each other: {listed}."
    if knot.kind == "unseen":
        return "missing_rank", (
            f"Every recorded member has entered {operation}. There is no data for {who}, "
            "which may be what they wait for."
        )
    if knot.kind == "inside":
        return "stuck_collective", (
            f"{who.capitalize()} all entered {operation} and none finished it, "
            "so no rank can be named."
        )
    return "unknown", "No rank advances, and none is known to wait for another."


def _absence(waits: Waits, culprits: list[int]) -> tuple[str, str]:
    first = culprits[0]
    alike = [rank for rank in culprits if _whereabouts(waits, rank) == _whereabouts(waits, first)]
    # The one that holds up the most ranks; of equals, the oldest.
    held = (each for own in waits.blocked.values() for each in own)
    missed = (
        f"never {'entered' if first in each.absent else 'finished'} {_as_seen_by(first, each)}"
        for each in sorted(dict.fromkeys(held), key=lambda each: -len(each.inside))
        if first in waits.waits_for(each)
    )
    summary = f"{_ranks(alike).capitalize()} {next(missed, 'holds the job up')}"
    if where := _whereabouts(waits, first):
        summary += f": {'it' if len(alike) == 1 else 'each'} {where}"
    if rest := sorted(set(culprits) - set(alike)):
        summary += f". The job also waits for {_ranks(rest)}"
    if first in waits.frozen:
        cause = "rank_exited" if first in waits.ended else waits.states[first]
    else:
        cause = _PHASE_CAUSES.get(waits.places[first].phase or "", "never_entered")
    return cause, summary + "."


def _as_seen_by(rank: int, operation: Pending) -> str:
    if operation.op not in ("send", "recv") or rank in operation.inside:
        return str(operation)
    mirrored = "send #{} to {}" if operation.op == "recv" else "recv #{} from {}"
    return mirrored.format(operation.seq, _ranks(operation.inside))


def _whereabouts(waits: Waits, rank: int) -> str:
    if rank in waits.ended:
        return how_it_ended(waits.exits[rank])
    words = [_STATES.get(waits.states.get(rank) or ""), str(waits.places[rank])]
    return f"is {', '.join(filter(None, words))}" if any(words) else ""


def _lines(waits: Waits, ranks: list[int], in_full: bool) -> Iterator[str]:
    """One line for all ranks that are in the same position."""
    sides = _alike((rank, _position(waits, rank, in_full)) for rank in ranks)
    if len(sides) > MAX_LINES:
        sides.sort(key=lambda side: -len(side[1]))
    for text, alike in sides[:MAX_LINES]:
        yield f"{_ranks(alike).capitalize()}: {text}."
    if rest := [rank for _, alike in sides[MAX_LINES:] for rank in alike]:
        yield f"Not listed: {_ranks(rest)}."


def _position(waits: Waits, rank: int, in_full: bool) -> str:
    place, operation = waits.places[rank], _waiting_in(waits, rank)
    if rank in waits.ended:
        where = f", at {place.frame}" if place.frame else ""
        return how_it_ended(waits.exits[rank]) + where
    words = [_STATES.get(waits.states.get(rank) or "")]
    if operation and operation.versions:
        words += [f"in {name}" for name, ranks in operation.versions.items() if rank in ranks]
    elif operation:
        awaited = waits.waits_for(operation)
        words.append(f"waiting in {operation}" + (f" for {_ranks(awaited)}" if awaited else ""))
    if in_full and place.counted:
        words.append("before any recorded step" if place.step is None else f"in step {place.step}")
    words.append(str(place))
    if (in_full or not operation) and place.innermost != place.frame:
        words.append(f"inside {place.innermost}")
    if not operation and (unfinished := waits.inside.get(rank)):
        words.append(f"not seen to finish {unfinished[0]}")
    return ", ".join(filter(None, words)) or "in no recorded communication or phase"


def _circumstances(run: Run, waits: Waits) -> Iterator[str]:
    lengths = {
        rank: (row["end_ns"] - row["start_ns"]) / 1e9
        for rank, row in waits.silences.items()
        if None not in (row["start_ns"], row["end_ns"])
    }
    late = [rank for rank, row in waits.exits.items() if row["cause"] == "timeout"]
    if late and set(late) <= set(lengths):
        waited = wording.duration(max(lengths[rank] for rank in late))
        yield f"The backend's own timeout ended the wait of {_ranks(late)} after {waited}."
    elif lengths:
        yield f"The silence lasted at least {wording.duration(max(lengths.values()))}."
    if len(run.stacks) and {"awaiting_gpu", "gpu_stalled"} & set(waits.states.values()):
        yield "Steps and phases are the GPUs'. Lines are their hosts', which may be further on."
    if missing := missing_ranks(run):
        yield f"There is no data for {_ranks(missing)}."


def _alike(described: Iterable[tuple[int, str]]) -> list[tuple[str, list[int]]]:
    """The fewest first, as they are the likeliest to matter."""
    sides: dict[str, list[int]] = defaultdict(list)
    for rank, text in described:
        sides[text].append(rank)
    return sorted(sides.items(), key=lambda side: len(side[1]))


def _ranks(ranks: Iterable[int]) -> str:
    return wording.numbered("rank", ranks)
