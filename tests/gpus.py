"""What GPU jobs run on: the stand-in with the newest torch or the oldest, or real GPUs."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
JOB = ROOT / "tests" / "gpu" / "layout_job.py"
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
