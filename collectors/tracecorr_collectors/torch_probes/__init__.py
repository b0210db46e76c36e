"""Probes for PyTorch, imported only once the job has imported torch itself.

They lean on private names, so each is installed under its own guard and can fail alone.
"""

from __future__ import annotations

import torch

from ..guard import Guard
from ..loop import Loop
from . import bypasses, collectives, pickling, process_group, profiler, training, wrapping
from .gpu.device import Device
from .gpu.graphs import Graphs


def install(loop: Loop) -> None:
    recorder = loop.recorder
    recorder.software.update(
        torch=str(torch.__version__), cuda=torch.version.cuda, hip=torch.version.hip
    )
    # Without this, probes would change what torch.compile compiles, so its failure stops them all.
    wrapping.hide_from_dynamo()
    device = Device(loop)
    phases = training.install(loop, device)
    if torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        guard = Guard(recorder, "CUDA graphs")
        guard.attempt(Graphs, loop, guard, device)
    guard = Guard(recorder, "profiler", account="profiler")
    guard.attempt(profiler.Profiler, loop, guard)
    if torch.distributed.is_available():
        probe = None
        if recorder.settings.collectives:
            guard = Guard(recorder, "collectives", account="collectives")
            probe = guard.attempt(collectives.Collectives, loop, guard, device)
            if probe is not None:
                own = Guard(recorder, "pickling", account="collectives")
                own.attempt(pickling.install, loop, own, guard, phases)
            own = Guard(recorder, "other libraries")
            own.attempt(bypasses.install, recorder, own)
        guard = Guard(recorder, "process group")
        guard.attempt(process_group.ProcessGroups, loop, guard, probe)
