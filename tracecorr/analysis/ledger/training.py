"""The ledger of the training time: the steps after warm-up, less those that profiling slowed."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.stand_ins import StandIns
from tracecorr.analysis.graph.work import BLOCKED, OTHER
from tracecorr.analysis.ledger import entries
from tracecorr.analysis.ledger.memo import once_a_job
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Floats
from tracecorr.arrays.grouping import find, group_sum
from tracecorr.arrays.intervals import Intervals
from tracecorr.model.run import missing_ranks


@once_a_job
def in_training(job: Attribution) -> dict[str, Floats]:
    """Nanoseconds by entry and rank, which add up to each rank's training. Do not alter it."""
    time = entries.by_rank(job, job.work.in_steps(job.graph.steps.steady), weighted=True)
    blocked = time.pop("blocked")
    exposed, unsplit = _split(job, blocked)
    seen, avoidable = (job.graph.totals(each) for each in (job.graph.exposed, job.avoidable))
    waiting = exposed * np.minimum(1, avoidable / seen.clip(1))
    time["unaccounted"] = time["unaccounted"] + time.pop("startup") + unsplit
    time |= {
        "waiting": waiting,
        "bubbles": exposed - waiting,
        "transfer": blocked - exposed - unsplit,
    }
    if job.stand_ins:
        _complete(job, job.stand_ins, time)
    return time


def _complete(job: Attribution, sample: StandIns, time: dict[str, Floats]) -> None:
    """Adds what the stand-ins do not show. Checkpoints and the like are known for every step."""
    blocked = "waiting", "bubbles", "transfer"
    kept = 1 - sample.overstated_ns / np.sum([time[name] for name in blocked], axis=0).clip(1)
    time |= {name: time[name] * kept.clip(0) for name in blocked}
    entry = entries.entry_of(job) | {BLOCKED: "waiting", OTHER: "unaccounted"}
    for label, spent in zip(job.work.label.values, sample.unmatched_by_label().T, strict=True):
        name = entry[label] if entry[label] in time else "unaccounted"
        time[name] = time[name] + spent
    measured = entries.by_rank(job, job.work.in_steps(job.graph.steps.training))
    # A rank that waits in a checkpoint's barrier is in that entry.
    within = sum(measured[name] - time[name] for name in entries.ASIDES).clip(0)  # type: ignore[union-attr]
    time["waiting"] = time["waiting"] - np.minimum(within, sample.unmatched_waits()[0])
    time |= {name: measured[name] for name in entries.ASIDES}
    rest = [name for name in time if name not in entries.ASIDES]
    fitted = sample.fitted(
        np.column_stack([time[name] for name in rest]),
        sum(measured[name] for name in entries.ASIDES),
        rest.index("unaccounted"),
    )
    time |= dict(zip(rest, fitted.T, strict=True))


def _split(job: Attribution, blocked: Floats) -> tuple[Floats, Floats]:
    """Of the blocked time, what was a wait, and what may have been either wait or transfer."""
    graph, table = job.graph, job.graph.table
    if len(graph.ranks) > 1 and job.run.ranks["clock_uncertainty_ns"].null_count:
        return 0 * blocked, blocked
    waits = np.flatnonzero(graph.exposed)
    start, end = (time[waits] for time in graph.exposed_span())
    exposed = _in_training(job, graph.union(graph.rank[waits], start, end))

    # With a member unrecorded, the wait that is seen is a lower bound and the rest is unknown.
    whole = np.ones(len(graph.rank), bool)
    if missing_ranks(job.run):
        whole = graph.paired | (job.transfers.timed | job.transfers.hidden)[graph.match]
    if whole.all() and len(graph.rows) == len(table):
        return exposed, 0 * blocked
    begun, ended, resumed = columns.ints_of(table, "await_start_ns", "end_ns", "await_end_ns")
    rows = graph.rows[whole]
    rows = rows[begun[rows] != NULL]
    rank = find(graph.ranks, columns.ints(table, "rank")[rows])
    known = graph.union(
        np.append(rank, graph.rank[waits]),
        np.append(begun[rows], start),
        np.append(np.minimum(ended[rows], resumed[rows]), end),
    )
    return exposed, (blocked - _in_training(job, known)).clip(0)


def _in_training(job: Attribution, blocked: Intervals) -> Floats:
    """By rank, how much of it lies in steady steps, and in no evaluation or checkpoint."""
    graph, work, steps = job.graph, job.work, job.graph.steps
    rows = np.flatnonzero(steps.steady[steps.step])
    rank, size = steps.rank[rows], len(graph.ranks)
    inside = blocked.within(*(graph.axis.place(rank, t[rows]) for t in (steps.start, steps.end)))
    aside = np.flatnonzero(entries.pieces(job, *entries.ASIDES))
    aside = aside[work.label.take(aside).among(BLOCKED)]
    aside = aside[np.append(steps.steady, False)[work.step[aside]]]
    start = work.start[aside]
    taken = blocked.within(start, start + work.duration[aside])
    inside, taken = inside * steps.weight[steps.step[rows]], taken * steps.weight[work.step[aside]]
    return group_sum(rank, inside, size) - group_sum(work.rank[aside], taken, size)
