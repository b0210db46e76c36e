"""What the wrapper tells the job's processes, through one environment variable."""

from __future__ import annotations

import json
import os
import sys
from typing import NamedTuple, Sequence

VARIABLE = "TRACECORR_SETTINGS"
BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
# Before NCCL's watchdog, which ends the job after 600 s and leaves no Python stacks.
HANG_TIMEOUT_S = 300.0
STARTUP_TIMEOUT_S = 900.0


class Settings(NamedTuple):
    folder: str
    launch: str
    collectives: bool = True
    # Half-open ranges of steps, in order and apart.
    profile_steps: Sequence[tuple[int, int]] = ()
    gpu_hz: float = 10.0
    # Seconds without progress, after the first step and before it. 0 is no watchdog.
    hang_timeout: float = HANG_TIMEOUT_S
    startup_timeout: float = STARTUP_TIMEOUT_S
    # Runs the agent where it exists, since the job's own Python may lack psutil and NVML.
    python: str = sys.executable
    # The folder of `tracecorr.training`, for a job that has no tracecorr of its own.
    training: str = ""

    def environment(self) -> dict[str, str]:
        """This process's environment, plus what starts the collector."""
        inherited = os.environ.get("PYTHONPATH")
        return {
            **os.environ,
            # Hex survives the launchers that pass variables through a shell without quoting.
            VARIABLE: json.dumps(self._asdict()).encode().hex(),
            "PYTHONPATH": BOOT + os.pathsep + inherited if inherited else BOOT,
        }


def inherited() -> Settings | None:
    encoded = os.environ.get(VARIABLE)
    return Settings(**json.loads(bytes.fromhex(encoded))) if encoded else None
