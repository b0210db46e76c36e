"""The finding for a root of a hang: what the job waits for, and where every rank is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tracecorr.analysis.failures.exits import exits_of
from tracecorr.analysis.failures.hangs import RankState
from tracecorr.analysis.failures.pending import Pending
from tracecorr.analysis.failures.wait_for_graph import Root
from tracecorr.model.report import Finding
from tracecorr.model.run import Run, missing_ranks
from tracecorr.reports.failures import phrases
from tracecorr.reports.failures.phrases import MAX_LINES, how_it_ended, ranks
from tracecorr.text import wording

_STATES: dict[str | None, str] = {
    "stopped": "stopped by a signal or a debugger",
    "holding_gil": "in a call that holds the GIL",
    "gpu_unread": "in a call that holds the GIL, so that its GPU cannot be read",
    "gpu_stalled": "held up by a GPU that stopped finishing work",
    "not_issuing": "held up on the host, which stopped issuing work",
    "unresponsive": "unresponsive, even to a signal",
}


def hang_finding(run: Run, root: Root, states: list[RankState]) -> Finding:
    seen = {each.rank: each for each in states if each.state != "no_data"}
    about = [seen[rank].place for rank in root.culprits or root.involved or seen if rank in seen]
    culprits = set(root.culprits)
    evidence = [
        *_lines((r, _position(each, in_full=True)) for r, each in seen.items() if r in culprits),
        *_lines((r, _position(each)) for r, each in seen.items() if r not in culprits),
        *_circumstances(run, states),
    ]
    summary = _summary(root, states)
    return phrases.finding("hang", root.cause, root.culprits, about, summary, evidence)


def no_hang(run: Run) -> str:
    """Of dumps in which every operation had finished."""
    said = ["No operation is unfinished in these dumps, so they show no rank waiting for another."]
    if missing := missing_ranks(run):
        said.append(f"There is no usable dump of {ranks(missing)}.")
    if any(each.hides_failures for each in run.snapshots):
        said.append("With this backend, though, an operation may look finished when it is not.")
    elif not missing:
        said.append("If the job hung, it did so outside these operations, or after the dumps.")
    return " ".join(said)


def _summary(root: Root, states: list[RankState]) -> str:
    who, operation = ranks(root.involved), root.operation
    if root.involved and root.cause == "unknown":
        return f"{who.capitalize()} may wait in a send or a receive, and it is not known for whom."
    if root.cause == "unknown":
        return "No rank advances, and none is known to wait for another."
    if root.cause == "deadlock":
        waits = {rank: each for rank in root.involved if (each := states[rank].operation)}
        sides = _fewest_first((rank, phrases.operation(each)) for rank, each in waits.items())
        listed = "; ".join(f"{ranks(alike)} in {text}" for text, alike in sides[:MAX_LINES])
        return f"{who.capitalize()} wait for each other: {listed}."
    if operation and root.cause == "mismatched_collectives":
        return phrases.disagreement(operation)
    if operation and root.cause == "missing_rank":
        return (
            f"Every recorded member has entered {phrases.operation(operation)}. "
            f"There is no data for {who}, which may be what they wait for."
        )
    if operation and root.cause == "stuck_collective":
        return (
            f"{who.capitalize()} all entered {phrases.operation(operation)} and none finished it, "
            "so no rank can be named."
        )
    return _absence(root, states)


def _absence(root: Root, states: list[RankState]) -> str:
    sides = phrases.alike((rank, _whereabouts(states[rank])) for rank in root.culprits)
    where, alike = next(iter(sides.items()))
    holds = "holds the job up" if len(alike) == 1 else "hold the job up"
    missed = _missed(alike[0], root.operation) if root.operation else holds
    summary = f"{ranks(alike).capitalize()} {missed}"
    if where:
        summary += f": {'it' if len(alike) == 1 else 'each'} {where}"
    if rest := set(root.culprits) - set(alike):
        summary += f". The job also waits for {ranks(rest)}"
    return summary + "."


def _missed(rank: int, operation: Pending) -> str:
    never = "never entered" if rank in operation.absent else "never finished"
    if operation.op not in ("send", "recv") or rank in operation.inside:
        return f"{never} {phrases.operation(operation)}"
    mirrored = "send #{} to {}" if operation.op == "recv" else "recv #{} from {}"
    return f"{never} {mirrored.format(operation.seq, ranks(operation.inside))}"


def _whereabouts(rank: RankState) -> str:
    if rank.exit:
        return how_it_ended(rank.exit)
    words = [_STATES.get(rank.state), phrases.place(rank.place)]
    return f"is {', '.join(filter(None, words))}" if any(words) else ""


def _position(rank: RankState, in_full: bool = False) -> str:
    place, operation = rank.place, rank.operation
    if rank.exit:
        where = f", at {phrases.frame(place.frame)}" if place.frame else ""
        return how_it_ended(rank.exit) + where
    words = [_STATES.get(rank.state)]
    if operation and operation.versions:
        versions = operation.versions.items()
        words += [f"in {phrases.call(call)}" for call, members in versions if rank.rank in members]
    elif operation:
        awaited = f" for {ranks(rank.waits_for)}" if rank.waits_for else ""
        words.append(f"waiting in {phrases.operation(operation)}{awaited}")
    words.append(phrases.place(place, with_step=in_full, with_innermost=in_full or not operation))
    if rank.unfinished and not operation:
        words.append(f"not seen to finish {phrases.operation(rank.unfinished)}")
    return ", ".join(filter(None, words)) or "in no recorded communication or phase"


def _lines(positions: Iterable[tuple[int, str]]) -> Iterator[str]:
    """One line for all ranks that are in the same position."""
    sides = _fewest_first(positions)
    if len(sides) > MAX_LINES:
        sides.sort(key=lambda side: -len(side[1]))
    for text, alike in sides[:MAX_LINES]:
        yield phrases.of_ranks(alike, text)
    if rest := [rank for _, alike in sides[MAX_LINES:] for rank in alike]:
        yield f"Not listed: {ranks(rest)}."


def _fewest_first(described: Iterable[tuple[int, str]]) -> list[tuple[str, list[int]]]:
    """They are the likeliest to matter."""
    return sorted(phrases.alike(described).items(), key=lambda side: len(side[1]))


def _circumstances(run: Run, states: list[RankState]) -> Iterator[str]:
    lengths = {
        row["rank"]: (row["end_ns"] - row["start_ns"]) / 1e9
        for row in run.silences.to_pylist()
        if None not in (row["start_ns"], row["end_ns"])
    }
    late = [rank for rank, end in exits_of(run).items() if end.cause == "timeout"]
    if late and set(late) <= set(lengths):
        waited = wording.duration(max(lengths[rank] for rank in late))
        yield f"The backend's own timeout ended the wait of {ranks(late)} after {waited}."
    elif lengths:
        yield f"The silence lasted at least {wording.duration(max(lengths.values()))}."
    if len(run.stacks) and any(each.state in ("awaiting_gpu", "gpu_stalled") for each in states):
        yield "Steps and phases are the GPUs'. Lines are their hosts', which may be further on."
    if missing := missing_ranks(run):
        yield f"There is no data for {ranks(missing)}."
