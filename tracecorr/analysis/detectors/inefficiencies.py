"""What slows all ranks alike: the input, the network, and how the job uses it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import causes, suspects
from tracecorr.analysis.detectors.links import Links
from tracecorr.analysis.detectors.suspects import Suspect
from tracecorr.analysis.detectors.symptoms import Symptoms
from tracecorr.analysis.hardware import bandwidth
from tracecorr.analysis.replay.simulator import Change
from tracecorr.arrays.columns import Bools, Floats
from tracecorr.arrays.grouping import group_ids, ordinals
from tracecorr.model.report import Finding
from tracecorr.text import wording

LEAST_STEPS = 3
# Shares of the training time from which each is worth a finding.
INPUT_SHARE, TINY_SHARE, OVERLAP_SHARE, SLOW_LINK_SHARE, MOSTLY = 0.25, 0.2, 0.3, 0.15, 0.5
# Under this size a collective's time is its latency.
TINY_BYTES, MANY_A_STEP = 64 << 10, 32
BULKY_BYTES = 1 << 20
POOR_OVERLAP = 0.25
# No network built for training is slower than 1 Gbit/s.
SLOW_BYTES_PER_S = 1.25e8


def input_bound(job: Attribution) -> Iterator[Suspect]:
    steps, pieces = job.graph.steps, job.pieces("data_loading")
    count = steps.present[:, steps.steady].sum(axis=1)
    time = job.work.grid(pieces)[:, steps.steady].sum(axis=1) / count.clip(1)
    loaders = np.flatnonzero(time)
    if steps.steady.sum() < LEAST_STEPS or not len(loaders):
        return
    least, step_ns = float(np.quantile(time[loaders], 0.1)), steps.training_ns / steps.steady.sum()
    # A pipeline feeds one or two stages. Otherwise, one loader among many is a straggler.
    if least < INPUT_SHARE * step_ns or (len(loaders) < len(time) and not job.replicas.pipeline):
        return
    who = "The job waits" if len(time) == 1 else "All ranks wait"
    named = job.graph.ranks[loaders] if len(loaders) < len(time) else None
    if named is not None:
        who = f"The input ({wording.numbered('rank', named)}) is slow, and the pipeline waits"
    finding = _finding(
        job,
        "data_loading",
        f"{who} for data for {wording.percent(least / step_ns)} of each step or more.",
        [
            f"Time waiting for data: {wording.duration(float(np.median(time[loaders])) / 1e9)} a "
            f"step on the typical rank, in a step of {wording.duration(step_ns / 1e9)}."
        ],
        "Raise the DataLoader's num_workers and prefetch_factor, set pin_memory, and move the data "
        "to local disks or decode it ahead of time.",
        phase="data",
    )
    # What a rank waits beyond the others is a straggler's, and is found as that.
    share = np.minimum(np.median(time[loaders]) / time.clip(1), 1)[job.work.rank]
    cut = job.work.duration * share * (pieces & job.work.in_steps(steps.steady))
    yield Suspect(finding, Change(-cut), steps.steady, INPUT_SHARE / 2)


def exposed_transfer(
    job: Attribution, symptoms: Symptoms, stalls: Sequence[Suspect]
) -> Iterator[Suspect]:
    """What is left of it once the stalls are gone."""
    graph, transfers = job.graph, job.transfers
    steps, timed = graph.steps, transfers.timed & transfers.counted & (transfers.step >= 0)
    stalled = sum((stall.fix for stall in stalls), Change())
    length: Floats = (transfers.length + stalled.transfers) * timed
    moving = graph.by_rank(length[graph.match])
    if steps.steady.sum() < LEAST_STEPS or moving.max() < SLOW_LINK_SHARE * steps.training_ns / 2:
        return
    before = job.replay.saving_ns(stalled) if stalls else 0.0
    exposed = job.replay.saving_ns(stalled + Change(transfers=-length)) - before
    share = exposed / (steps.training_ns - before)
    evidence = [
        f"Transfers that nothing hides take {wording.percent(share)} of a step. Waiting for late "
        "ranks is not in that."
    ]

    def mostly(which: Bools) -> bool:
        return bool(length[which].sum() > length.sum() / 2)

    small = timed & (transfers.bytes >= 0) & (transfers.bytes < TINY_BYTES)
    tiny = small & ~graph.paired[transfers.row]
    count = graph.by_rank(tiny[graph.match].astype(float)).max() / steps.steady.sum()
    # Transfers that the CPU carries out are slow on ranks that wait for a core.
    queued = symptoms.queued_ns(steps.steady).max() / steps.training_ns
    doubt = 3 * queued if queued else SLOW_LINK_SHARE
    crossing = timed & Links(job).crosses_hosts[transfers.channel] & ~tiny & (transfers.bytes > 0)
    slow = transfers.bytes[crossing].sum() < SLOW_BYTES_PER_S * length[crossing].sum() / 1e9
    if share >= TINY_SHARE and count >= MANY_A_STEP and mostly(tiny):
        yield _tiny(job, tiny, count, evidence)
    elif share >= max(MOSTLY, 2 * queued) or (
        slow and mostly(crossing) and share >= SLOW_LINK_SHARE + doubt
    ):
        yield _network(job, length, share, evidence)
    elif share >= max(OVERLAP_SHARE, 2 * queued) and exposed > (1 - POOR_OVERLAP) * moving.mean():
        bulky = (transfers.bytes >= BULKY_BYTES) & ~graph.paired[transfers.row]
        if mostly(bulky):
            yield _poor_overlap(job, length / moving.mean(), length, share, evidence)


def _network(job: Attribution, length: Floats, share: float, evidence: list[str]) -> Suspect:
    links = "the links within its host" if Links(job).within_host.all() else "its network"
    finding = _finding(
        job,
        "network",
        f"The job is bound by {links}: {wording.percent(share)} of each step is transfer that "
        "no compute hides.",
        [*evidence, *_heaviest(job), "The gain is the most that faster links could give."],
        "Send less: accumulate gradients under no_sync, reduce in bf16, or use larger batches. "
        "With NCCL, check that the fastest links are used (nccl-tests, NCCL_DEBUG=INFO).",
        kind="comm_stall",
    )
    return Suspect(finding, Change(transfers=-length), job.graph.steps.steady)


def _poor_overlap(
    job: Attribution, part: Floats, length: Floats, share: float, evidence: list[str]
) -> Suspect:
    """`part` is each transfer's share of a rank's time in transfers."""
    steady, labels = job.graph.steps.steady, job.work.label
    backward = labels.among(*(at for at in labels.values if causes.meaning(at) == "backward"))
    cover = job.work.grid(backward)[:, steady].sum(axis=1).mean()
    finding = _finding(
        job,
        "poor_overlap",
        f"Communication does not overlap with compute, and takes {wording.percent(share)} of "
        "each step.",
        [*evidence, *_heaviest(job), "The gain is that of hiding it behind the backward pass."],
        "Reduce gradients in several buckets during backward (a smaller bucket_cap_mb), prefetch "
        "all-gathers, or use async_op=True and wait later.",
    )
    hidden = Change(transfers=-np.minimum(length, part * cover))
    return Suspect(finding, hidden, steady, OVERLAP_SHARE / 3)


def _tiny(job: Attribution, tiny: Bools, count: float, evidence: list[str]) -> Suspect:
    transfers = job.transfers
    size = wording.size(float(np.median(transfers.bytes[tiny])))
    finding = _finding(
        job,
        "small_collectives",
        f"Each step runs {count:,.0f} tiny collectives, typically of {size}, and pays the latency "
        "of each.",
        [*evidence, "The gain is that of one collective for each group and operation."],
        "Join the tensors and reduce them at once, use larger buckets, or wrap larger modules.",
    )
    again = ordinals(group_ids(transfers.step, transfers.channel, transfers.op.codes, tiny)) > 0
    fix = Change(transfers=-transfers.length * (tiny & again))
    return Suspect(finding, fix, job.graph.steps.steady, TINY_SHARE / 2)


def _heaviest(job: Attribution) -> list[str]:
    top = bandwidth.by_size(job.transfers)[0]
    if top.bytes is None or not top.busbw_bytes_per_s:
        return []
    return [
        f"Most of it is {wording.operation(top.op)} of {wording.size(top.bytes)} among "
        f"{top.members} ranks, at a bus bandwidth of {wording.rate(top.busbw_bytes_per_s)}."
    ]


def _finding(
    job: Attribution,
    cause: str,
    summary: str,
    evidence: list[str],
    advice: str,
    kind: Literal["inefficiency", "comm_stall"] = "inefficiency",
    phase: str | None = None,
) -> Finding:
    steps = suspects.span(job.graph.steps, job.graph.steps.steady)
    return Finding(kind, cause, phase, [], steps, None, None, summary, evidence, advice)
