"""Probes for PyTorch, imported only once the job has imported torch itself.

They lean on private names, so each is installed under its own guard and can fail alone.
"""

from __future__ import annotations

import torch

from ..guard import Guard
from ..loop import Loop
from . import collectives, device, process_group, profiler, training, wrapping


def install(loop: Loop) -> None:
    recorder = loop.recorder
    recorder.software.update(
        torch=str(torch.__version__), cuda=torch.version.cuda, hip=torch.version.hip
    )
    # Without this, probes would change what torch.compile compiles, so its failure stops them all.
    wrapping.hide_from_dynamo()
    clock = device.DeviceClock(loop, Guard(recorder, "CUDA events", account="within a hook"))
    training.install(loop, clock)
    if recorder.settings.profile_steps:
        guard = Guard(recorder, "profiler", account="profiler")
        guard.attempt(profiler.Profiler, loop, guard)
    if torch.distributed.is_available():
        probe = None
        if recorder.settings.collectives:
            guard = Guard(recorder, "collectives", account="collectives")
            probe = guard.attempt(collectives.Collectives, loop, guard, clock)
        guard = Guard(recorder, "process group")
        guard.attempt(process_group.ProcessGroups, loop, guard, probe)
