"""A job that became slower than it was, in words."""

from __future__ import annotations

from collections.abc import Iterator

from tracecorr.analysis.detectors.slowdowns import Slowdown
from tracecorr.analysis.graph.work import reported_name
from tracecorr.analysis.search.pricing import Loss
from tracecorr.reports.causes import ADVICE, activity
from tracecorr.reports.findings.description import Description, describe, when
from tracecorr.text.wording import duration, numbered, percent

_ADVICE = {
    "compute": (
        "Look at what changed at that step: the model or its inputs (unfrozen layers, new shapes, "
        "recompilation), GPU memory that is nearly full, or the GPUs' clocks and temperatures."
    ),
    "data_loading": (
        "Look at what all loaders share: the storage and other traffic on it, a cache that no "
        "longer holds the data, or a part of the data set with heavier samples."
    ),
    "gc": (
        "Collections take longer as live objects pile up. Look for lists or caches that grow, and "
        "call gc.freeze() after set-up."
    ),
    "checkpoint": "Check the storage that checkpoints go to, and whether the saved state grows.",
    "evaluation": "Look for results that pile up between evaluations, or outputs that grow longer.",
    "gpu_throttling": (
        "Check the hosts' cooling and the GPUs' power limits (nvidia-smi -q -d PERFORMANCE,POWER)."
    ),
    "allocator_retries": ADVICE["allocator_retries"],
    "cpu_contention": "See what else ran on these hosts at that time, and check the CPU quota.",
    "unknown": (
        "Look there for work that grows or comes and goes, such as logging or a history that is "
        'kept. Wrap suspects in `with tracecorr.phase("name"):` and run again.'
    ),
}
_CREEPING_COMPUTE = (
    "Look for something that grows with each step, such as a graph kept alive by a stored loss, "
    "hooks that are added again, or fragmented GPU memory. Check the GPUs' temperatures too."
)
_RECURRING_COMPUTE = (
    "Look at what those steps have in common: recompilation for new shapes, allocator retries "
    "when GPU memory is nearly full, periodic work in the script, or other jobs on the hosts."
)
_SLOW_START = "Look for a cache that had to fill, compilation, or other jobs that ran at the time."
_BECAUSE = {
    "gpu_throttling": " The GPUs are throttled.",
    "allocator_retries": " The CUDA allocators keep running short of memory.",
    "cpu_contention": " Something else has the CPU.",
}


@describe.register
def _slowdown(evidence: Slowdown, loss: Loss) -> Description:
    cause, shape = evidence.cause, evidence.shape
    advice = _ADVICE.get(cause, _ADVICE["unknown"])
    if shape == "slow_start":
        advice = _SLOW_START
    elif cause == "compute" and shape != "jump":
        advice = _CREEPING_COMPUTE if shape == "creep" else _RECURRING_COMPUTE
    return Description(
        # A job that only became quicker has lost time, but has not slowed down.
        "inefficiency" if shape == "slow_start" else "slowdown",
        cause,
        _summary(evidence, loss) + _BECAUSE.get(cause, ""),
        list(_lines(evidence)),
        advice,
        reported_name(next(iter(evidence.phases))),
    )


def _summary(evidence: Slowdown, loss: Loss) -> str:
    who = "The job" if evidence.world_size == 1 else "All ranks"
    who = numbered("rank", evidence.ranks).capitalize() if evidence.ranks else who
    doing = " and ".join(map(activity, evidence.phases))
    extra = duration(sum(each.rise for each in evidence.phases.values()))
    first, steps = loss.spells.ends[0][0], when(loss.spells)
    before, after = map(duration, evidence.step)
    match evidence.shape:
        case "jump":
            return (
                f"{who} became slower at step {first}: a step went from {before} to {after}, "
                f"with {extra} more {doing}."
            )
        case "creep":
            return (
                f"{who} became gradually slower from step {first}: a step went from {before} to "
                f"{after}, with {extra} more {doing}."
            )
        case "pause":
            each = " each time" if loss.spells.steps > 1 else ""
            return f"{who} paused for {extra}{each} {doing}, in {steps}."
        case "slow_start":
            return (
                f"{who} started slowly and then recovered, after spending {extra} a step longer "
                f"{doing} in {steps}."
            )
    return f"{who} spent {extra} a step longer than usual {doing}, in {steps}."


def _lines(evidence: Slowdown) -> Iterator[str]:
    then, now = {
        "jump": ("before", "since then"),
        "creep": ("at first", "at the end"),
    }.get(evidence.shape, ("in the other steps", "in those"))
    for label, time in evidence.phases.items():
        before, after = map(duration, time)
        yield f"Time {activity(label)}: {before} {then}, {after} {now}."
    if evidence.shape not in ("jump", "creep"):
        before, after = map(duration, evidence.step)
        yield f"Those steps take {after}, and the others {before}."
    if queued := evidence.signs.get("queued"):
        yield (
            f"A typical rank waits for a core for {duration(queued.after)} in a slow step, "
            f"against {duration(queued.before)}."
        )
    if retries := evidence.signs.get("retries"):
        yield (
            f"A typical rank's CUDA allocator retries {retries.after:.1f} times in a slow step, "
            f"against {retries.before:.1f}. Each time it waits for the GPU and frees its cache."
        )
    if throttled := evidence.signs.get("throttled"):
        yield (
            f"A typical GPU is throttled for {percent(throttled.after)} of the slow steps' time, "
            f"against {percent(throttled.before)}."
        )
    if clock := evidence.signs.get("clock"):
        yield f"Its clock fell from {clock.before:,.0f} MHz to {clock.after:,.0f} MHz."
