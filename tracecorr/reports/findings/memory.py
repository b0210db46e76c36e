"""Memory that grows without end, in words."""

from __future__ import annotations

from tracecorr.analysis.detectors.memory import Leak
from tracecorr.analysis.search.pricing import Loss
from tracecorr.reports.findings.description import Description, describe
from tracecorr.text.wording import duration, figure, numbered, size

_WHAT = {
    "host_memory": "The host memory of {}",
    "worker_memory": "The memory of the loader workers of {}",
    "gpu_memory": "The GPU memory of {}",
}
_ADVICE = {
    "host_memory": (
        "Look for lists, logs or caches that keep something from each step, such as a loss stored "
        "without .item(). tracemalloc or memray shows the line that allocates it."
    ),
    "worker_memory": (
        "Look for a cache in the data set. Workers also copy the Python objects that they read "
        "from the parent, so keep a large index in NumPy or Arrow arrays, not in lists or dicts."
    ),
    "gpu_memory": (
        "Look for tensors that are kept from each step, such as losses or outputs stored without "
        ".detach() or .item(). torch.cuda.memory._record_memory_history() shows their origin."
    ),
}
_IN_TENSORS = "That is what tensors hold at the end of a step, without the allocator's cache."
_OUTSIDE = "That is what NVML counts beyond all that torch's allocator has reserved."
_OUTSIDE_ADVICE = (
    "Look for process groups, CUDA graphs or other libraries' handles that are made again and "
    "again, and for another process on that GPU."
)
DAY_S = 86400


@describe.register
def _leak(evidence: Leak, loss: Loss) -> Description:
    ranks, room, step_s = loss.rank_numbers, evidence.room, evidence.step_s
    who = "all ranks" if len(ranks) == evidence.world_size > 1 else numbered("rank", ranks)
    rate = _rate(evidence.bytes_per_s)
    rate = rate if len(ranks) == 1 else f"up to {rate} each"
    since = f", from step {loss.spells.span[0]}" if loss.spells.span else ""
    summary = f"{_WHAT[evidence.cause].format(who)} keeps growing by {rate}{since}. "
    a_step = f", or {size(evidence.bytes_per_s * step_s)} a step," if step_s else ""
    lines = [
        f"On rank {evidence.rank} it went from {size(evidence.before_bytes)} to "
        f"{size(evidence.after_bytes)}, and was still growing by {_rate(evidence.bytes_per_s)}"
        f"{a_step} at the end."
    ]
    on_gpu = evidence.cause == "gpu_memory"
    if room is None:
        summary += "Its limit is not known, so neither is when it will run out."
        if on_gpu:
            lines.append("Add memory.total to an nvidia-smi log to give the GPU's capacity.")
    else:
        steps = f" (about {room.seconds / step_s:,.0f} more steps)" if step_s else ""
        ends = f"At that rate it will run out in {_ahead(room.seconds)}{steps}."
        summary += ends if room.left_bytes else "None was left at the end."
        host = f"Host {room.host}" if room.host else "The host"
        left = f"had {size(room.left_bytes)} of {size(room.limit_bytes)} left"
        lines.append(
            f"The GPU of rank {room.rank} {left}."
            if on_gpu
            else f"{host} {left}, and its ranks and workers together add {_rate(room.bytes_per_s)}."
        )
    if evidence.in_tensors is not None:
        lines.insert(1, _IN_TENSORS if evidence.in_tensors else _OUTSIDE)
    advice = _OUTSIDE_ADVICE if evidence.in_tensors is False else _ADVICE[evidence.cause]
    return Description("memory", evidence.cause, summary, lines, advice)


def _rate(bytes_per_s: float) -> str:
    if bytes_per_s >= 1e6:
        return f"{size(bytes_per_s)} a second"
    return f"{size(bytes_per_s * 3600)} an hour"


def _ahead(seconds: float) -> str:
    return f"{figure(seconds / DAY_S)} days" if seconds >= 3 * DAY_S else duration(seconds)
