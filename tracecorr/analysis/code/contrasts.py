"""Which stacks a loss sets against which: a rank against its peers, or steps against the usual."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.code.samples import MAY_AWAIT_GPU, NOTHING, Samples, Tally
from tracecorr.analysis.detectors.input_bound import InputBound
from tracecorr.analysis.detectors.large_entries import LargeEntry
from tracecorr.analysis.detectors.loader_restarts import SlowEpochStarts
from tracecorr.analysis.detectors.pickling import Pickling
from tracecorr.analysis.detectors.rotating_stragglers import Turns
from tracecorr.analysis.detectors.slowdowns import Slowdown
from tracecorr.analysis.detectors.stragglers import Straggler
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.replicas import lower_median
from tracecorr.analysis.graph.work import BLOCKED
from tracecorr.analysis.search.pricing import Loss
from tracecorr.analysis.thresholds import EXPLAINED_SHARE
from tracecorr.analysis.thresholds.code import (
    BUSY_WORKERS,
    CONTENTION_FACTOR,
    CREEP_SHARE,
    DEVICE_FACTOR,
    LINE_FACTOR,
)
from tracecorr.arrays.columns import Bools
from tracecorr.arrays.intervals import Intervals
from tracecorr.model import frames

# With these, whatever line was running is only where the delay struck.
NOT_OF_CODE = ("gc", "gpu_throttling", "allocator_retries", "sequence_length", "stage_imbalance")


class Contrast(NamedTuple):
    """`peers` is None for a loss that all ranks have in all steps."""

    own: Tally
    peers: Tally | None
    # The rest of their step, which shows what merely runs the loop.
    elsewhere: Tally
    # Seconds a step. It is exact, but for workers.
    extra_s: float
    # A line must take this many times as long as the peers'.
    factor: float
    in_worker: bool = False


def applies(loss: Loss) -> bool:
    """Whether code can be its cause."""
    kinds = Straggler, Turns, Slowdown, LargeEntry, InputBound, SlowEpochStarts, Pickling
    cause = getattr(loss.evidence, "cause", getattr(loss.evidence, "name", None))
    return isinstance(loss.evidence, kinds) and cause not in NOT_OF_CODE and bool(loss.spells.ends)


def of(loss: Loss, samples: Samples, usual: Samples | None = None) -> Contrast | None:
    job, evidence = samples.job, loss.evidence
    if not applies(loss):
        return None
    labels = _labels(job, evidence)
    own, peers = _cells(job, loss, labels)
    others = samples
    if usual and isinstance(evidence, Slowdown):
        own, others = _within(job, loss) & _ranks(job, evidence.ranks), usual
        training = usual.job.graph.steps.present & usual.job.graph.steps.training
        peers = training & _ranks(usual.job, evidence.ranks)
        peers &= ~_within(usual.job, loss) | (evidence.shape == "creep")
    # A rank whose stacks were not sampled is not one that runs nothing.
    peers = None if peers is None else peers & others.sampled_ranks[:, None]
    if not own.any() or not (peers is None or peers.any()) or _is_device(samples, loss, labels):
        return None
    extra_s = samples.time_s(_timed(job, own), labels)
    if peers is not None:
        extra_s -= others.time_s(_timed(others.job, peers), labels)
    if extra_s <= 0:
        return None
    kinds = {causes.of(label) for label in labels}
    found = Contrast(
        samples.working(own, labels),
        None if peers is None else others.working(peers, labels, None if usual else own),
        samples.elsewhere(own, labels) if peers is None else others.elsewhere(peers, labels),
        extra_s,
        _factor(samples, evidence, kinds),
    )
    loads, queues = "data_loading" in kinds, _queues(found)
    awaited = loads or (queues and peers is not None)
    if awaited and samples.busy_workers(own, labels) >= BUSY_WORKERS:
        theirs = None if peers is None else others.workers(peers)
        if (behind := _of_workers(found, samples.workers(own), theirs)) and (queues or theirs):
            return behind
    # The queue is no cause of slow data, even if no worker shows another.
    return None if loads and queues else found


def _factor(samples: Samples, evidence: object, kinds: set[str]) -> float:
    if getattr(evidence, "cause", None) == "cpu_contention":
        return CONTENTION_FACTOR
    on_device = kinds.intersection(MAY_AWAIT_GPU if samples.on_gpu else ["compute"])
    return DEVICE_FACTOR if on_device else LINE_FACTOR


def _labels(job: Attribution, evidence: object) -> tuple[str, ...]:
    if isinstance(evidence, Straggler | Slowdown):
        return tuple(evidence.phases)
    if isinstance(evidence, Turns | Pickling):
        return (evidence.label,)
    cause = causes.of(evidence.label) if isinstance(evidence, LargeEntry) else "data_loading"
    return tuple(e for e in job.work.label.values if causes.of(e) == cause and e != BLOCKED)


def _cells(job: Attribution, loss: Loss, labels: tuple[str, ...]) -> tuple[Bools, Bools | None]:
    """By rank and step, those that have the loss and those that they are set against."""
    steps, evidence, slow = job.graph.steps, loss.evidence, _within(job, loss)
    usual = steps.present & steps.training & ~slow
    if isinstance(evidence, Straggler):
        own, alike = _ranks(job, loss.rank_numbers), _one_role(job, loss)
        return slow & own & alike, slow & ~own & alike
    if isinstance(evidence, Slowdown):
        if evidence.shape == "creep":
            part = slow.any(axis=0).cumsum() / max(slow.any(axis=0).sum(), 1)
            slow, usual = slow & (part > 1 - CREEP_SHARE), (slow | usual) & (part <= CREEP_SHARE)
        return slow & _ranks(job, evidence.ranks), usual & _ranks(job, evidence.ranks)
    if isinstance(evidence, SlowEpochStarts):
        return slow, usual
    time = job.work.grid(job.work.label.among(*labels))
    if isinstance(evidence, Turns):
        turn = time - lower_median(time) > EXPLAINED_SHARE * evidence.extra_s * 1e9
        return slow & turn, slow & ~turn
    return slow & (time * slow).any(axis=1, keepdims=True), None


def _one_role(job: Attribution, loss: Loss) -> Bools:
    """A column. Each role has code of its own, so this is one with slow ranks and sound ones; or
    all ranks, if there is none."""
    role, own = job.replicas.role, np.isin(job.graph.ranks, loss.rank_numbers)
    mixed = role[own & np.isin(role, role[~own])]
    found: Bools = role == mixed[0] if len(mixed) else np.ones(len(role), bool)
    return found[:, None]


def _within(job: Attribution, loss: Loss) -> Bools:
    steps, (first, last) = job.graph.steps, np.array(loss.spells.ends).T
    affected = Intervals(first, last + 1).holding(steps.numbers) >= 0
    return steps.present & steps.training & affected


def _ranks(job: Attribution, numbers: list[int]) -> Bools:
    """A column. With no numbers, all ranks."""
    return (np.isin(job.graph.ranks, numbers) | (not numbers))[:, None]


def _timed(job: Attribution, cells: Bools) -> Bools:
    """In the others, waits pass for work."""
    timed = cells & job.graph.steps.steady
    return timed if timed.any() else cells


def _is_device(samples: Samples, loss: Loss, labels: tuple[str, ...]) -> bool:
    """A GPU that is slow in both passes is slow itself. A pipeline's stages differ by design."""
    job, meanings = samples.job, {causes.meaning(label) for label in labels}
    if samples.on_gpu and meanings >= {"forward", "backward"}:
        return True
    across = job.replicas.pipeline and loss.rank_numbers and _one_role(job, loss).all()
    return bool(across and "compute" in map(causes.of, labels))


def _queues(found: Contrast) -> bool:
    """Whether most of the extra time is a wait for another thread or process."""
    own, peers = (
        sum(seconds for stack, seconds in each.seconds.items() if frames.is_queueing(stack))
        for each in (found.own, found.peers or NOTHING)
    )
    return own - peers >= EXPLAINED_SHARE * found.extra_s


def _of_workers(found: Contrast, own: Tally, peers: Tally | None) -> Contrast | None:
    own, peers = _loading(own), peers and _loading(peers)
    # With nothing to set them against, a thread that loads cannot be told from one that dozes.
    if peers is None and len({_entry(stack) for stack in own.seconds}) > 1:
        return None
    extra_s = sum(own.seconds.values()) - sum((peers or NOTHING).seconds.values())
    if extra_s < EXPLAINED_SHARE * found.extra_s:
        return None
    return Contrast(own, peers, found.elsewhere, extra_s, LINE_FACTOR, in_worker=True)


def _loading(workers: Tally) -> Tally:
    """Without a thread that waits for room in its queue."""
    kept = {stack: s for stack, s in workers.seconds.items() if not frames.is_queueing(stack)}
    return workers._replace(seconds=kept)


def _entry(stack: frames.Stack) -> str | None:
    """The function that a thread or a worker was started for."""
    return next((each.function for each in stack if frames.package(each.file) != "python"), None)
