"""Words each delay of particular ranks as a suspect."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import causes, suspects
from tracecorr.analysis.detectors.delays import Delay, Delays
from tracecorr.analysis.detectors.outliers import TIME_SLICES_NS
from tracecorr.analysis.detectors.suspects import Suspect
from tracecorr.analysis.detectors.symptoms import Symptom, Symptoms
from tracecorr.analysis.graph.work import GAPS, OTHER, phase_of
from tracecorr.analysis.replay.balance import evened
from tracecorr.analysis.replay.simulator import Change
from tracecorr.arrays.grouping import group_ids, group_quantile, group_sum, pick
from tracecorr.model.report import Finding
from tracecorr.text import wording

MAX_STRAGGLERS = 6
# A longer lull parts two spells of a fault.
MAX_LULL_STEPS = 10
_BECAUSE = {
    "kernel_launch": " The host launches kernels late.",
    "gpu_throttling": " The GPU is throttled.",
    "cpu_contention": " Something else has the CPU.",
    "sequence_length": " The sequences are longer there.",
    "stage_imbalance": " The pipeline's stages are uneven.",
}


def delays_of_ranks(job: Attribution, search: Delays, symptoms: Symptoms) -> list[Delay]:
    """The largest first. A rank that is short of CPU is slow everywhere, and has one delay."""
    steps = job.graph.steps
    found = search.find()
    if "run_queue_s" in job.run.counters["name"].unique().to_pylist():
        whole = search.standing_out(
            "cpu_contention", search.own_labels, search.excess(search.own_labels)
        )
        for delay in whole[:MAX_STRAGGLERS]:
            if symptoms.contention(delay):
                rest = [each for each in found if not np.isin(each.ranks, delay.ranks).all()]
                found = [delay, *rest]
    found = [each for each in found if suspects.matters(steps, each.steps, each.size_ns)]
    found = sorted(found, key=lambda delay: -delay.size_ns)[:MAX_STRAGGLERS]
    return [each for each in found if not symptoms.by_chance(each)]


def suspect(job: Attribution, search: Delays, symptoms: Symptoms, delay: Delay) -> Suspect:
    symptom = symptoms.of(delay)
    if symptom.cause == "stage_imbalance" and job.replay.trusted:
        symptom = Symptom(symptom.cause, [*symptom.evidence, _moved(job, delay)])
    finding = _finding(job, search, symptoms, delay, symptom)
    if symptom.cause == "unknown" and delay.labels[0] not in (OTHER, *GAPS):
        finding = replace(finding, advice="Look in that phase for what only this rank does.")
    fix = Change(-search.cuts(delay))
    if symptom.cause == "cpu_contention":
        fix += _unhindered_transfers(job, symptoms, delay)
    return Suspect(finding, fix, delay.steps, _least_share(job, delay))


def _least_share(job: Attribution, delay: Delay) -> float:
    """Short delays at no rhythm are what a busy host does, so the steps between count too."""
    steps, size = job.graph.steps, delay.excess.sum() / delay.affected.sum()
    known = delay.cause in causes.LEAST_SPIKES or suspects.period(steps, delay.steps)
    if size >= TIME_SLICES_NS or known:
        return suspects.LEAST_SHARE
    at = np.flatnonzero(delay.steps)
    between = np.diff(np.cumsum(steps.steady)[at]).clip(max=MAX_LULL_STEPS).sum() + 1
    return suspects.LEAST_SHARE * float(between / len(at))  # exactly that share, with no lull


def _unhindered_transfers(job: Attribution, symptoms: Symptoms, delay: Delay) -> Change:
    """Where the CPU moves the data, the rest of a rank's wait for a core was inside transfers."""
    graph, transfers = job.graph, job.transfers
    queued = symptoms.queued_ns(delay.steps)
    rest = queued[delay.ranks].max() - np.median(queued[symptoms.peers(delay)]) - delay.size_ns
    joined = group_sum(graph.match, np.isin(graph.rank, delay.ranks), graph.matches) > 0
    rows = np.flatnonzero(joined & transfers.timed & pick(delay.steps, transfers.step, False))
    kind, length = group_ids(transfers.kinds()[rows]), transfers.length[rows]
    beyond = np.zeros(graph.matches)
    beyond[rows] = (length - group_quantile(kind, length, 0.0)[kind]).clip(0)
    return Change(transfers=-beyond * np.clip(rest / max(beyond.sum(), 1), 0, 1))


def _moved(job: Attribution, delay: Delay) -> str:
    everyone = np.zeros(len(job.graph.ranks), np.int64)
    shared = Change(evened(job.graph, job.work, job.work.label.among(*delay.labels), everyone))
    speedup = job.replay.speedup(job.replay.saving_ns(shared))
    return f"If the extra work is not removed but all compute is shared evenly: {speedup:.2f}x."


def _finding(
    job: Attribution, search: Delays, symptoms: Symptoms, delay: Delay, symptom: Symptom
) -> Finding:
    graph, others = job.graph, symptoms.peers(delay)
    if delay.cause == "data_loading":
        loads = np.nansum(search.time(delay.labels)[others], axis=1) > 0
        others = others[loads] if loads.any() else others
    own, usual = {}, {}
    for label in delay.labels:
        grid = search.time((label,))
        own[label] = delay.mean(grid)
        seen = np.isfinite(grid[others][:, delay.steps])
        means = np.nansum(grid[others][:, delay.steps], axis=1) / seen.sum(axis=1).clip(1)
        usual[label] = float(np.median(means[seen.any(axis=1)])) if seen.any() else 0.0
    excess = {label: own[label] - usual[label] for label in delay.labels}
    labels = sorted(excess, key=lambda label: -excess[label])
    labels = [labels[0], *(at for at in labels[1:3] if excess[at] >= sum(excess.values()) / 5)]

    who = wording.numbered("rank", graph.ranks[delay.ranks])
    spend, their = ("spends", "its") if len(delay.ranks) == 1 else ("spend", "their")
    peers = "the other stages" if symptom.cause == "stage_imbalance" else f"{their} peers"
    extra = wording.duration(sum(excess[label] for label in labels) / 1e9)
    doing = " and ".join(map(causes.activity, labels))
    evidence = symptom.evidence + [
        f"Time {causes.activity(label)}: {wording.duration(own[label] / 1e9)} a step on {who}, "
        f"{wording.duration(usual[label] / 1e9)} on the others."
        for label in labels[: 1 if symptom.evidence else 3]
    ]
    # A delay at the end of one step is waited for in the next.
    felt = pick(delay.steps | np.append(False, delay.steps[:-1]), graph.step, False)
    blamed = group_sum(graph.rank, job.blame * felt, len(graph.ranks))
    if blamed.sum():
        share = wording.percent(blamed[delay.ranks].sum() / blamed.sum())
        beyond = " beyond the pipeline's bubbles" * job.replicas.pipeline
        evidence.append(f"{share} of all waiting{beyond} in those steps starts at {who}.")
    in_gap = symptom.cause == "compute" and labels[0] in GAPS
    return Finding(
        kind="straggler",
        cause=symptom.cause,
        phase=phase_of(labels[0]),
        ranks=graph.ranks[delay.ranks].tolist(),
        steps=suspects.span(graph.steps, delay.steps),
        lost_s=None,
        speedup_if_fixed=None,
        summary=f"{who.capitalize()} {spend} {extra} a step longer than {peers} {doing}, in "
        f"{suspects.when(graph.steps, delay.steps)}.{_BECAUSE.get(symptom.cause, '')}",
        evidence=evidence,
        # Between the passes a script may compute its loss, or fetch its next batch.
        advice=causes.ADVICE["unknown" if in_gap else symptom.cause],
    )
