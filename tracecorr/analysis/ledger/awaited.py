"""Whom the others waited for, in each entry of the ledger."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.work import BLOCKED
from tracecorr.analysis.ledger import entries
from tracecorr.analysis.ledger.memo import once_a_job
from tracecorr.analysis.ledger.wall import span
from tracecorr.analysis.thresholds.wall_time import (
    BLAME_FACTOR,
    LATE_NS,
    LATE_SHARE,
    LATE_SPREAD,
    NOTABLE_SHARE,
    OWN_TIME_FACTOR,
)
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import find, group_ids, group_max


class Late(NamedTuple):
    """Ranks that kept all others waiting for `lead_ns`, between two times. They are indices."""

    ranks: Ints
    lead_ns: float
    start: int
    end: int


def windows(job: Attribution) -> dict[str, tuple[int, int]]:
    """When the job as a whole started up, warmed up and, if it ended well, shut down."""
    steps, own = job.graph.steps, span(job)
    warm = int(steps.end[steps.step < steps.warmup].max(initial=own.stepping))
    found = {"startup": (own.start, own.stepping), "warmup": (own.stepping, warm)}
    if job.run.status in ("completed", "unknown"):
        found["shutdown"] = int(own.last.max()), own.end
    return found


@once_a_job
def outside_steps(job: Attribution) -> dict[str, Late]:
    """For start-up, warm-up and shutdown. The late ranks are those that did not wait."""
    graph, own = job.graph, span(job)
    if len(graph.ranks) < 2 or job.run.ranks["clock_uncertainty_ns"].null_count:
        return {}
    when = windows(job)
    total = _waited(job, own.start, when["warmup"][1])
    # A rank that began its first step early waits out the others' start-up within it.
    ahead = (own.stepping - own.first).clip(0)
    at_start = np.minimum(total, _waited(job, own.start, own.first) + ahead)
    waits = {"startup": at_start, "warmup": total - at_start}
    if "shutdown" in when:  # a rank that has exited holds its GPU until the job ends
        start, end = when["shutdown"]
        waits["shutdown"] = _waited(job, start, end) + (end - own.exit.clip(start))
    found = {}
    for name, waited in waits.items():
        start, end = when[name]
        few, lead = _top(-waited)
        others = np.delete(waited, few)
        quartiles = np.quantile(others, [0.25, 0.75])
        needed = end - start - np.median(others)
        if lead >= max(LATE_NS, LATE_SHARE * needed, LATE_SPREAD * np.ptp(quartiles)):
            found[name] = Late(few, float(others.min() - waited.min()), start, end)
    return found


def _waited(job: Attribution, start: int, end: int | Ints) -> Floats:
    """By rank, in communications and in the rendezvous."""
    graph, phases = job.graph, job.run.phases
    rows = np.flatnonzero((graph.start < np.max(end)) & (graph.wait_end > start))
    since = np.where(graph.awaited[rows], graph.await_start[rows], graph.start[rows])
    joining = np.flatnonzero(columns.categorical(phases, "name").among("process_group_init"))
    rank, begun, ended = (t[joining] for t in columns.ints_of(phases, "rank", "start_ns", "end_ns"))
    rank = find(graph.ranks, rank)
    all_there = group_max(rank, begun, len(graph.ranks)).max()
    timed = graph.rank[rows], np.maximum(since, graph.start[rows]), graph.wait_end[rows]
    met = rank, begun, np.minimum(ended, all_there)
    waits = graph.union(*map(np.concatenate, zip(timed, met, _untimed_barriers(job), strict=True)))
    everyone = np.arange(len(graph.ranks))
    edges = (graph.axis.place(everyone, np.broadcast_to(t, everyone.shape)) for t in (start, end))
    return waits.within(*edges).astype(float)


def _untimed_barriers(job: Attribution) -> tuple[Ints, Ints, Ints]:
    """No GPU is timed before its first step, but nobody leaves a barrier before all have come."""
    table = job.run.communications
    untimed = columns.bools(table, "matched") & (columns.ints(table, "end_ns") == columns.NULL)
    rows = np.flatnonzero(untimed & columns.categorical(table, "op").among("barrier"))
    rank, start, match = (t[rows] for t in columns.ints_of(table, "rank", "start_ns", "match"))
    match = group_ids(match)
    return find(job.graph.ranks, rank), start, group_max(match, start, len(rows))[match]


def in_steps(job: Attribution) -> dict[str, Ints]:
    """The indices of the ranks that hold most of an entry, or that are blamed for the waiting."""
    graph, work = job.graph, job.work
    if len(graph.ranks) < 2:
        return {}
    # Those who only sit in a checkpoint's barrier are not the ones who save.
    own = entries.by_rank(job, work.in_steps(graph.steps.training) & ~work.label.among(BLOCKED))
    measures = {name: (own[name], OWN_TIME_FACTOR) for name in ("data", *entries.ASIDES)}
    measures["waiting"] = job.blame_by_rank() / (len(graph.ranks) - 1), BLAME_FACTOR
    found = {}
    for name, (values, factor) in measures.items():
        few, lead = _top(values, factor)
        if lead > 0 and np.ptp(values) >= NOTABLE_SHARE * graph.steps.training_ns:
            found[name] = few
    return found


def _top(values: Floats, factor: float = 1) -> tuple[Ints, float]:
    """The highest ones, at most half, down to the widest gap; and that gap.

    With a `factor`, a gap counts from that many times the value below it.
    """
    order = np.argsort(-values, kind="stable")[: len(values) // 2 + 1]
    gaps = values[order[:-1]] - factor * values[order[1:]]
    return np.sort(order[: gaps.argmax() + 1]), float(gaps.max())
