"""Hands the logs that have closed a segment to the packer, which starts with the first of them.

That is a process, since a thread of low priority would hold the GIL while it waits for a core.
"""

from __future__ import annotations

import contextlib
import json
import queue
import subprocess
import sys
import threading

from ..storage import layout

_COMMAND = [sys.executable, "-m", "tracecorr_collectors.storage.packer"]


class Packing:
    def __init__(self, max_disk: int) -> None:
        self._command = [*_COMMAND, str(max_disk)]
        self._logs: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._packer: subprocess.Popen[bytes] | None = None
        # Starting a process or filling its pipe can block. The packer ends with this thread.
        threading.Thread(target=self._hand_over, name="packing", daemon=True).start()

    def add(self, log: int) -> None:
        with contextlib.suppress(OSError):
            self._logs.put(layout.path_of(log))

    def close(self) -> None:
        """Nothing may change in a run that has ended, as it may be copied at once."""
        if self._packer is not None:
            self._packer.kill()

    def _hand_over(self) -> None:
        while True:
            line = json.dumps(self._logs.get()).encode() + b"\n"
            with contextlib.suppress(OSError):
                if self._packer is None or self._packer.poll() is not None:
                    self._packer = subprocess.Popen(self._command, bufsize=0, stdin=subprocess.PIPE)
                assert self._packer.stdin is not None
                self._packer.stdin.write(line)
