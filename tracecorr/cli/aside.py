"""Analysis for the wrapper, in a process that may fail or be stopped without harm to the job."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tracecorr.cli import errors
from tracecorr_collectors import host, launch
from tracecorr_collectors.recorder import complain

NICENESS = 10
POLL_S, LASTING_POLL_S = 0.02, 0.25
# Slurm and Kubernetes fail the whole job when the kernel kills any process of it for memory. So we
# stop first, while this share of what was free at the start still is.
SPARE_MEMORY = 0.25
# Our own path replaces the working folder, whose modules could shadow ours.
_START = "import sys; sys.path[:] = {!r}; import {} as aside; aside.serve(*sys.argv[1:])"


class StoppedError(Exception):
    """The process gave no answer. The text says why, as a clause."""


class Talk(NamedTuple):
    """For a process that lasts: a line for its standard input, which ends once `over` is set."""

    line: str
    over: threading.Event


def run(
    module: str,
    arguments: Sequence[str],
    why_stop: Callable[[], str | None],
    niceness: int = NICENESS,
    talk: Talk | None = None,
) -> int:
    """What the module's `main` returns, which must be 0 or in 3-127."""
    from tracecorr.errors import headroom

    spare = SPARE_MEMORY * headroom.left()
    command = [sys.executable, "-c", _START.format(sys.path, __name__), module, *arguments]
    try:
        process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE if talk else subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise StoppedError(f"it could not start ({error.strerror})") from error
    _put_last(process.pid, niceness)
    if talk and process.stdin:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(f"{talk.line}\n".encode())
    while process.poll() is None:
        if cause := why_stop() or (headroom.left() < spare and "memory ran short"):
            os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):  # a file server may hold it
                process.wait(1)
            raise StoppedError(cause)
        if talk and process.stdin and talk.over.wait(LASTING_POLL_S):
            process.stdin.close()
        time.sleep(POLL_S)
    if process.returncode in (1, errors.FAILED) or not 0 <= process.returncode < 128:
        raise StoppedError("it failed" if process.returncode > 0 else "it was killed")
    return process.returncode


def in_thread(work: Callable[[], None], otherwise: str = "") -> threading.Thread:
    """Signals must wake the main thread, so this one takes none. It may fail to start."""
    thread = threading.Thread(target=work, daemon=True)
    try:
        with host.signals_blocked():
            thread.start()
    except RuntimeError as error:  # under a limit on memory or on processes
        if otherwise:
            complain(f"{otherwise} ({error}); the job runs on")
    return thread


def _put_last(pid: int, niceness: int) -> None:
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
    # Linux may share the CPU out by session first.
    for name, value in (("oom_score_adj", 1000), ("autogroup", niceness)):
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/{name}").write_text(str(value))


def serve(module: str, *arguments: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    launch.tie_to_parent()
    with errors.handled():
        errors.require_room()
        sys.exit(importlib.import_module(module).main(*arguments))
