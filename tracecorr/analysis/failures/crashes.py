"""Which rank died first, as opposed to those that lost it or were then terminated.

The manner of each death decides before its time does: a rank that raises may take longer to exit
than the peers that it has failed.
"""

from __future__ import annotations

import signal
from typing import NamedTuple

from tracecorr.analysis.failures.exits import Exit, ended_before_silence, exits_of
from tracecorr.analysis.failures.pending import Pending, distinct, pending
from tracecorr.analysis.failures.places import by_rank
from tracecorr.analysis.thresholds import DIED_TOGETHER_NS
from tracecorr.model.run import Run, missing_ranks

Exits = dict[int, Exit]

_CAUSES = {"exception": "exception", "exit": "rank_exited", "signal": "signal"}


class Crash(NamedTuple):
    cause: str
    # Those that bear on it.
    exits: Exits
    culprits: list[int]
    # The ranks that died first, the earliest in front.
    first: list[int]
    mismatch: Pending | None = None


def diagnose(run: Run) -> Crash | None:
    exits = exits_of(run) if run.status == "failed" else {}
    if run.status == "hung":
        # Only a death before the silence can be its cause.
        exits = {rank: end for rank, end in ended_before_silence(run).items() if end.crashed}
    if not exits:
        return None
    operations = distinct(pending(run))
    causes = {end.cause for end in exits.values()}
    # Ranks that all run to the end and return a failure did not crash.
    if causes == {"exit"} and not operations and all(end.status != 0 for end in exits.values()):
        return None
    first = _died_first(run, exits, operations)
    mismatch = next((each for each in operations if each.versions), None)
    # Gloo aborts whichever member is sent more than it expects, be that the odd one or not.
    if mismatch and all(exits[rank].aborted or not exits[rank].known for rank in first):
        return Crash("mismatched_collectives", exits, mismatch.odd, [], mismatch)
    if not first:
        stopped = "interrupted" in causes or causes == {"exit"}
        return None if stopped else Crash("unknown", exits, [], [])
    in_order = _by_time(exits, first)
    end = exits[in_order[0]]
    killed = (end.cause, end.status) == ("signal", -signal.SIGKILL)
    cause = "killed" if killed else _CAUSES.get(end.cause, "unknown")
    if in_order[0] in run.failed_allocations:
        cause = "out_of_memory"
    # What strikes most of a job at once is no rank's doing, and the rest were merely later.
    culprits = first if len(first) == 1 or 2 * len(first) <= run.world_size else []
    return Crash(cause, exits, culprits, in_order)


def _by_time(exits: Exits, ranks: list[int]) -> list[int]:
    return sorted(ranks, key=lambda rank: exits[rank].time_ns or 0)


def _died_first(run: Run, exits: Exits, operations: list[Pending]) -> list[int]:
    doubt = {rank: row["clock_uncertainty_ns"] for rank, row in by_rank(run.ranks).items()}
    clock = {rank: row["clock"] for rank, row in by_rank(run.ranks).items()}

    def follows(rank: int, other: int, margin: int = 0) -> bool:
        """Whether the rank surely ended more than the margin after the other."""
        later, earlier = exits[rank].time_ns, exits[other].time_ns
        apart = clock[rank] is None or clock[rank] != clock[other]
        bounds = (doubt[rank], doubt[other]) if apart else (0, 0)
        if later is None or earlier is None or None in bounds:
            return False
        return bool(later - earlier > margin + sum(bounds))

    told = [rank for rank, end in exits.items() if end.cause == "interrupted" or end.terminated]
    vanished = [rank for rank, end in exits.items() if not end.known]
    own = [rank for rank, end in exits.items() if end.crashed]
    if not own:  # an exit with success is a cause too, if peers still needed that rank
        absent = {rank for each in operations for rank in each.absent}
        own = [rank for rank in sorted(absent & set(exits)) if exits[rank].cause == "exit"]
    if told:
        stop = _by_time(exits, told)[0]
        own = [rank for rank in own if not follows(rank, stop)]
    if vanished:
        # NCCL aborts a rank that loses a peer.
        lost = _by_time(exits, vanished)[0]
        own = [rank for rank in own if not exits[rank].aborted or follows(lost, rank)]
    if own:
        first = _by_time(exits, own)[0]
        # A rank that dies of a lost peer may do so by any exit status, or by aborting.
        alike = {rank for rank in own if _alike(exits[rank], exits[first])}
        return [r for r in own if not follows(r, first, DIED_TOGETHER_NS if r in alike else 0)]
    # What is left is a rank, or a host's ranks, that went while the rest only lost them.
    causes = {end.cause for end in exits.values()}
    if "lost_peer" not in causes or "interrupted" in causes or missing_ranks(run):
        return []
    gone = vanished or told
    host = [rank for rank in clock if gone and clock[rank] == clock[gone[0]]]
    return gone if len(gone) == 1 or gone == host else []


def _alike(one: Exit, other: Exit) -> bool:
    return one.cause == other.cause and (one.cause == "exception" or one.status == other.status)
