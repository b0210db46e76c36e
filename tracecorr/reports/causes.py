"""What to say of each cause and each phase, and what to try."""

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
    "load_imbalance": (
        "Look for work that moves between ranks. With experts, balance the router or cap their "
        "capacity. Otherwise give all ranks batches of like cost."
    ),
    "pickling": "Send tensors instead of Python objects, or smaller objects less often.",
    "stage_imbalance": (
        "Move layers from this stage to the others. The loss and the embeddings count as layers."
    ),
    "gpu_throttling": (
        "Check this GPU's cooling and power limit (nvidia-smi -q -d PERFORMANCE,POWER), or take "
        "its host out of the job."
    ),
    "allocator_retries": (
        "GPU memory is nearly full or fragmented. Set PYTORCH_CUDA_ALLOC_CONF="
        "expandable_segments:True, use a smaller batch or fewer shapes, and see what else holds "
        "memory there."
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
BECAUSE = {
    "kernel_launch": " The host launches kernels late.",
    "gpu_throttling": " The GPU is throttled.",
    "allocator_retries": " The CUDA allocator keeps running short of memory.",
    "cpu_contention": " Something else has the CPU.",
    "sequence_length": " The sequences are longer there.",
    "stage_imbalance": " The pipeline's stages are uneven.",
}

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
    "pickle": "pickling objects for a collective",
    "before data": "between one step's work and the next batch",
    "before forward": "just before the forward pass",
    "before backward": "between forward and backward",
    "before optimizer": "between backward and the optimizer",
    "other": "outside any known phase",
}


def activity(label: str) -> str:
    return _ACTIVITIES.get(label, f'in "{label}"')
