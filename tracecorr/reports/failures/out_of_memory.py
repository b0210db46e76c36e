"""A crash for lack of GPU memory, in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tracecorr.analysis.failures import out_of_memory as why
from tracecorr.analysis.failures.places import Place
from tracecorr.model.gpu_memory import FailedAllocation
from tracecorr.reports.failures import phrases
from tracecorr.text.wording import size

_NO_REASON = "The recording does not show why."
_LESS_MEMORY = (
    "Use a smaller batch with gradient accumulation, activation checkpointing or lower precision, "
    "or shard the model and the optimizer."
)
_ADVICE_IF_UNKNOWN = (
    "Look for what that step does and the others do not, such as an evaluation or a checkpoint. "
    "torch.cuda.memory._record_memory_history() shows what holds the memory."
)


class Words(NamedTuple):
    summary: str
    evidence: list[str]
    advice: str


def describe(who: str, failed: FailedAllocation, place: Place) -> Words:
    in_optimizer = bool(place.innermost and "/optim/" in place.innermost.file)
    said = [_reason(each) for each in why.reasons(failed, in_optimizer)]
    where = f" at {phrases.frame(place.frame)}" if place.frame else ""
    asking = f", asking for {size(failed.request)}" if failed.request else ""
    because = " ".join(each.summary for each in said) or _NO_REASON
    evidence = [*_levels(failed), *(line for each in said for line in each.evidence)]
    return Words(
        f"{who} ran out of GPU memory{where}{asking}. {because}",
        evidence if said else [*evidence, *_ruled_out(failed)],
        " ".join(each.advice for each in said) or _ADVICE_IF_UNKNOWN,
    )


def _levels(failed: FailedAllocation) -> Iterator[str]:
    parts = {"in tensors": failed.allocated, "cached": failed.cached, "free": failed.free}
    known = [f"{size(amount)} {name}" for name, amount in parts.items() if amount is not None]
    if not known or not failed.capacity:
        yield "The error does not say how the GPU's memory was used."
        return
    yield f"Of the GPU's {size(failed.capacity)} at that moment: {', '.join(known)}."
    if failed.allowed:
        yield f"The job has capped itself at {size(failed.allowed)} with a memory fraction."


def _ruled_out(failed: FailedAllocation) -> Iterator[str]:
    if len(levels := why.settled(failed)) > 1:
        yield f"{_held(*levels[0], *levels[-1])}."
    if failed.shapes.current and failed.shapes.largest:
        now, most = list(failed.shapes.current), list(failed.shapes.largest)
        yield f"The batch's shape was {now}, and the largest in earlier steps {most}."


def _held(first: int, before: float, last: int, after: float) -> str:
    return f"Tensors held {size(before)} after step {first}, and {size(after)} after step {last}"


def _reason(reason: why.Reason) -> Words:
    match reason:
        case why.TooLarge(limit):
            return Words(
                f"That alone is more than the {size(limit)} that it may use.",
                [],
                "Check the shapes on that line for an unintended broadcast or a quadratic size.",
            )
        case why.HeldElsewhere(held, []):
            return Words(
                f"Another process, or a library outside torch's allocator, holds {size(held)}.",
                [],
                "See with nvidia-smi what else uses that GPU. If nothing does, look at NCCL's "
                "communicators and other libraries' buffers.",
            )
        case why.HeldElsewhere(held, pids):
            who = "Another process holds" if len(pids) == 1 else "Other processes hold"
            return Words(
                f"{who} {size(held)} of that GPU.",
                [f"The GPU's other processes: pid {', '.join(map(str, pids))}."],
                "End what is left of earlier jobs, and have every rank call torch.cuda.set_device "
                "before it touches a GPU.",
            )
        case why.Grew():
            return _grew(reason)
        case why.LongBatch():
            return _long_batch(reason)
        case why.Fragmented(cached):
            return Words(
                f"Its memory was fragmented: {size(cached)} was cached, but in no piece so large.",
                [],
                "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad to fewer shapes.",
            )
    step = "second step, the first with the optimizer's state" if reason[0] else "first step"
    return Words(f"It never fitted: it did not get through its {step}.", [], _LESS_MEMORY)


def _grew(grew: why.Grew) -> Words:
    (first, last), amount = grew.steps, grew.after - grew.before
    line = _held(first, grew.before, last, grew.after)
    if not grew.evenly:
        return Words(
            f"What it keeps between steps had risen by {size(amount)}.",
            [f"{line}. The largest rise had come by step {grew.jump_step}."],
            "Look for what was made at that step and then kept, such as an evaluation's outputs, "
            "a second model or unfrozen layers.",
        )
    return Words(
        f"Its memory had crept up by {size(amount)} since step {first}.",
        [f"{line}: {size(amount / max(last - first, 1))} more with each step."],
        "Look for tensors that are kept from each step, such as losses or outputs stored without "
        ".detach() or .item().",
    )


def _long_batch(batch: why.LongBatch) -> Words:
    if batch.by_length:
        said = (
            f"was padded to {batch.shape[0]:,} tokens, and none before to over {batch.largest[0]:,}"
        )
    else:
        said = f"had the shape {list(batch.shape)}, and the largest before {list(batch.largest)}"
    when = "with" if batch.of_this_step else "right after it fetched"
    most = "longest" if batch.by_length else "largest"
    which = "The batch" if batch.of_this_step else "The batch fetched in the step before"
    return Words(
        f"It came {when} the {most} batch yet, {batch.times_mean:.1f}x the mean.",
        [f"{which} {said}."],
        "Cap the length, or make batches by their number of tokens. Run the longest batch first "
        "to see at once whether it fits.",
    )
