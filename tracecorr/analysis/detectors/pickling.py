"""Collectives of Python objects, whose time goes on pickling them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph import causes
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search, contention
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.analysis.thresholds.input import PICKLING_LEAD, PICKLING_SHARE
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Floats
from tracecorr.arrays.grouping import find
from tracecorr.arrays.intervals import Intervals

# Each rank announces the length of its pickle in one integer.
SIZE_BYTES = 8
# The operation that tells each call. The first two exchange sizes by the next two.
CALLS = {
    "gather": "gather_object",
    "scatter": "scatter_object_list",
    "all_gather": "all_gather_object",
    "broadcast": "broadcast_object_list",
    "send": "send_object_list",
    "recv": "recv_object_list",
}


@dataclass(frozen=True)
class Pickling:
    """On the typical rank. `step_s` includes `gc_s`; `call` is the costliest, where it shows."""

    share: float
    step_s: float
    gc_s: float
    calls_a_step: float
    call: str | None
    label: str


def detect(search: Search) -> Iterator[Suspect]:
    job, work, steps = search.job, search.job.work, search.job.graph.steps
    labels = causes.with_meaning(work.label.values, "pickling")
    if not labels or steps.steady.sum() < thresholds.WHOLE_JOB_STEPS:
        return
    counted = work.in_steps(steps.steady)
    calls = _calls(job, labels)
    # Unpickling makes many objects, and so sets the garbage collector off.
    collecting = job.pieces("gc") & counted
    collecting[collecting] = calls.holding(work.start[collecting]) >= 0
    pieces = (work.label.among(*labels) & counted) | collecting
    time, gc = (
        (work.grid(each) * steps.weight).sum(axis=1) / steps.steady_by_rank.clip(1)
        for each in (pieces, collecting)
    )
    involved = time > 0 if job.replicas.pipeline else np.ones(len(time), bool)
    typical = float(np.quantile(time[involved], 0.5, method="lower")) if time.any() else 0.0
    share = typical / 1e9 / steps.mean_s
    # Where one rank pickles and then the others unpickle, the job waits for both.
    if 2 * share < PICKLING_SHARE:
        return
    made = np.bincount(job.graph.axis.rank(calls.start), minlength=len(time))
    evidence = Pickling(
        share,
        typical / 1e9,
        min(float(np.median(gc[involved])), typical) / 1e9,
        float(np.median(made[involved])) / int(steps.steady.sum()),
        _costliest_call(job, calls, pieces),
        max(
            labels, key=lambda label: work.steady_by_label[:, work.label.values.index(label)].sum()
        ),
    )
    common = np.where(time > PICKLING_LEAD * typical, typical / time.clip(1), 1)
    cut = work.duration * common[work.rank] * pieces
    fix = Change(-cut.astype(np.float32), _as_tensors(job, calls))
    yield Suspect(evidence, fix, steps.steady, PICKLING_SHARE)


def _as_tensors(job: Attribution, calls: Intervals) -> Floats:
    """Tensors need no exchange of sizes, and no core is busy unpickling while they travel."""
    graph, transfers = job.graph, job.transfers
    within = calls.holding(graph.axis.place(graph.rank, graph.start)) >= 0
    sizes = (transfers.bytes >= 0) & (transfers.bytes <= SIZE_BYTES * transfers.members)
    left = contention.link_time(job) * ~sizes
    shorter: Floats = (left - transfers.length) * (np.bincount(graph.match, within) > 0)
    return shorter


def _calls(job: Attribution, labels: tuple[str, ...]) -> Intervals:
    """The phases of these names in the steps that count, as places on the graph's axis."""
    phases = job.phases
    rows = columns.categorical(phases, "name").among(*labels)
    rows &= job.graph.steps.counts(columns.ints(phases, "step"))
    rank = find(job.graph.ranks, columns.ints(phases, "rank")[rows])
    times = (columns.ints(phases, name)[rows] for name in ("start_ns", "end_ns"))
    return Intervals.union(*(job.graph.axis.place(rank, each) for each in times))


def _costliest_call(job: Attribution, calls: Intervals, pieces: Bools) -> str | None:
    table, work = job.run.communications, job.work
    op, start = columns.categorical(table, "op"), columns.ints(table, "start_ns")
    rank = find(job.graph.ranks, columns.ints(table, "rank"))
    # Both have a last place, for what lies in no call.
    left = np.zeros(len(calls.start) + 1)
    np.add.at(left, calls.holding(work.start[pieces]), work.duration[pieces])
    left[-1], time = 0, {}
    for name, call in CALLS.items():
        rows = op.among(name) & (start != NULL)
        own = np.zeros(len(left), bool)
        own[calls.holding(job.graph.axis.place(rank[rows], start[rows]))] = True
        time[call], left[own] = left[own].sum(), 0
    return max(time, key=lambda call: time[call]) if any(time.values()) else None
