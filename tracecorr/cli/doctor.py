from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from tracecorr.cli import answer, options
from tracecorr.errors import InputError
from tracecorr_collectors import sinks
from tracecorr_collectors.settings import Settings

# Run in the job's Python under the collector, so that a probe that does not fit its torch says so.
_SURVEY = """
import importlib.util, json, sys
found = {name: bool(importlib.util.find_spec(name)) for name in ("torch", "mpi4py", "keras")}
found["collector"] = "tracecorr_collectors.startup" in sys.modules
if found["torch"]:
    import torch
    found.update(torch=torch.__version__, cuda=torch.cuda.is_available())
    found["distributed"] = torch.distributed.is_available()
    found["profiler"] = torch.autograd.kineto_available()
print(json.dumps(found))
"""


class Check(NamedTuple):
    name: str
    works: bool
    detail: str


def doctor(
    python: Annotated[
        str | None, options.valued("PATH", "The job's Python. Default: the first on PATH.")
    ] = None,
) -> None:
    """Say what can be collected on this machine, and how to get the rest."""
    from rich.table import Table

    from tracecorr.reports.text import plain

    python = python or shutil.which("python") or shutil.which("python3") or sys.executable
    table = Table.grid(padding=(0, 2))
    for no_wrap in (True, True, False):
        table.add_column(no_wrap=no_wrap, overflow="fold")
    for check in (*_in_the_job(python), _nvml(), _host(), _folder()):
        works = plain("yes", "green") if check.works else plain("no", "yellow")
        table.add_row(works, check.name, plain(check.detail))
    answer.console().print(plain(f"For jobs run by {python}:"), table)


def _in_the_job(python: str) -> Iterator[Check]:
    try:
        with tempfile.TemporaryDirectory() as folder:
            environment = Settings(folder, "doctor").environment()
            done = subprocess.run(
                [python, "-c", _SURVEY], env=environment, capture_output=True, text=True
            )
        found = json.loads(done.stdout.splitlines()[-1])
    except OSError as error:
        raise InputError(f"{python}: {error.strerror}") from error
    except (IndexError, ValueError) as error:
        cause = (done.stderr.strip().splitlines() or ["it is not a Python"])[-1]
        raise InputError(f"{python}: {cause}") from error
    faults = [
        line.removeprefix("tracecorr: ")
        for line in done.stderr.splitlines()
        if line.startswith("tracecorr: ")
    ]
    if faults or not found["collector"]:
        yield Check("Collector", False, " ".join(faults) or "It needs Python 3.8 or later.")

    def check(name: str, key: str, works: str, remedy: str) -> Check:
        return Check(name, bool(found.get(key)), works if found.get(key) else remedy)

    remedy = "Install torch, or name the job's Python with --python."
    yield check("Steps and phases", "torch", f"torch {found['torch']}", remedy)
    remedy = "It needs a torch built with torch.distributed."
    yield check("Collectives", "distributed", "torch.distributed", remedy)
    remedy = "It needs a torch built with Kineto."
    yield check("Profiler windows", "profiler", "--profile-steps A:B", remedy)
    remedy = "It needs a GPU and a CUDA build of torch."
    yield check("GPU timing", "cuda", "CUDA events; not yet proven on hardware", remedy)
    launcher = shutil.which("mpiexec") or shutil.which("srun")
    started = f"with {launcher}" if launcher else "but neither mpiexec nor srun is on PATH"
    remedy = "Only mpi4py programs are seen: pip install mpi4py."
    yield check("MPI", "mpi4py", f"mpi4py, {started}", remedy)
    remedy = "Keras is not installed."
    yield check("Keras", "keras", "Pass tracecorr.keras_callback() to fit.", remedy)


def _nvml() -> Check:
    import pynvml

    try:
        pynvml.nvmlInit()
        count, driver = pynvml.nvmlDeviceGetCount(), pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError as error:
        remedy = "Install NVIDIA's driver; give a container its GPUs with --gpus all."
        return Check("GPU counters", False, f"{error}. {remedy}")
    return Check("GPU counters", count > 0, f"NVML sees {count} GPUs, driver {driver}")


def _host() -> Check:
    if sys.platform != "linux":
        return Check(
            "Host counters", False, "The agent, and so counters and clock probes, needs Linux."
        )
    delay = "" if Path("/proc/self/schedstat").exists() else "; this kernel hides run-queue delay"
    return Check("Host counters", True, f"CPU, memory, network, disk{delay}")


def _folder() -> Check:
    if not os.access(".", os.W_OK):
        return Check("Run folder", False, "This folder is read-only: choose another with -o.")
    loses = "nothing" if sinks.is_local(".") else "the last 0.2 s"
    return Check("Run folder", True, f"{sinks.file_system('.')}; a killed rank loses {loses}")
