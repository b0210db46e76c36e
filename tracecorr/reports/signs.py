"""The signs behind a slow phase, in words."""

from __future__ import annotations

from functools import singledispatch

from tracecorr.analysis.detectors import signs
from tracecorr.text.wording import duration, numbered, percent

Explanation = tuple[str, list[str]]


@singledispatch
def explain(sign: object) -> Explanation:
    """The cause that a sign names, and its lines of evidence."""
    raise NotImplementedError(f"{type(sign).__name__} has no wording")


@explain.register
def _contention(sign: signs.Contention) -> Explanation:
    queued, used = sign.queued_s, sign.cpu_s
    return "cpu_contention", [
        f"Ready to run but without a core: {duration(queued.own)} a step, "
        f"against {duration(queued.peers)} on the others.",
        f"CPU time is alike: {duration(used.own)} a step, against {duration(used.peers)}.",
    ]


@explain.register
def _throttling(sign: signs.Throttling) -> Explanation:
    lines = [
        f"NVML reports the GPU throttled for {percent(sign.share.own)} of those steps, "
        f"against {percent(sign.share.peers)} on the others."
    ]
    levels = ("SM clock", sign.clock_mhz, "MHz"), ("Temperature", sign.temperature_c, "C")
    for what, level, unit in levels:
        if abs(level.excess) >= 1:
            lines.append(f"{what}: {level.own:.0f} {unit}, against {level.peers:.0f} {unit}.")
    return "gpu_throttling", lines


@explain.register
def _late_launches(sign: signs.LateLaunches) -> Explanation:
    idle, busy = sign.idle_s, sign.busy_s
    return "kernel_launch", [
        f"The GPU idles for {duration(idle.own)} a step until the host launches the "
        f"next kernel, against {duration(idle.peers)} on the others.",
        f"The kernels themselves take {duration(busy.own)} a step, against {duration(busy.peers)}.",
    ]


@explain.register
def _larger_batches(sign: signs.LargerBatches) -> Explanation:
    own, peers = sign.samples
    return "compute", [f"Batches hold {own:,.0f} samples, against {peers:,.0f} on the others."]


@explain.register
def _longer_sequences(sign: signs.LongerSequences) -> Explanation:
    ratio = sign.elements.own / sign.elements.peers
    said = f"Batches have as many samples as the others', but {ratio:.2f}x the elements."
    return "sequence_length", [said]


@explain.register
def _heavy_stage(sign: signs.HeavyStage) -> Explanation:
    stage = f"{numbered('stage', sign.stages)} (counting from 0)"
    if sign.stages in ([0], [sign.depth - 1]):
        stage = f"the {'last' if sign.stages[0] else 'first'} of {sign.depth} stages"
    if sign.replicated:
        lines = [f"All replicas of {stage} are slow alike."]
    else:
        lines = [f"This is {stage}. It has no replica, so a slower device would look alike."]
    if sign.speedup_if_even is not None:
        gain = f"{sign.speedup_if_even:.2f}x"
        lines.append(f"If the extra work is not removed but all compute is shared evenly: {gain}.")
    return "stage_imbalance", lines
