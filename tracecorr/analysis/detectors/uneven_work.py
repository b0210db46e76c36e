"""Waiting that no straggler explains: uneven work, jitter that many ranks add up, or unknown."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.work import BLOCKED
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search, contention, outliers
from tracecorr.analysis.search.pricing import Suspect, fix_of
from tracecorr.analysis.search.slots import Slots
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import distinct, group_max, group_quantile
from tracecorr.infer import cycles


@dataclass(frozen=True)
class Waiting:
    """Ranks wait for this share of the time, most of all for the slowest of them under `label`.

    That one takes `ratio` times as long there as the median rank, which takes `usual_s`.
    """

    share: float
    label: str
    ratio: float
    usual_s: float


@dataclass(frozen=True)
class LoadImbalance(Waiting):
    """`turns` says how often the label runs in a step, as once for each layer.

    If `most` ranks are slow at a time, a quick rank stands in for the median one.
    """

    cause: str
    turns: float
    most: bool


@dataclass(frozen=True)
class Jitter(Waiting):
    """`spread` is the standard deviation of a rank's time, as a share of it."""

    ranks: int
    spread: float
    short_of_cpu: bool


@dataclass(frozen=True)
class UnevenPipeline:
    """Each stage's compute in a step. If they are alike, it is the micro-batches that differ."""

    share: float
    stages_s: list[float]
    stages_alike: bool


def detect(search: Search) -> Iterator[Suspect]:
    job, steps = search.job, search.job.graph.steps
    if len(job.graph.ranks) < 2 or steps.compared.sum() < thresholds.VERDICT_STEPS:
        return
    if (share := search.once(waiting_left)) < thresholds.LOSS_SHARE + _rounding_share(job):
        return
    role = job.replicas.role
    compute = job.work.grid(job.pieces("compute"))[:, steps.compared].mean(axis=1) / 1e9
    stages_s = np.bincount(role, compute) / np.bincount(role)
    alike = bool(stages_s.max() <= (1 + thresholds.IMBALANCE_SHARE) * stages_s.mean())
    if job.replicas.pipeline and alike:
        role = np.zeros_like(role)  # then every rank is a measure for every other
    evidence: object = UnevenPipeline(share, stages_s.tolist(), alike)
    if np.bincount(role).max() > 1:
        pieces = ~job.work.label.among(BLOCKED) & job.work.in_steps(steps.compared)
        # Many ranks' jitter can hide a slow rank's cost, and that rank hides the jitter's.
        kept = search.prices.kept(search.suspects)
        hidden = [each for each in search.suspects if each.may_be_hidden and each not in kept]
        found = _among_peers(job, Slots(job.work, pieces, role, fix_of(kept + hidden)), role, share)
        found = replace(found, may_be_hidden=bool(hidden and not kept))
        if found in search.prices.kept([*hidden, found]):
            yield found
            return
        evidence = found.evidence if alike and isinstance(found.evidence, Jitter) else evidence
    # A pipeline also waits where its micro-batches differ, which its replicas do not show.
    if job.replicas.pipeline and not search.prices.kept(search.suspects):
        yield Suspect(evidence, Change(job.balance.work), steps.steady, thresholds.UNEVEN_SHARE)


def waiting_left(search: Search) -> float:
    """The share of the training time that ranks would still wait with all findings so far fixed."""
    job, graph = search.job, search.job.graph
    whole = len(graph.ranks) * max(graph.steps.training_ns, 1)
    waiting, fix = graph.weighted(job.avoidable).sum(), search.explained()
    if waiting > thresholds.LOSS_SHARE * whole and (np.any(fix.work) or np.any(fix.transfers)):
        left = graph.weighted(job.replay.waits(fix))[graph.counted].sum()
        waiting += left - graph.weighted(graph.exposed).sum()
    return float(max(waiting - job.overstated_ns * len(graph.ranks), 0) / whole)


def _rounding_share(job: Attribution) -> float:
    """Of the training time, the waits that may come only from how times were noted."""
    if not (rounding := cycles.rounding_ns(job.run)):
        return 0
    graph = job.graph
    waits = graph.weighted(graph.exposed)[graph.wait_end - graph.start < rounding].sum()
    return float(waits / len(graph.ranks) / max(graph.steps.training_ns, 1))


def _among_peers(job: Attribution, slots: Slots, role: Ints, share: float) -> Suspect:
    steps, labels = job.graph.steps, job.work.label.values
    beyond = (slots.taken - slots.median) * slots.common

    def by_label(values: Floats) -> Floats:
        return np.bincount(slots.label, values * slots.common, len(labels)).astype(float)

    lead, usual = by_label(slots.lead), by_label(slots.median / slots.members)
    spread = np.sqrt(by_label(beyond**2) / by_label(slots.median**2).clip(1))
    worst = int(lead.argmax())
    own = slots.label == worst
    runs = float((own / slots.members).sum())
    ratio, usual_s = 1 + lead[worst] / max(usual[worst], 1), usual[worst] / runs / 1e9
    facts = share, labels[worst], float(ratio), float(usual_s)
    to_mean = Change(slots.set_to(slots.mean))

    ahead = np.bincount(slots.rank, beyond, len(role))
    lead_of_role = np.bincount(role[slots.rank], slots.lead * slots.common, role.max() + 1)
    rank = int(ahead.argmax())
    if ahead[rank] > thresholds.MAX_OF_ONE_RANK * lead_of_role[role[rank]]:
        return Suspect(Waiting(*facts), to_mean, steps.steady, thresholds.LARGE_SHARE)

    queued = contention.queued_in_work_ns(job).sum()
    short_of_cpu = bool(queued > thresholds.MAX_QUEUED_OF_TURNS * beyond.clip(0).sum())
    # A lack of cores would make the longest of the other phases uneven too.
    longest = int(np.where(np.arange(len(usual)) == worst, 0, usual).argmax())
    alone = spread[worst] > thresholds.UNEVEN_MARGIN * spread[longest]
    short_of_cpu = short_of_cpu and not alone
    slowest = group_max(slots.slot[own], beyond[own].astype(np.int64), slots.slot.max() + 1)
    least = _in_turns(beyond[own], slowest[slowest > 0]) or _uneven(spread, worst, usual > 0)
    if least and not short_of_cpu:
        cause = causes.of(labels[worst])
        cause = "load_imbalance" if cause in ("compute", "unknown") else cause
        turns = runs / steps.compared.sum() / len(distinct(role[slots.rank[own]]))
        most = bool(beyond[own].sum() < -lead[worst] * len(role))
        if most:  # are slow at a time, so the median rank is no measure
            quick = group_quantile(slots.slot, slots.taken, thresholds.QUICK_RANKS_SHARE)
            quick_s = float(by_label(quick[slots.slot] / slots.members)[worst] / runs / 1e9)
            facts = share, labels[worst], float(ratio * usual_s / quick_s), quick_s
        evidence = LoadImbalance(*facts, cause, turns, most)
        return Suspect(evidence, to_mean, steps.steady, least)
    # Jitter is time added, not work that must be done somewhere, so the median is its cure.
    jitter = Jitter(*facts, len(role), float(spread[worst]), short_of_cpu)
    least = thresholds.LARGE_SHARE if short_of_cpu else thresholds.UNEVEN_SHARE
    return Suspect(jitter, Change(slots.set_to(slots.median)), steps.steady, least)


def _in_turns(beyond: Floats, slowest: Ints) -> float | None:
    """The share that it must cost, if some cells stand clear of the others' jitter.

    Where most ranks are slow at a time, it is the quick ones that stand out.
    """
    sizes = [outliers.costliest_size(abs(beyond))]
    if len(slowest):
        # The jitter of many ranks outweighs one's delay, but each slot's slowest still shows it.
        size = outliers.costliest_size(slowest.astype(float))
        if (slowest >= size).sum() >= thresholds.TURNS:
            sizes.append(size)
    for size in sizes:
        if outliers.clear_of_jitter(abs(beyond), size):
            # Where half of the ranks are slow, the median lies midway, and sharing out the delay
            # gains half of what it costs.
            delay = size - min(float(np.quantile(beyond, thresholds.QUICK_RANKS_SHARE)), 0)
            brief = delay < thresholds.TIME_SLICES_NS
            return (thresholds.LARGE_SHARE if brief else thresholds.IMBALANCE_SHARE) * size / delay
    return None


def _uneven(spread: Floats, label: int, timed: Bools) -> float | None:
    """The share that it must cost, if the label varies by more than jitter does."""
    # Jitter hits every phase. Uneven work leaves some alone, such as the optimizer.
    others = spread[timed & (np.arange(len(spread)) != label)]
    least = thresholds.UNEVEN_MARGIN * others.min() if len(others) else 0
    return thresholds.UNEVEN_SHARE if spread[label] > max(thresholds.UNEVEN_SPREAD, least) else None
