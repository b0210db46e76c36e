"""The processes of the wrapped job, and how a hung one is ended."""

from __future__ import annotations

import contextlib
import os
import time

import psutil

from tracecorr_collectors.agent.writes import Writes

GRACE_S = 10.0


def of(job: int) -> list[psutil.Process]:
    """The command and its descendants, and nothing else. psutil sees when an id is reused."""
    try:
        root = psutil.Process(job)
        family = [root, *root.children(recursive=True)] if root.ppid() == os.getpid() else []
    except psutil.Error:
        return []
    # A hung rank reaps no child, and only root may ask for a zombie's files.
    return list(filter(_lives, family))


def end(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
            process.resume()  # a stopped process would never act on it

    # Not psutil's wait, which would take the command's exit status from the main thread.
    deadline = time.monotonic() + GRACE_S
    writes = [Writes(process.pid, process.pid) for process in processes]
    while any(map(_lives, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
        # Some jobs answer SIGTERM with a checkpoint.
        if [each for each in writes if each.advanced(saving=False)]:
            deadline = time.monotonic() + GRACE_S
    for process in filter(_lives, processes):
        with contextlib.suppress(psutil.Error):
            for each in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.Error):
                    each.kill()


def _lives(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
