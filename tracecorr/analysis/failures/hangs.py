"""Who a hung job waits for, where that rank is, and who merely waits."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tracecorr.analysis.failures.exits import Exit
from tracecorr.analysis.failures.pending import Pending
from tracecorr.analysis.failures.places import Place
from tracecorr.analysis.failures.wait_for_graph import Root, WaitForGraph
from tracecorr.model.run import Run


class RankState(NamedTuple):
    """One rank of a hung job. `state` is that of `silences`, or "ended" or "no_data"."""

    rank: int
    role: Literal["culprit", "waiting", "unclear"]
    state: str | None
    # What it waits in, and for whom.
    operation: Pending | None
    waits_for: list[int]
    # Its oldest operation without a recorded end, in which it need not be waiting.
    unfinished: Pending | None
    place: Place
    # Only if it ended before the silence.
    exit: Exit | None


class Hang(NamedTuple):
    roots: list[Root]
    # By rank number.
    ranks: list[RankState]


def diagnose(run: Run) -> Hang:
    """It is empty unless the job is hung."""
    if run.status != "hung":
        return Hang([], [])
    graph = WaitForGraph(run)
    culprits = {rank for root in graph.roots for rank in root.culprits}
    ranks = []
    for rank in range(run.world_size):
        operation = graph.waiting_in(rank)
        state = "ended" if rank in graph.ended else graph.states.get(rank)
        ranks.append(
            RankState(
                rank=rank,
                role="culprit" if rank in culprits else "waiting" if operation else "unclear",
                state=state if rank in graph.places else "no_data",
                operation=operation,
                waits_for=graph.waits_for(operation) if operation else [],
                unfinished=next(iter(graph.inside.get(rank, [])), None),
                place=graph.places.get(rank, Place()),
                exit=graph.ended.get(rank),
            )
        )
    return Hang(graph.roots, ranks)
