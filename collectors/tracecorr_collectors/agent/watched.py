"""One rank as the watchdog sees it: whether it advances, and where its threads are."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import time
from typing import Any

from .. import host, records, stacks
from ..storage.stream import LOST, Stream
from .excerpts import Excerpt
from .writes import Writes

BLOCK = 1 << 20
MAX_DUMP = 1 << 22
ANSWER_PATIENCE_S = 2.0
SIGNAL_PATIENCE_S = 0.5

_THREAD = re.compile(r"(?:Current thread|Thread) 0x([0-9a-f]+)")
_FRAME = re.compile(r'  File "(.*)", line (\d+|\?+) in (.*)')
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4}))")


class Watched:
    def __init__(self, pid: int, said: str, log: int, asker: int, answers: int) -> None:
        """`said` holds the numbers of the names gc and checkpoint, and the training thread's id."""
        self.pid, self._stream, self.excerpt = pid, Stream(log), Excerpt(log)
        self.stepped = False
        # The job's own phase of that name may hold several calls of torch.save.
        self._open_checkpoints = 0
        self._gc_name, checkpoint, task = map(int, said.split())
        # The name, flags and kind of a record that begins or ends a checkpoint.
        kinds = bytes([records.BEGIN, records.END])
        self._checkpoint = re.compile(re.escape(struct.pack("<H", checkpoint)) + b"\0[%b]" % kinds)
        self.writes = Writes(pid, task, lambda: os.fstat(answers).st_size)
        self._asker, self._answers = asker, answers
        self._read = self._asked_at = 0
        os.set_blocking(asker, False)

    @property
    def saving(self) -> bool:
        return self._open_checkpoints > 0

    def close(self) -> None:
        """The log stays open, for its excerpt."""
        os.close(self._asker)
        os.close(self._answers)

    def advanced(self) -> bool:
        """Whether the log has gained a record of progress since the last call."""
        found, size = False, records.RECORD_SIZE
        at, end = self._read, self._stream.size()
        if self._stream.read(max(end - size, 0), end) == LOST * size:
            return True  # the log goes on where we cannot see it, which is no silence
        while True:
            block = self._stream.read(at, min(at + BLOCK, end))
            # A mapped log ends in zeros that are yet to be written, and so are read again.
            kinds = block[size - 1 :: size].rstrip(b"\0")
            if kinds:
                self._read = at + len(kinds) * size
                self.stepped |= records.STEP in kinds
                for edge in self._checkpoint.finditer(block):
                    if not edge.end() % size:
                        change = 1 if edge[0][-1] == records.BEGIN else -1
                        self._open_checkpoints = max(self._open_checkpoints + change, 0)
                rows = records.RECORD.iter_unpack(block[: len(kinds) * size])
                found = found or any(map(self._is_progress, rows))
            if len(block) < BLOCK:
                return found
            at += BLOCK

    def _is_progress(self, row: tuple[int, ...]) -> bool:
        name, flags, kind = row[4:]
        if kind in (records.DONE, records.AWAIT):
            return not flags & (records.FAILED | records.RECALLED)
        if kind == records.ISSUE:
            return not flags & records.RECALLED
        return kind in records.PROGRESS and (kind, name) != (records.END, self._gc_name)

    def state(self) -> str:
        return "".join(host.stat(self.pid)[:1])

    def ask(self) -> None:
        self._asked_at = os.fstat(self._answers).st_size
        with contextlib.suppress(OSError):
            os.write(self._asker, b"?")

    def answered(self) -> bool:
        return f"\n{stacks.ANSWERED} " in self._text(self._asked_at)

    def signal(self) -> None:
        """To the dumping thread, so that none of the job's own is interrupted."""
        task = self._ready()[0]
        if task and os.path.exists(f"/proc/{self.pid}/task/{task}"):
            with contextlib.suppress(OSError):
                os.kill(task, stacks.SIGNAL)

    def dump(self) -> dict[str, Any]:
        _, ours, training = self._ready()
        threads: dict[int, list[list[Any]]] = {}
        frames: list[list[Any]] = []
        for line in self._text(self._asked_at).splitlines():
            if thread := _THREAD.match(line):
                frames = threads[int(thread[1], 16)] = []
            elif frame := _FRAME.fullmatch(_ESCAPE.sub(_unescaped, line)):
                frames.append([frame[1], int(frame[2]) if frame[2].isdecimal() else 0, frame[3]])
            elif re.fullmatch(stacks.ANSWERED + r" \d+", line):
                training = int(line.split()[1])
        threads.pop(ours, None)
        return {
            "pid": self.pid,
            "state": self.state(),
            "answered": self.answered(),
            "threads": [threads.pop(training, []), *threads.values()],
        }

    def _ready(self) -> list[int]:
        found = re.search(stacks.READY + r" (\d+) (\d+) (\d+)\n", self._text(0))
        return [int(number) for number in found.groups()] if found else [0, 0, 0]

    def _text(self, start: int) -> str:
        return os.pread(self._answers, MAX_DUMP, start).decode(errors="replace")


def dumps(ranks: list[Watched]) -> list[dict[str, Any]]:
    """Each rank's threads, the training one first, and each one's frames from the innermost."""
    # A stopped rank would answer only when it goes on, in the midst of its work.
    asked = [rank for rank in ranks if rank.state() not in ("T", "t")]
    for rank in asked:
        rank.ask()
    deadline = time.monotonic() + ANSWER_PATIENCE_S
    while not all(rank.answered() for rank in asked) and time.monotonic() < deadline:
        time.sleep(0.01)
    mute = [rank for rank in asked if not rank.answered()]
    for rank in mute:
        rank.signal()
    time.sleep(SIGNAL_PATIENCE_S if mute else 0)
    return [
        rank.dump() if rank in asked else {"pid": rank.pid, "state": "T", "threads": []}
        for rank in ranks
    ]


def _unescaped(found: re.Match[str]) -> str:
    return chr(int(found[1] or found[2], 16))
