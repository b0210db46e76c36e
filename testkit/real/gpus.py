"""What GPU jobs run on: the stand-in with the newest torch or the oldest, or real GPUs."""

import sys
from pathlib import Path

from testkit.commands import execute
from testkit.paths import PROGRAMS, ROOT

JOB = PROGRAMS / "gpu" / "layout_job.py"
RANKS = 4
NEWEST, OLDEST, HARDWARE = "cuda", "cuda-oldest", "hardware"


def unavailable(bed):
    if bed == HARDWARE:
        enough = len(list(Path("/dev").glob("nvidia[0-9]*"))) >= RANKS
        return None if enough else f"needs {RANKS} NVIDIA GPUs"
    built = (ROOT / f".venv-{bed}" / "installed").exists()
    return None if built else "needs the CUDA build of torch that `make test-cuda` installs"


def python(bed):
    """The command that starts the job's Python."""
    if bed == HARDWARE:
        return [sys.executable]
    venv = ROOT / f".venv-{bed}"
    return [ROOT / "tests" / "standin_gpu" / "run", venv, venv / "bin" / "python"]


def build_nvml(folder, *defines):
    """Builds the stand-in for NVIDIA's management library. Gives the variable that finds it."""
    source, library = PROGRAMS / "nvml_stand_in.c", Path(folder, "libnvidia-ml.so.1")
    flags = [f"-D{name}" for name in defines]
    execute("gcc", "-shared", "-fPIC", *flags, "-o", library, source, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
