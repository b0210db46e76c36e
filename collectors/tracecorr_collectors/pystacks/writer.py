"""Writes stacks into a log as a tree of frames, so that a sample takes one record."""

from __future__ import annotations

import itertools
from typing import Sequence

from .. import records
from ..recorder import Recorder
from .process import Frame

# Of a deep recursion, this many frames are kept at either end.
ENDS = 128


class Writer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._numbers = itertools.count(1)
        self._texts: dict[str, int] = {}
        self._stacks: dict[tuple[int, Frame], int] = {}
        self._until = 0

    def sample(
        self, now: int, pid: int, worker: int, weight_ns: int, stack: Sequence[Frame]
    ) -> None:
        # Everything is said again now and then, so that a part of the log can be read alone.
        if now >= self._until:
            self._texts, self._stacks, self._until = {}, {}, now + records.STACK_EPOCH_NS
        if len(stack) > 2 * ENDS:
            stack = [*stack[:ENDS], *stack[-ENDS:]]
        number, known = 0, self._stacks
        rows: list[bytes] = []
        for frame in stack:
            number = known.get((number, frame)) or self._frame(now, number, frame, rows)
        pid %= 1 << 32
        rows.append(records.RECORD.pack(now, number, weight_ns, pid, worker, 0, records.STACK))
        self._recorder.write(b"".join(rows))

    def _frame(self, now: int, caller: int, frame: Frame, rows: list[bytes]) -> int:
        file, function = self._text(now, frame[0], rows), self._text(now, frame[2], rows)
        number = self._stacks[caller, frame] = next(self._numbers)
        fields = number, caller, file, function, frame[1]
        rows.append(records.BATCH_RECORD.pack(now, *fields, 0, 0, records.FRAME))
        return number

    def _text(self, now: int, text: str, rows: list[bytes]) -> int:
        if text not in self._texts:
            number = self._texts[text] = next(self._numbers)
            content, width = text.encode(errors="replace") or b"?", records.WORDS_WIDTH
            for at in range(0, len(content), width):
                piece = content[at : at + width]
                rows.append(records.WORDS_RECORD.pack(now, number, piece, 0, 0, records.WORDS))
        return self._texts[text]
