"""Runs a parser that believes its input in a process of its own, with a ration of time and memory.

A few bytes can make such a parser abort, spin, or ask for gigabytes.
"""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Callable

import psutil

from tracecorr.errors import memory
from tracecorr.readers.io import pool

# Far beyond what a sound file takes.
LEAST_CPU_S, CPU_S_PER_MIB = 10, 3
LEAST_BYTES, BYTES_PER_BYTE = 256 << 20, 50
_MAX_CAUSE = 500


def failure(work: Callable[[], object], size: int) -> str | None:
    """Calls `work`, which reads `size` bytes and leaves its result in files. Says why it failed."""
    cpu_s, room = LEAST_CPU_S + CPU_S_PER_MIB * (size >> 20), LEAST_BYTES + BYTES_PER_BYTE * size
    ((_, outcome),) = pool.each(lambda _: _attempt(work, cpu_s, room), [0], 1)
    if isinstance(outcome, Exception):
        raise outcome
    if not isinstance(outcome, pool.Died):
        return outcome
    if outcome.status == -signal.SIGKILL:
        raise MemoryError
    if outcome.status == -signal.SIGXCPU:
        return f"reading it takes more than {cpu_s:,} s, far beyond its size"
    return f"its parser crashed ({outcome.how})"


def _attempt(work: Callable[[], object], cpu_s: int, room: int) -> str | None:
    for each in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGXCPU):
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
    try:
        work()
    except Exception as error:
        if not memory.exhausted(error):
            return (str(error) or repr(error))[:_MAX_CAUSE]
        if not rationed:
            raise MemoryError from error
        return f"it asks for more than {room >> 20:,} MiB of memory, far beyond its size"
    return None


def _lower(limit: int, value: int) -> None:
    soft, hard = resource.getrlimit(limit)
    if soft == resource.RLIM_INFINITY or value < soft:
        resource.setrlimit(limit, (value, hard))
