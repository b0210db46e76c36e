"""The threads and stacks of a process that goes on running while they are read.

So any pointer may be stale. Each is checked, and a stack that does not hold together is read again.
"""

from __future__ import annotations

import os
import struct
from time import monotonic
from typing import Tuple

from .layout import ADDRESS, WORD, Layout
from .lines import line_of

# A file, a line and a function.
Frame = Tuple[str, int, str]

TRIES = 3
MAX_DEPTH, MAX_THREADS, MAX_TEXT, MAX_TABLE, MAX_CODES = 2048, 1024, 1024, 1 << 20, 8192
# A code object may be freed and its address used again, so it is looked at anew this often.
TRUSTED_S = 1.0
# From Python 3.11 on, a frame's callers lie just below it, so one read brings many.
BELOW = 4096
# The files that Python's own helper frames claim.
_INTERNAL = ("<shim>", "__init__")
_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_COMPACT, _ASCII = 1 << 5, 1 << 6
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class Gone(Exception):
    """The process has ended, or runs another program."""


class _Code:
    def __init__(self, identity: tuple[int, ...], file: str, function: str, table: bytes) -> None:
        self.identity, self.file, self.function, self.table = identity, file, function, table
        self.hidden = file in _INTERNAL or file.startswith(_OURS)
        self.trusted_until = 0.0
        # By the frame's own figure for its instruction.
        self.frames: dict[int, Frame] = {}


class Process:
    def __init__(self, memory: int, layout: Layout, oldest_thread: int) -> None:
        """`memory` is a descriptor of the process's /proc/self/mem."""
        self._memory, self._layout, self.oldest_thread = memory, layout, oldest_thread
        self._modern = tuple(layout.version) >= (3, 11)
        fields = [(layout.caller, "Q"), (layout.code, "Q")]
        fields.append((layout.instruction, "Q" if self._modern else "i"))
        self._order = [sorted(fields).index(each) for each in fields]
        self._frame = _struct(sorted(fields))
        self._codes: dict[int, _Code] = {}

    def close(self) -> None:
        os.close(self._memory)

    def threads(self) -> dict[int, int]:
        """The address of each one's state, by its id in Python, oldest first."""
        found: dict[int, int] = {}
        address, at = self.oldest_thread, self._layout.thread_id
        try:
            while address and len(found) < MAX_THREADS:
                state = self._read(address, at + WORD.size)
                (ident,), (newer,) = WORD.unpack_from(state, at), WORD.unpack_from(state)
                if found.setdefault(ident, address) != address:
                    break
                address = newer
        except ValueError:
            pass  # a thread has just ended
        return found

    def stack(self, thread: int) -> list[Frame] | None:
        """Outermost first, and without the collector's own frames. None if it could not be read."""
        for _ in range(TRIES):
            try:
                return self._walk(thread)
            except ValueError:
                continue
        return None

    def _walk(self, address: int) -> list[Frame]:
        for offset in self._layout.frame_path:
            (address,) = WORD.unpack(self._read(address + offset, WORD.size))
        found: list[Frame] = []
        block, start, now = b"", 0, monotonic()
        size, unpack, codes = self._frame.size, self._frame.unpack_from, self._codes
        caller, of_code, of_instruction = self._order
        for _ in range(MAX_DEPTH):
            if not address:
                return found[::-1]
            if not start <= address <= start + len(block) - size:
                start = address - address % BELOW if self._modern else address
                block = self._read(start, address + size - start)
            fields = unpack(block, address - start)
            address, at, instruction = fields[caller], fields[of_code], fields[of_instruction]
            code = codes.get(at)
            if code is None or code.trusted_until < now:
                if at & ADDRESS == self._layout.none:
                    continue
                code = self._code(at, now)
            if not code.hidden:
                found.append(code.frames.get(instruction) or self._place(code, at, instruction))
        raise ValueError("the frames go round")

    def _code(self, reference: int, now: float) -> _Code:
        layout = self._layout
        content = self._read(reference & ADDRESS, layout.bytecode)
        head = layout.object_size
        offsets = head - WORD.size, head, layout.file, layout.function, layout.line_table
        kind, length, file, function, table = (WORD.unpack_from(content, at)[0] for at in offsets)
        if kind != layout.code_type:
            raise ValueError("no code")
        (first_line,) = struct.unpack_from("i", content, layout.first_line)
        identity, code = (first_line, length, file, function, table), self._codes.get(reference)
        if code is None or code.identity != identity:
            if len(self._codes) >= MAX_CODES:
                self._codes.clear()
            code = _Code(identity, self._text(file), self._text(function), self._bytes(table))
            self._codes[reference] = code
        code.trusted_until = now + TRUSTED_S
        return code

    def _place(self, code: _Code, reference: int, instruction: int) -> Frame:
        version, (first_line, length, *_) = self._layout.version, code.identity
        offset = instruction * 2 if tuple(version) == (3, 10) else instruction
        if self._modern:
            offset -= (reference & ADDRESS) + self._layout.bytecode
            if not -2 <= offset <= 2 * length:
                raise ValueError("the frame was being replaced")
        line = line_of(version, code.table, first_line, offset) if offset >= 0 else first_line
        code.frames[instruction] = frame = code.file, max(line, 0), code.function
        return frame

    def _text(self, address: int) -> str:
        layout = self._layout
        length, _, state = struct.unpack("qqI", self._read(address + layout.object_size, 20))
        width = state >> 2 & 7
        if not state & _COMPACT or width not in _ENCODINGS:
            return "?"  # as for a subclass of str
        start = address + (layout.ascii_text if state & _ASCII else layout.other_text)
        content = self._read(start, min(length, MAX_TEXT) * width)
        return content.decode(_ENCODINGS[width], "surrogatepass")

    def _bytes(self, address: int) -> bytes:
        (length,) = WORD.unpack(self._read(address + self._layout.object_size, WORD.size))
        return self._read(address + self._layout.bytes_content, min(length, MAX_TABLE))

    def _read(self, address: int, size: int) -> bytes:
        try:
            content = os.pread(self._memory, size, address)
        except (OSError, OverflowError) as error:
            raise ValueError("no such address") from error
        if size and not content:
            raise Gone
        if len(content) < size:
            raise ValueError("no such address")
        return content


def _struct(fields: list[tuple[int, str]]) -> struct.Struct:
    text = "="
    for offset, code in fields:
        text += f"{offset - struct.calcsize(text)}x{code}"
    return struct.Struct(text)
