"""What time in each phase points to, and what to try about each cause."""

from __future__ import annotations

from tracecorr.analysis.graph.work import GAPS
from tracecorr.infer import names

ADVICE = {
    "compute": (
        "Check whether this rank gets more work (larger batches, rank-only code or hooks) or has "
        "slower hardware. If the delay follows the host when ranks are moved, it is the hardware."
    ),
    "data_loading": (
        "Give the DataLoader more workers or prefetching, and check the shard for slow storage or "
        "heavier samples."
    ),
    "gc": (
        "Call gc.freeze() after set-up, or gc.disable() and then gc.collect() on all ranks in the "
        "same step."
    ),
    "checkpoint": (
        "Save less often, or use torch.distributed.checkpoint.async_save so that all ranks share "
        "the writing and it leaves the loop."
    ),
    "evaluation": (
        "Share the evaluation set among the ranks with a DistributedSampler, or evaluate less."
    ),
    "kernel_launch": (
        "Look at this rank's host thread, not its GPU: bind it to a free core near the GPU, and "
        "move rank-only Python out of the loop. CUDA graphs or fused kernels need fewer launches."
    ),
    "sequence_length": (
        "Give all ranks batches of like length in each step: bucket by length, or pack sequences "
        "so that the sum of their squared lengths is even."
    ),
    "stage_imbalance": (
        "Move layers from this stage to the others. The loss and the embeddings count as layers."
    ),
    "gpu_throttling": (
        "Check this GPU's cooling and power limit (nvidia-smi -q -d PERFORMANCE,POWER), or take "
        "its host out of the job."
    ),
    "cpu_contention": (
        "See what else runs on this rank's cores, check its CPU binding and quota, and keep "
        "threads and loader workers within the cores it has."
    ),
    "unknown": (
        "Look there for what only a slow rank does, such as logging or its own data loading. "
        'Wrap suspects in `with tracecorr.phase("name"):` and run again.'
    ),
}
OF_TRANSFERS = ("network", "small_collectives", "poor_overlap")
# How many isolated slow steps make a finding. Fewer will do where chance cannot be the cause.
LEAST_SPIKES = {"gc": 2, "checkpoint": 1, "evaluation": 1}

_ACTIVITIES = {
    "data": "waiting for data",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer",
    "train_step": "in its training step",
    "cuda_graph": "in a CUDA graph",
    "gc": "in Python's garbage collector",
    "checkpoint": "saving checkpoints",
    "eval": "evaluating",
    "before data": "between one step's work and the next batch",
    "before forward": "just before the forward pass",
    "before backward": "between forward and backward",
    "before optimizer": "between backward and the optimizer",
    "other": "outside any known phase",
}


def meaning(label: str) -> str:
    if label in GAPS:
        return "compute" if label == "before backward" else "unknown"
    if label == "cuda_graph":
        return "unnamed compute"
    return names.meaning(label)


def of(label: str) -> str:
    """The cause that extra time under this label points to."""
    found = meaning(label)
    return "compute" if found in ("forward", "backward", "unnamed compute") else found


def activity(label: str) -> str:
    return _ACTIVITIES.get(label, f'in "{label}"')
