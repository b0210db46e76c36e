"""Sets the collector up in a process of the job."""

from __future__ import annotations

from types import ModuleType

from . import host, settings
from .guard import Guard
from .imports import when_imported
from .lending import lend
from .loop import Annotations, Loop
from .recorder import Recorder

# None outside `tracecorr run`.
annotations_api: Annotations | None = None


def start() -> None:
    global annotations_api
    inherited = settings.inherited()
    if inherited is None:
        return
    host.hold_standard_streams()
    lend(inherited.training)
    loop = Loop(Recorder(inherited))
    annotations_api = Annotations(loop)
    guard = Guard(loop.recorder, "MPI", account="collectives")
    when_imported("mpi4py.MPI", lambda mpi: guard.attempt(_probe_mpi, loop, guard, mpi))
    when_imported("torch", lambda torch: Guard(loop.recorder, "torch").attempt(_probe, loop, torch))


def _probe(loop: Loop, torch: ModuleType) -> None:
    from .torch_probes import install

    install(loop)


def _probe_mpi(loop: Loop, guard: Guard, mpi: ModuleType) -> None:
    from .mpi_probe import MpiProbe

    MpiProbe(loop, guard, mpi)
