"""Which rank died first, as opposed to those that lost it or were then terminated.

The manner of each death decides before its time does: a rank that raises may take longer to exit
than the peers that it has failed.
"""

from __future__ import annotations

import signal
from collections import defaultdict
from typing import Any

from tracecorr.analysis.failures.hangs import MAX_LINES, disagreement
from tracecorr.analysis.failures.pending import Pending, pending
from tracecorr.analysis.failures.places import by_rank, how_it_ended, places
from tracecorr.model.coverage import Coverage
from tracecorr.model.report import Finding
from tracecorr.model.run import Run, missing_ranks
from tracecorr.text import wording

# Deaths closer than this have no order: a launcher or an operator ends ranks one after another.
TOGETHER_NS = 10**9

Exits = dict[int, dict[str, Any]]

_ADVICE = {
    "exception": "Start from that exception. The other ranks' errors follow from it.",
    "killed": "SIGKILL mostly comes from the out-of-memory killer or the scheduler: read the "
    "kernel's log on that host, and the job's memory limit.",
    "signal": "For a fault in native code, run again with PYTHONFAULTHANDLER=1 to see where. "
    "Otherwise find who sent the signal.",
    "rank_exited": "Find why it left. If it ran out of data, give every rank as many batches.",
    "mismatched_collectives": "Every member must call the same collectives in the same order, "
    "with equal shapes.",
    "unknown": "Read the launcher's and the scheduler's logs, and the kernel's on each host.",
}


def find(run: Run) -> list[Finding]:
    exits = by_rank(run.exits)
    if run.status == "hung":
        # Only a death before the silence can be its cause.
        silent = set(run.silences["rank"].to_pylist())
        exits = {rank: row for rank, row in exits.items() if silent and rank not in silent}
        exits = {rank: row for rank, row in exits.items() if _is_own(row)}
    elif run.status != "failed":
        return []
    if not exits:
        return []
    operations = list(dict.fromkeys(each for held in pending(run).values() for each in held))
    causes = {row["cause"] for row in exits.values()}
    # Ranks that all run to the end and return a failure did not crash.
    if causes == {"exit"} and not operations and all(row["status"] != 0 for row in exits.values()):
        return []
    first = _died_first(run, exits, operations)
    mismatch = next((each for each in operations if each.versions), None)
    # Gloo aborts whichever member is sent more than it expects, be that the odd one or not.
    if mismatch and all(_aborted(exits[r]) or _vanished(exits[r]) for r in first):
        return [
            _finding(run, exits, mismatch.odd, "mismatched_collectives", disagreement(mismatch))
        ]
    if first:
        return [_of_first(run, exits, first)]
    if "interrupted" in causes or causes == {"exit"}:
        return []
    summary = "The job failed, and it cannot be told which rank died first."
    if missing := missing_ranks(run):
        summary += f" There is no data for {wording.numbered('rank', missing)}."
    return [_finding(run, exits, [], "unknown", summary)]


def failure(run: Run) -> str | None:
    """What went wrong with the job as a whole, as a predicate. Being told to stop is nothing."""
    if run.status == "hung":
        return "hung"
    if find(run):
        return "crashed"
    if run.status == "failed" and "interrupted" not in run.exits["cause"].to_pylist():
        return "failed"
    if run.status == "unknown" and Coverage.EXITS not in run.coverage:
        return "was cut off"
    return None


def _is_terminated(row: dict[str, Any]) -> bool:
    return row["cause"] == "signal" and row["status"] in (-signal.SIGTERM, -signal.SIGHUP)


def _aborted(row: dict[str, Any]) -> bool:
    return bool(row["status"] == -signal.SIGABRT)


def _vanished(row: dict[str, Any]) -> bool:
    return bool(row["cause"] == "vanished")


def _is_own(row: dict[str, Any]) -> bool:
    if row["cause"] == "exit":
        return bool((row["status"] or 0) > 0)
    return row["cause"] in ("exception", "signal") and not _is_terminated(row)


def _earliest(exits: Exits, ranks: list[int]) -> int:
    return min(ranks, key=lambda rank: exits[rank]["time_ns"] or 0)


def _died_first(run: Run, exits: Exits, operations: list[Pending]) -> list[int]:
    doubt = {rank: row["clock_uncertainty_ns"] for rank, row in by_rank(run.ranks).items()}
    clock = {rank: row["clock"] for rank, row in by_rank(run.ranks).items()}

    def follows(rank: int, other: int, margin: int) -> bool:
        """Whether the rank surely ended more than the margin after the other."""
        times = exits[rank]["time_ns"], exits[other]["time_ns"]
        apart = clock[rank] is None or clock[rank] != clock[other]
        bounds = (doubt[rank], doubt[other]) if apart else (0, 0)
        return None not in (*times, *bounds) and times[0] - times[1] > margin + sum(bounds)

    told = [r for r, row in exits.items() if row["cause"] == "interrupted" or _is_terminated(row)]
    own = [rank for rank, row in exits.items() if _is_own(row)]
    if not own:  # an exit with success is a cause too, if peers still needed that rank
        absent = {rank for each in operations for rank in each.absent}
        own = [rank for rank in sorted(absent & set(exits)) if exits[rank]["cause"] == "exit"]
    if told:
        stop = _earliest(exits, told)
        own = [rank for rank in own if not follows(rank, stop, 0)]
    if vanished := [rank for rank, row in exits.items() if _vanished(row)]:
        # NCCL aborts a rank that loses a peer.
        lost = _earliest(exits, vanished)
        own = [rank for rank in own if not _aborted(exits[rank]) or follows(lost, rank, 0)]
    if own:
        first = _earliest(exits, own)
        # A rank that dies of a lost peer may do so by any exit status, or by aborting.
        return [
            rank
            for rank in own
            if not follows(rank, first, TOGETHER_NS if _same_end(exits, rank, first) else 0)
        ]
    return _lost_by_all(exits, clock, bool(missing_ranks(run)))


def _same_end(exits: Exits, rank: int, other: int) -> bool:
    if exits[rank]["cause"] == "exception":
        return bool(exits[other]["cause"] == "exception")
    return all(exits[rank][key] == exits[other][key] for key in ("cause", "status"))


def _lost_by_all(exits: Exits, clock: dict[int, str | None], some_missing: bool) -> list[int]:
    """A rank, or a host's ranks, that were terminated or vanished while the rest only lost them."""
    causes = {row["cause"] for row in exits.values()}
    if "lost_peer" not in causes or "interrupted" in causes or some_missing:
        return []
    gone = [rank for rank, row in exits.items() if _vanished(row)]
    gone = gone or [rank for rank, row in exits.items() if _is_terminated(row)]
    host = [rank for rank in clock if gone and clock[rank] == clock[gone[0]]]
    return gone if len(gone) == 1 or gone == host else []


def _of_first(run: Run, exits: Exits, first: list[int]) -> Finding:
    lead = _earliest(exits, first)
    row, who = exits[lead], wording.numbered("rank", first).capitalize()
    cause = {"exception": "exception", "exit": "rank_exited", "signal": "signal"}.get(
        row["cause"], "unknown"
    )
    if cause == "signal" and row["status"] == -signal.SIGKILL:
        cause = "killed"
    ended = how_it_ended(row).rstrip(".")
    if len(first) == 1:
        order = " died first: it" if run.world_size > 1 else ""
        return _finding(run, exits, first, cause, f"{who}{order} {ended}.")
    # What strikes most of a job at once is no rank's doing, and the rest were merely later.
    if 2 * len(first) > run.world_size:
        summary = f"{who} died together, so no rank stands out: rank {lead} {ended}."
        return _finding(run, exits, [], cause, summary, lead)
    return _finding(run, exits, first, cause, f"{who} died first, together: rank {lead} {ended}.")


def _finding(
    run: Run, exits: Exits, ranks: list[int], cause: str, summary: str, shown: int | None = None
) -> Finding:
    where = places(run)
    about = ranks or ([] if shown is None else [shown])
    evidence = []
    for rank in about[:MAX_LINES]:
        place = where[rank]
        words = ["before its first step" if place.step is None else f"in step {place.step}"]
        words += [str(place), f"inside {place.innermost}" * (place.innermost != place.frame)]
        host = by_rank(run.ranks)[rank]["host"]
        evidence.append(
            f"Rank {rank}{f' on {host}' * bool(host)}: {', '.join(filter(None, words))}."
        )
    others: dict[str, list[int]] = defaultdict(list)
    for rank, row in exits.items():
        if rank not in about:
            secondary = row["cause"] == "lost_peer"
            others["lost the connection to a peer" if secondary else how_it_ended(row)].append(rank)
    for text, alike in list(others.items())[:MAX_LINES]:
        evidence.append(f"{wording.numbered('rank', alike).capitalize()}: {text.rstrip('.')}.")
    if not about:
        evidence += [f"Rank {r} {how_it_ended(e)}" for r, e in exits.items() if e["error"]][:1]
    steps = [step for rank in about or where if (step := where[rank].step) is not None]
    return Finding(
        kind="crash",
        cause=cause,
        phase=where[about[0]].phase if about else None,
        ranks=ranks,
        steps=[min(steps), max(steps)] if steps else None,
        lost_s=None,
        speedup_if_fixed=None,
        summary=summary,
        evidence=evidence,
        advice=_ADVICE[cause],
    )
