"""Facts about this host and this process, read without touching a GPU."""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import re
import signal
import sys
import time
from typing import Any, Iterator

from . import __version__
from .masking import allowed_environment, mask_command


def read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def write_whole(path: str, content: bytes) -> None:
    """A reader finds all of it or nothing."""
    partial = os.path.join(os.path.dirname(path), f".{os.urandom(4).hex()}.partial")
    try:
        with open(partial, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def _field(path: str, pattern: str) -> str | None:
    found = re.search(pattern, read(path), re.MULTILINE)
    return found.group(1).strip() if found else None


def counts(path: str) -> dict[str, str]:
    """A file of /proc with a `name: value` on each line."""
    return dict(re.findall(r"^(\w+):\s*(\d+)$", read(path), re.MULTILINE))


def name() -> str:
    return platform.node()


def clock_id() -> str:
    """Equal for processes that read the same monotonic clock."""
    boot = read("/proc/sys/kernel/random/boot_id").strip()
    shift = "".join(read("/proc/self/timens_offsets").split()[1:3])
    return f"{name()}/{boot}/{shift}"


def pid_namespace() -> int:
    """Equal for processes of one host that know each other's ids. 0 if it is not known."""
    with contextlib.suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino
    return 0


def stat(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat from the state on; none if the process is gone."""
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def catches(number: int) -> bool:
    """Whether this process has a handler for the signal, be it Python's or a library's."""
    return bool(int(_field("/proc/self/status", r"^SigCgt:(.*)") or "0", 16) >> number - 1 & 1)


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    """A thread that starts in here inherits that, and so never takes a signal meant for the job."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def hold_standard_streams() -> None:
    """If stderr is closed, the next file to open gets its number and all that is meant for it.

    That could be a log or a checkpoint. Child processes still find the streams closed.
    """
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)


def age_ns() -> int:
    """How long ago this process started: start-up begins before any Python runs."""
    fields = stat("self")
    uptime = read("/proc/uptime").split()
    if len(fields) < 20 or not uptime:
        return 0
    return max(0, int((float(uptime[0]) - int(fields[19]) / os.sysconf("SC_CLK_TCK")) * 1e9))


def hardware() -> dict[str, Any]:
    memory_kib = _field("/proc/meminfo", r"^MemTotal:\s*(\d+)")
    gpus = sorted(glob.glob("/proc/driver/nvidia/gpus/*/information"))
    return {
        "machine": platform.machine(),
        "cpu": _field("/proc/cpuinfo", r"^model name\s*:(.*)"),
        "cpu_count": os.cpu_count(),
        "memory_bytes": int(memory_kib) * 1024 if memory_kib else None,
        "gpus": [_field(gpu, r"^Model:(.*)") for gpu in gpus],
    }


def describe(command: list[str]) -> dict[str, Any]:
    return {
        "host": name(),
        "clock": clock_id(),
        "pid": os.getpid(),
        "wall_ns": time.time_ns(),
        "command": mask_command(command),
        "environment": allowed_environment(os.environ),
        "hardware": hardware(),
        "software": {
            "tracecorr": __version__,
            "python": platform.python_version(),
            "system": f"{sys.platform} {platform.release()}",
            "nvidia_driver": _field("/proc/driver/nvidia/version", r"\s(\d+\.\d+[\d.]*)\s"),
        },
    }
