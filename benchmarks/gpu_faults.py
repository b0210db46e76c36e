"""The fault benchmark's jobs on the stand-in GPU: a slow GPU, loader and link in each layout.

A fault begins part of the way through, so the job's own timer gives the true gain.
"""

import random

from testkit.real import gpus
from testkit.real.jobs import Jobs

BED = "stand-in GPU"
STEPS, SINCE = 30, 12
_NAMES = (
    "ddp ddp-hook fsdp1 fsdp2 hsdp tp-fsdp2 context-parallel experts pipeline zero1 zero2 zero3 "
    "megatron-style megatron-core graph graph-fsdp2 autograd-grad compiled-autograd"
)
# The job's arguments for each.
LAYOUTS = {
    **{f"gpu:{name}": [name] for name in _NAMES.split()},
    "gpu:ddp-barrier-first": ["ddp", "--set-device", "after-barrier"],
    "gpu:megatron-style-one-queue": ["megatron-style", "--one-queue"],
    "gpu:megatron-core-one-queue": ["megatron-core", "--one-queue"],
}
# Each cause's flag, and the range that its size is drawn from.
FAULTS = {
    "compute": ("--slow-gpu", 1.3, 1.8),
    "data_loading": ("--slow-loader", 0.08, 0.2),
    "network": ("--slow-link", 10, 14),
}


def unavailable():
    return gpus.unavailable(gpus.NEWEST)


def plan(seed, layouts, causes):
    """Each job's layout, its fault if it has one, and its arguments."""
    draw, jobs = random.Random(seed), []
    for layout, arguments in LAYOUTS.items():
        jobs.append((layout, None, arguments))
        for cause, (flag, least, most) in FAULTS.items():
            rank, size = draw.randrange(gpus.RANKS), round(draw.uniform(least, most), 2)
            fault = {"cause": cause, "ranks": [rank], "steps": [SINCE, STEPS, 1], "phase": None}
            jobs.append((layout, fault, [*arguments, "--rank", rank, flag, size]))
    return [job for job in jobs if job[0] in layouts and (not job[1] or job[1]["cause"] in causes)]


def record(planned, folders):
    """Yields the truth about each run."""
    if not planned:
        return
    with Jobs(recorded=True, gpu_python=gpus.python(gpus.NEWEST)) as jobs:
        for (layout, fault, arguments), folder in zip(planned, folders, strict=False):
            result = jobs.run(gpus.RANKS, [*arguments, "--steps", STEPS, "--since", SINCE], folder)
            yield {
                "run": folder.name,
                "layout": layout,
                "bed": BED,
                "faults": [fault] if fault else [],
                "speedup": result["speedup"],
                "measured_size": (result["speedup"] - 1) * (STEPS - 1) / (STEPS - SINCE),
            }
