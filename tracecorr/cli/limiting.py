"""The wrapper's part in `--max-disk`: of those that share a folder, one has it trimmed."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from pathlib import Path

from tracecorr.cli import aside
from tracecorr.errors import InputError
from tracecorr.text import units, wording
from tracecorr_collectors import host
from tracecorr_collectors.recorder import complain
from tracecorr_collectors.records import LOG_SUFFIX

# A log's first and last segment, one that is being packed, and a pack or two. Then the steps that
# have no summary yet, and the summary.
LOG_BYTES, OTHER_BYTES = 20 * 10**6, 60 * 10**6
PERIOD_S, BEAT_S, GONE_AFTER_S, RETRY_S = 0.5, 5.0, 30.0, 60.0


def least(logs: int) -> int:
    return OTHER_BYTES + LOG_BYTES * logs


def parsed(text: str, command: list[str]) -> int:
    """Bytes. The job's size is not known yet, but torchrun is told how many ranks it starts."""
    found = re.search(r"--nproc[-_]per[-_]node[= ]([0-9]{1,4})\b", " ".join(command))
    limit, ranks = units.size(text), int(found[1]) if found else 1
    if limit < (needed := least(ranks + 1)):
        raise InputError(
            f"{text!r} is too small to be kept; with {wording.count(ranks, 'rank')}, give at "
            f"least {needed // 10**6}MB"
        )
    return limit


class Limiting:
    def __init__(self, folder: Path, launch: str, limit: int) -> None:
        self._folder, self._launch, self._limit = folder, launch, limit
        self._lease, self._ended = _Lease(folder / ".trimmer", launch), threading.Event()
        self._thread = threading.Thread()

    def start(self) -> None:
        self._thread = aside.in_thread(self._keep_going, "--max-disk cannot be kept")

    def end(self) -> None:
        """Nothing may change in a run that has ended, as it may be copied at once."""
        self._ended.set()

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join(4 * PERIOD_S)

    def _keep_going(self) -> None:
        while not any(self._folder.glob(f"rank*{self._launch}*{LOG_SUFFIX}")):
            if self._ended.wait(2 * PERIOD_S):
                return
        told, wait_s = False, 0.0
        while not self._ended.wait(wait_s):
            wait_s = BEAT_S
            try:
                if self._lease.is_ours():
                    arguments = [str(self._folder), str(self._limit)]
                    talk = aside.Talk("", self._ended)
                    aside.run("tracecorr.cli.trimming", arguments, self._why_stop, talk=talk)
            except aside.StoppedError as cause:
                if not self._why_stop():
                    if not told:
                        complain(f"--max-disk is not kept for now, as {cause}; the job runs on")
                    told, wait_s = True, RETRY_S
        self._lease.give_up()

    def _why_stop(self) -> str | None:
        if self._ended.is_set():
            return "the job has ended"
        return None if self._lease.is_ours() else "another host has taken over"


class _Lease:
    """Its holder keeps rewriting a file. Two at once only waste work, so it needs no lock."""

    def __init__(self, file: Path, launch: str) -> None:
        self._file, self._launch = file, launch
        self._seen, self._seen_at, self._due, self._holds = "", 0.0, 0.0, False

    def is_ours(self) -> bool:
        if (now := time.monotonic()) < self._due:
            return self._holds
        self._due, said = now + 0.9 * BEAT_S, host.read(str(self._file))
        if said != self._seen:
            self._seen, self._seen_at = said, now
        self._holds = self._names_us(said) or not said or now > self._seen_at + GONE_AFTER_S
        if self._holds:
            with contextlib.suppress(OSError):
                host.write_whole(str(self._file), f"{self._launch} {now}".encode())
        return self._holds

    def give_up(self) -> None:
        if self._names_us(host.read(str(self._file))):
            with contextlib.suppress(OSError):
                self._file.unlink()

    def _names_us(self, said: str) -> bool:
        return said.partition(" ")[0] == self._launch
