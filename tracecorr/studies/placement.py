"""A job on other links: its step time, traffic and cost, and the best way to cut it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import thresholds, verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.untraced import UNTRACED
from tracecorr.analysis.measures import samples
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import distinct, find, group_ids, split_by
from tracecorr.errors import InputError
from tracecorr.model.report import Prediction
from tracecorr.model.studies import Placement, Placements
from tracecorr.studies.measured import gpus
from tracecorr.studies.network import Network
from tracecorr.studies.whatif import Outcome
from tracecorr.text import wording

SWEEP = (0.1, 0.25, 0.5, 1, 2, 4, 10)


@dataclass(frozen=True)
class Plan:
    """Bytes a second, one-way seconds, and prices for a GPU an hour and for a GB."""

    bandwidth: float | None = None
    latency: float | None = None
    regions: Sequence[Sequence[int]] | None = None
    gpu_price: float | None = None
    egress_price: float | None = None


def predict(job: Attribution, plan: Plan) -> Outcome:
    if plan.bandwidth is None and plan.latency is None:
        raise InputError("say what joins the regions: a bandwidth, a latency or both")
    if doubt := verdict.replay_doubt(job):
        return doubt
    region, step_s = _regions(job, plan.regions), job.graph.steps.mean_s
    sized = _unsized(job) <= thresholds.MAX_UNSIZED_SHARE
    if plan.bandwidth is not None and not sized:
        return verdict.Doubt.UNKNOWN_SIZES
    study = _Study(job, plan, sized)
    given = study.placed("as given" if plan.regions else "by host", region, plan.bandwidth)
    sweep = [
        given if factor == 1 else study.placed(given.name, region, plan.bandwidth * factor)
        for factor in SWEEP
        if plan.bandwidth is not None
    ]
    cuts = [
        study.placed(name, each, plan.bandwidth)
        for name, each in _cuts(job, len(plan.regions) if plan.regions else 2).items()
    ]
    cost = None if plan.gpu_price is None else study.cost(step_s, 0)
    cuts.sort(key=lambda each: each.step_time_s)
    links, then = Placements(plan.latency, cost, given, sweep, cuts), given.step_time_s
    return Prediction(step_s, then, step_s / then, job.replay.error, reason=None, links=links)


class _Study:
    def __init__(self, job: Attribution, plan: Plan, sized: bool) -> None:
        self._job, self._plan, self._sized, self._network = job, plan, sized, Network(job)

    def placed(self, name: str, region: Ints, bandwidth: float | None) -> Placement:
        job, plan, steady = self._job, self._plan, self._job.graph.steps.steady
        traffic = self._network.traffic(region)
        change = self._network.change(traffic, bandwidth, plan.latency or 0, name == "by host")
        step_s = job.graph.steps.mean_s / job.replay.speedup_with(change)
        crossing = traffic.crossing[job.transfers.in_steps].sum()
        known = float(crossing / steady.sum()) if self._sized else None
        members = split_by(np.arange(len(region)), region)
        listed = [",".join(wording.ranges(job.graph.ranks[each].tolist())) for each in members]
        return Placement(name, listed, bandwidth, step_s, known, self.cost(step_s, known))

    def cost(self, step_s: float, crossing: float | None) -> float | None:
        plan = self._plan
        if plan.gpu_price is None and plan.egress_price is None:
            return None
        if plan.egress_price and crossing is None:
            return None
        hours = gpus(self._job.run) * step_s / 3600
        return hours * (plan.gpu_price or 0) + (crossing or 0) / 1e9 * (plan.egress_price or 0)


def _regions(job: Attribution, given: Sequence[Sequence[int]] | None) -> Ints:
    ranks = job.graph.ranks
    if given is None:
        host = columns.categorical(job.run.ranks, "host").codes
        if host.min() < 0 or not np.ptp(host):
            where = "are on one host" if host.min() >= 0 else "are on hosts that are not known"
            raise InputError(f"the ranks {where}, so say which to part, as with --regions 0-3,4-7")
        return group_ids(host)
    listed = np.array([rank for each in given for rank in each], np.int64)
    numbers, counts = np.unique(listed, return_counts=True)
    for wrong, what in (
        (np.setdiff1d(listed, ranks), "the job does not have"),
        (numbers[counts > 1], "more than one region holds"),
        (np.setdiff1d(ranks, listed), "no region holds"),
    ):
        if len(wrong):
            raise InputError(f"regions: {what} {wording.numbered('rank', wrong)}")
    if len(given) < 2 or not all(given):
        raise InputError("regions: it takes two or more, each with a rank, such as 0-3,4-7")
    region = np.empty(len(ranks), np.int64)
    region[find(ranks, listed)] = np.repeat(np.arange(len(given)), list(map(len, given)))
    return region


def _unsized(job: Attribution) -> float:
    transfers = job.transfers
    unknown = (transfers.bytes == NULL) & ~transfers.op.among("barrier", UNTRACED)
    # A trace lacks the sizes of what was launched before its first step.
    time = transfers.length * transfers.in_steps
    return float(time[unknown].sum() / max(time.sum(), 1))


def _cuts(job: Attribution, regions: int) -> dict[str, Ints]:
    """For each parallel dimension, the regions that part its members and no other's."""
    graph, size = job.graph, len(job.graph.ranks)
    forward = samples.in_forward(job) & graph.op.among("all_reduce")
    untraced, all_to_all = graph.op.among(UNTRACED), graph.op.among("all_to_all")
    families: dict[tuple[str, int, int], Ints] = {}
    for rows in split_by(np.flatnonzero(~graph.paired & graph.counted), graph.channel):
        members = distinct(graph.rank[rows])
        if 1 < len(members) < size and not untraced[rows[0]]:
            name = "tensor" if forward[rows].any() else "data"
            name = "expert" if all_to_all[rows].any() else name
            key = name, len(members), int(members[1] - members[0])
            families.setdefault(key, np.full(size, -1))[members] = np.arange(len(members))
    places = {"pipeline": job.replicas.role} if job.replicas.pipeline else {}
    for (name, count, _), place in families.items():
        if place.min() >= 0 and not any(np.array_equal(place, other) for other in places.values()):
            title = f"{name} parallel"
            places[f"{title} ({count} ranks, {len(places)})" if title in places else title] = place
    if len(places) < 2:
        return {}
    return {
        name: place * regions // (place.max() + 1)
        for name, place in places.items()
        if place.max() + 1 >= regions
    }
