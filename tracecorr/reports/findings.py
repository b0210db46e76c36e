"""Each loss as a finding. Every type of evidence registers its wording with `describe`."""

from __future__ import annotations

from functools import singledispatch
from typing import Literal, NamedTuple

from tracecorr.analysis.detectors.input_bound import InputBound
from tracecorr.analysis.detectors.poor_overlap import PoorOverlap
from tracecorr.analysis.detectors.rotating_stragglers import Turns, UnevenLengths
from tracecorr.analysis.detectors.slow_network import SlowNetwork
from tracecorr.analysis.detectors.small_collectives import SmallCollectives
from tracecorr.analysis.detectors.stalls import Stall
from tracecorr.analysis.detectors.stragglers import Straggler
from tracecorr.analysis.graph.work import GAPS, OTHER, reported_name
from tracecorr.analysis.search.hosts import Bottleneck
from tracecorr.analysis.search.pricing import Loss, Spells
from tracecorr.analysis.search.slow_transfers import SlowTransfers
from tracecorr.model.report import Communication, Finding
from tracecorr.reports import signs
from tracecorr.reports.causes import ADVICE, BECAUSE, activity
from tracecorr.text.wording import count, duration, numbered, operation, percent, rate, size

MAX_SPELLS = 3


class Description(NamedTuple):
    kind: Literal["straggler", "comm_stall", "inefficiency"]
    cause: str
    summary: str
    lines: list[str]
    advice: str
    phase: str | None = None


def finding(loss: Loss) -> Finding:
    kind, cause, summary, lines, advice, phase = describe(loss.evidence, loss)
    if loss.unhidden_s is not None:
        lines.append(
            "Another delay hides part of this one. With the others fixed, fixing this saves "
            f"{duration(loss.unhidden_s)}."
        )
    facts = loss.rank_numbers, loss.spells.span, loss.lost_s, loss.speedup
    return Finding(kind, cause, phase, *facts, summary, lines, advice)


@singledispatch
def describe(evidence: object, loss: Loss) -> Description:
    raise NotImplementedError(f"{type(evidence).__name__} has no wording")


@describe.register
def _straggler(evidence: Straggler, loss: Loss) -> Description:
    cause, lines = evidence.cause, list(signs.explain(evidence))
    who, phases = numbered("rank", loss.rank_numbers), list(evidence.phases.items())
    spend, their = ("spends", "its") if len(loss.rank_numbers) == 1 else ("spend", "their")
    peers = "the other stages" if cause == "stage_imbalance" else f"{their} peers"
    extra = duration(sum(time.excess for _, time in phases))
    doing = " and ".join(map(activity, evidence.phases))
    summary = (
        f"{who.capitalize()} {spend} {extra} a step longer than {peers} {doing}, in "
        f"{_when(loss.spells)}.{BECAUSE.get(cause, '')}"
    )
    lines += [
        f"Time {activity(label)}: {duration(time.own)} a step on {who}, "
        f"{duration(time.peers)} on the others."
        for label, time in (phases[:1] if lines else phases)
    ]
    if evidence.blame_share is not None:
        waiting = "waiting beyond the pipeline's bubbles" if evidence.pipeline else "waiting"
        share = percent(evidence.blame_share)
        lines.append(f"{share} of all {waiting} in those steps starts at {who}.")
    label, advice = phases[0][0], ADVICE[cause]
    if cause == "unknown" and label not in (OTHER, *GAPS):
        advice = "Look in that phase for what only this rank does."
    elif cause == "compute" and label in GAPS:
        # Between the passes a script may compute its loss, or fetch its next batch.
        advice = ADVICE["unknown"]
    return Description("straggler", cause, summary, lines, advice, reported_name(label))


@describe.register
def _turns(evidence: Turns, loss: Loss) -> Description:
    cause, label = evidence.cause, evidence.label
    summary = (
        f"Ranks take turns at being slow: one spends {duration(evidence.extra_s)} longer than its "
        f"peers {activity(label)}, in {_when(loss.spells)}."
    )
    said = (
        f"{len(evidence.turns):,} ranks were the slowest at some time, none in more than "
        f"{max(evidence.turns):,} of {count(loss.spells.steps, 'step')}."
    )
    moving = "Look for work that moves between ranks, such as uneven batches or experts."
    advice = moving if cause == "compute" else ADVICE[cause]
    return Description("straggler", cause, summary, [said], advice, reported_name(label))


@describe.register
def _uneven_lengths(evidence: UnevenLengths, loss: Loss) -> Description:
    fit, turns = f"correlation {evidence.correlation:.2f}", _turns(evidence, loss)
    if evidence.elements:
        differ, held = "differ", "{:,.0f} to {:,.0f}".format(*evidence.elements)
        said = f"Batches hold {held} elements, and compute time follows their size ({fit})."
    else:
        differ = "probably differ"
        said = (
            f"A slow forward pass is followed by a slow backward pass ({fit}), as when the batch "
            "itself is heavier. The lengths were not recorded."
        )
    summary = (
        f"Sequence lengths {differ} between ranks: each step waits for another rank, which "
        f"computes {duration(evidence.extra_s)} longer than its peers."
    )
    return turns._replace(summary=summary, lines=[said, *turns.lines])


@describe.register
def _slow_transfers(evidence: SlowTransfers, loss: Loss) -> Description:
    against = "at other times" if isinstance(evidence, Stall) else "in sibling groups"
    where, located = _where(evidence.bottleneck)
    taken, usual, moved = evidence.taken_s, evidence.usual_s, evidence.bytes
    lines = [
        f"One {operation(evidence.op)} takes {duration(taken)} once all its ranks have arrived, "
        f"against {duration(usual)} {against}."
    ]
    if moved > 0:
        rates = f"{rate(moved / taken)}, against {rate(moved / usual)}"
        lines.append(f"That is {rates}, for {size(moved)}.")
    return Description(
        "comm_stall",
        "network",
        f"Transfers {where} take {evidence.ratio:.1f}x as long as {against}, in "
        f"{_when(loss.spells)}.",
        lines + located,
        "Test these links with nccl-tests, and look at their error counters and at other traffic "
        "on them. NCCL_DEBUG=INFO shows which interface each rank uses.",
    )


@describe.register
def _input_bound(evidence: InputBound, loss: Loss) -> Description:
    who = "The job waits" if evidence.ranks == 1 else "All ranks wait"
    if len(evidence.loaders) < evidence.ranks:
        who = f"The input ({numbered('rank', evidence.loaders)}) is slow, and the pipeline waits"
    return Description(
        "inefficiency",
        "data_loading",
        f"{who} for data for {percent(evidence.share)} of each step or more.",
        [
            f"Time waiting for data: {duration(evidence.wait_s)} a step on the typical rank, in a "
            f"step of {duration(evidence.step_s)}."
        ],
        "Raise the DataLoader's num_workers and prefetch_factor, set pin_memory, and move the data "
        "to local disks or decode it ahead of time.",
        phase="data",
    )


@describe.register
def _small_collectives(evidence: SmallCollectives, loss: Loss) -> Description:
    return Description(
        "inefficiency",
        "small_collectives",
        f"Each step runs {evidence.count_a_step:,.0f} tiny collectives, typically of "
        f"{size(evidence.typical_bytes)}, and pays the latency of each.",
        _exposed(evidence.share, "that of one collective for each group and operation"),
        "Join the tensors and reduce them at once, use larger buckets, or wrap larger modules.",
    )


@describe.register
def _slow_network(evidence: SlowNetwork, loss: Loss) -> Description:
    links = "the links within its host" if evidence.within_host else "its network"
    return Description(
        "comm_stall",
        "network",
        f"The job is bound by {links}: {percent(evidence.share)} of each step is transfer that "
        "no compute hides.",
        _exposed(evidence.share, "the most that faster links could give", evidence.heaviest),
        "Send less: accumulate gradients under no_sync, reduce in bf16, or use larger batches. "
        "With NCCL, check that the fastest links are used (nccl-tests, NCCL_DEBUG=INFO).",
    )


@describe.register
def _poor_overlap(evidence: PoorOverlap, loss: Loss) -> Description:
    return Description(
        "inefficiency",
        "poor_overlap",
        f"Communication does not overlap with compute, and takes {percent(evidence.share)} of "
        "each step.",
        _exposed(evidence.share, "that of hiding it behind the backward pass", evidence.heaviest),
        "Reduce gradients in several buckets during backward (a smaller bucket_cap_mb), prefetch "
        "all-gathers, or use async_op=True and wait later.",
    )


def _exposed(share: float, gain: str, heaviest: Communication | None = None) -> list[str]:
    lines = [
        f"Transfers that nothing hides take {percent(share)} of a step. Waiting for late ranks is "
        "not in that."
    ]
    if heaviest and heaviest.bytes is not None and heaviest.busbw_bytes_per_s:
        lines.append(
            f"Most of it is {operation(heaviest.op)} of {size(heaviest.bytes)} among "
            f"{heaviest.members} ranks, at a bus bandwidth of {rate(heaviest.busbw_bytes_per_s)}."
        )
    return [*lines, f"The gain is {gain}."]


def _where(bottleneck: Bottleneck) -> tuple[str, list[str]]:
    """The place, and the lines of evidence for it."""
    hosts, who = " and ".join(bottleneck.hosts), numbered("rank", bottleneck.rank_numbers)
    members = [f"They are among {numbered('rank', bottleneck.members)}."]
    match bottleneck.kind:
        case "common_host":
            said = f"All slow groups include {hosts}, and no sound group between hosts does."
            return f"to and from host {hosts}", [said]
        case "common_ranks":
            return f"to and from {who}", [f"All slow groups include {who}."]
        case "between_hosts":
            return f"between hosts {hosts}", members
        case "within_host":
            return f"within host {hosts}", members
    if bottleneck.rank_numbers:
        return f"among {who}", []
    return "among all ranks", ["No one host or link can be singled out."]


def _when(spells: Spells) -> str:
    """For example "steps 20-35", or "one step in every 10 of steps 9-99"."""
    if len(spells.ends) <= MAX_SPELLS:
        ranges = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in spells.ends)
        return f"steps {ranges}" if spells.steps > 1 else f"step {ranges}"
    some = f"one step in every {spells.period}" if spells.period else f"{spells.steps:,}"
    return f"{some} of steps {spells.span[0]}-{spells.span[1]}"
