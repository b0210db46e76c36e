"""What the wrapper tells the job's processes.

It travels in PYTHONPATH, as entries that name no real folder. The collector needs that variable
anyway, and some launchers, such as DeepSpeed's, pass few others on to the other hosts.
"""

from __future__ import annotations

import json
import os
import sys
from typing import NamedTuple, Sequence

BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
_ENTRY = os.path.join(BOOT, "settings-")
# An entry's last part must still be a valid file name.
_ENTRY_WIDTH = 200
# Before NCCL's watchdog, which ends the job after 600 s and leaves no Python stacks.
HANG_TIMEOUT_S = 300.0
STARTUP_TIMEOUT_S = 900.0
MAX_OVERHEAD_PERCENT = 1.0
STACK_HZ = 10.0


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
    # In percent of the job's time. At 100, every step is timed.
    max_overhead: float = MAX_OVERHEAD_PERCENT
    stack_hz: float = STACK_HZ
    # In bytes, for the run folder. 0 is no limit.
    max_disk: int = 0

    def environment(self) -> dict[str, str]:
        """This process's environment, plus what starts the collector."""
        # Hex survives the launchers that pass variables through a shell without quoting.
        text = json.dumps(self._asdict(), separators=(",", ":")).encode().hex()
        starts = range(0, len(text), _ENTRY_WIDTH)
        ours = [f"{_ENTRY}{at}-{text[at : at + _ENTRY_WIDTH]}" for at in starts]
        theirs = [entry for entry in _python_path() if not entry.startswith(BOOT)]
        return {**os.environ, "PYTHONPATH": os.pathsep.join([BOOT, *ours, *theirs])}


def inherited() -> Settings | None:
    """A launcher may have repeated or reordered the entries, so each says where it belongs."""
    ours = (entry[len(_ENTRY) :] for entry in _python_path() if entry.startswith(_ENTRY))
    pieces = {int(at): piece for at, _, piece in (entry.partition("-") for entry in ours)}
    text = "".join(pieces[at] for at in sorted(pieces))
    return Settings(**json.loads(bytes.fromhex(text))) if text else None


def _python_path() -> list[str]:
    path = os.environ.get("PYTHONPATH")
    return path.split(os.pathsep) if path else []
