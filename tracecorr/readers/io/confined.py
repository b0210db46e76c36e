"""Runs a parser that believes its input in a process of its own, with a ration of time and memory.

A few bytes can make such a parser abort, spin, or ask for gigabytes.
"""

from __future__ import annotations

import os
import resource
import signal
import warnings
from collections.abc import Callable

import psutil

from tracecorr.errors import memory
from tracecorr.readers.io.pool import undisturbed
from tracecorr_collectors.launch import tie_to_parent

# Far beyond what a sound file takes.
LEAST_CPU_S, CPU_S_PER_MIB = 10, 3
LEAST_BYTES, BYTES_PER_BYTE = 256 << 20, 50
_FAILED, _OVER_RATION, _OUT_OF_MEMORY = 1, 2, 3
_MAX_CAUSE = 500


def failure(work: Callable[[], object], size: int) -> str | None:
    """Calls `work`, which reads `size` bytes and leaves its result in files. Says why it failed."""
    cpu_s, room = LEAST_CPU_S + CPU_S_PER_MIB * (size >> 20), LEAST_BYTES + BYTES_PER_BYTE * size
    ours, theirs = os.pipe()
    child = 0
    with open(ours, "rb", buffering=0) as pipe, open(theirs, "wb", buffering=0):
        try:
            # The child takes no lock that another thread may hold.
            with undisturbed(), warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                if not (child := os.fork()):
                    _be_child(work, cpu_s, room, theirs)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except KeyboardInterrupt:
            if child:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
            raise
        os.set_blocking(ours, False)
        cause = (pipe.read(_MAX_CAUSE) or b"").decode(errors="replace")
    if status in (_OUT_OF_MEMORY, -signal.SIGKILL):
        raise MemoryError
    if status == _OVER_RATION:
        return f"it asks for more than {room >> 20:,} MiB of memory, far beyond its size"
    if status == -signal.SIGXCPU:
        return f"reading it takes more than {cpu_s:,} s, far beyond its size"
    if status < 0:
        return f"its parser crashed ({signal.strsignal(-status)})"
    return cause if status else None


def _be_child(work: Callable[[], object], cpu_s: int, room: int, pipe: int) -> None:
    status, rationed = _FAILED, False
    try:
        tie_to_parent()
        for each in (signal.SIGTERM, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGXCPU):
            signal.signal(each, signal.SIG_DFL)
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        _lower(resource.RLIMIT_CORE, 0)
        _lower(resource.RLIMIT_CPU, cpu_s)
        used = psutil.Process().memory_info()
        taken = {"ulimit -v": used.vms, "ulimit -d": getattr(used, "data", used.vms)}
        # Where the user's own limit is the nearer one, the file is not to blame.
        rationed = all(taken[name] + room <= most for name, most in memory.limits().items())
        _lower(resource.RLIMIT_AS, used.vms + room)
        work()
        status = 0
    except Exception as error:  # noqa: BLE001 - the parent reports it
        if memory.exhausted(error):
            status = _OVER_RATION if rationed else _OUT_OF_MEMORY
        else:
            os.write(pipe, (str(error) or repr(error)).encode(errors="replace")[:_MAX_CAUSE])
    finally:
        os._exit(status)


def _lower(limit: int, value: int) -> None:
    soft, hard = resource.getrlimit(limit)
    if soft == resource.RLIM_INFINITY or value < soft:
        resource.setrlimit(limit, (value, hard))
