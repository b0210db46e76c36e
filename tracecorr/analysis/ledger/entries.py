"""Which entry of the ledger each piece of a rank's time belongs to."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.work import BLOCKED, GAPS, OTHER
from tracecorr.analysis.ledger.memo import once_a_job
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Floats
from tracecorr.arrays.grouping import find
from tracecorr.arrays.intervals import Intervals

# What a rank does now and then beside its training.
ASIDES = ("checkpoint", "evaluation", "gc")
# "blocked" is no entry: `training.py` splits it into waiting, bubbles and transfer.
KINDS = ("productive", "data", "blocked", "unaccounted", "startup", *ASIDES)
_OF_CAUSE = {"data_loading": "data", "pickling": "unaccounted", **{name: name for name in ASIDES}}


@once_a_job
def entry_of(job: Attribution) -> dict[str, str]:
    """For each label of `job.work`, one of KINDS."""
    labels = job.work.label.values
    found = {label: _OF_CAUSE.get(causes.of(label), "productive") for label in labels}
    found[BLOCKED] = "blocked"
    if "init" in found:
        found["init"] = "startup"
    gaps = [label for label in (OTHER, *GAPS) if causes.of(label) != "compute"]
    time = dict(zip(labels, job.work.steady_by_label.sum(axis=0).tolist(), strict=True))
    named = [x for x in labels if found[x] == "productive" and x not in gaps and time[x]]
    # Where the source does not name the training itself, that is what lies between its phases.
    passes = all(causes.with_meaning(named, each) for each in ("forward", "backward"))
    most = sum(time[label] for label in named) >= sum(time[label] for label in gaps)
    if passes or most or "backward" in named:
        found.update(dict.fromkeys(gaps, "unaccounted"))
    return found


def pieces(job: Attribution, *entries: str) -> Bools:
    """The rows of `job.work` that belong to these KINDS, in or outside the steps."""
    chosen: Bools = np.array([kind in entries for kind in KINDS])[_kinds(job)]
    return chosen


def by_rank(job: Attribution, rows: Bools, weighted: bool = False) -> dict[str, Floats]:
    """The nanoseconds in these rows of `job.work`, for each of KINDS."""
    work, size = job.work, len(job.graph.ranks)
    of_label = _label_kinds(job)
    time = np.zeros((size, len(KINDS)))
    np.add.at(time.T, of_label, work.by_label(rows, weighted).T)
    moved = np.flatnonzero(rows & _moved(job))
    rank, duration = work.rank[moved], (work.weighted if weighted else work.duration)[moved]
    np.subtract.at(time, (rank, of_label[work.label.codes[moved]]), duration)
    np.add.at(time, (rank, _kinds(job)[moved]), duration)
    return dict(zip(KINDS, time.T, strict=True))


def _label_kinds(job: Attribution) -> npt.NDArray[np.int8]:
    found = entry_of(job)
    return np.array([KINDS.index(found[label]) for label in job.work.label.values], np.int8)


def _moved(job: Attribution) -> Bools:
    moved: Bools = _kinds(job) != _label_kinds(job)[job.work.label.codes]
    return moved


@once_a_job
def _kinds(job: Attribution) -> npt.NDArray[np.int8]:
    """An evaluation or a checkpoint takes in the phases and communications that lie within it."""
    work, phases, graph = job.work, job.phases, job.graph
    kinds: npt.NDArray[np.int8] = _label_kinds(job)[work.label.codes]
    names, entries = columns.categorical(phases, "name"), entry_of(job)
    for entry in ("evaluation", "checkpoint"):
        own = [name for name in names.values if entries[name] == entry]
        if not own:
            continue
        rows = np.flatnonzero(names.among(*own))
        rank = find(graph.ranks, columns.ints(phases, "rank")[rows])
        spans = graph.union(rank, *(columns.ints(phases, t)[rows] for t in ("start_ns", "end_ns")))
        inside = _rows_between(Intervals(*(np.searchsorted(work.start, t) for t in spans)))
        kept = [KINDS.index(kind) for kind in ("gc", "startup")]
        kinds[inside[~np.isin(kinds[inside], kept)]] = KINDS.index(entry)
    return kinds


def _rows_between(ranges: Intervals) -> npt.NDArray[np.int64]:
    lengths = ranges.end - ranges.start
    return np.arange(lengths.sum()) + np.repeat(ranges.end - np.cumsum(lengths), lengths)
