"""Where this interpreter keeps its threads, frames and code, found by looking for known values."""

from __future__ import annotations

import functools
import os
import struct
import sys
from threading import get_ident
from types import CodeType
from typing import Any, NamedTuple

WORD = struct.Struct("Q")
# The low bits of a reference from a frame are flags, from Python 3.14 on.
ADDRESS = ~3
# The fields that we need lie within this many bytes of a thread state's start.
THREAD_BYTES = 320
FRAME_BYTES = 160


class Layout(NamedTuple):
    """Offsets in bytes, unless said otherwise."""

    version: tuple[int, int]
    # Addresses: of the type of code objects, and of None.
    code_type: int
    none: int
    # In a thread's state: its id, and the pointers that lead to its innermost frame.
    thread_id: int
    frame_path: list[int]
    # In a frame.
    caller: int
    code: int
    instruction: int
    # In any object, and in a code object.
    object_size: int
    file: int
    function: int
    first_line: int
    line_table: int
    bytecode: int
    # Where the content begins.
    ascii_text: int
    other_text: int
    bytes_content: int


def open_own_memory() -> int:
    return os.open("/proc/self/mem", os.O_RDONLY)


@functools.lru_cache(maxsize=None)
def own_layout() -> Layout:
    """It holds in a forked child too."""
    memory = open_own_memory()
    try:
        return _measure(memory)
    finally:
        os.close(memory)


def own_thread() -> int:
    import ctypes  # every Python process of the job imports this module, and few need that

    address: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))()
    return address


def oldest_thread(memory: int) -> int:
    """The address of its state. All others can be reached from there."""
    thread = own_thread()
    while older := _words(memory, thread + WORD.size, WORD.size)[0]:
        thread = older
    return thread


def _measure(memory: int) -> Layout:
    frame, outer, thread = sys._getframe(), sys._getframe(1), own_thread()
    own, code = _address(memory, frame), frame.f_code
    # Read from this very frame, as it must be the innermost.
    state = os.pread(memory, THREAD_BYTES, thread)
    words = list(struct.unpack(f"{THREAD_BYTES // WORD.size}Q", state))
    path = [words.index(own) * WORD.size] if own in words else []
    for at in range(0 if path else len(words)):
        try:  # in Python 3.11 and 3.12 the way leads through the C stack
            beyond = struct.unpack("2Q", os.pread(memory, 2 * WORD.size, words[at]))
        except (OSError, OverflowError):
            continue
        if own in beyond:
            path = [at * WORD.size, beyond.index(own) * WORD.size]
            break

    def place(address: int, value: int, size: int = FRAME_BYTES) -> int:
        return [each & ADDRESS for each in _words(memory, address, size)].index(value) * WORD.size

    marked = code.replace(co_firstlineno=0x5A5A5A)
    table = getattr(code, "co_linetable", None) or code.co_lnotab
    of_code = CodeType.__basicsize__
    return Layout(
        version=sys.version_info[:2],
        code_type=id(CodeType),
        none=id(None),
        thread_id=words.index(get_ident()) * WORD.size,
        frame_path=path,
        caller=place(own, _address(memory, outer)),
        code=place(own, id(code)),
        instruction=_instruction(memory, frame),
        object_size=object.__basicsize__,
        file=place(id(code), id(code.co_filename), of_code),
        function=place(id(code), id(code.co_name), of_code),
        first_line=os.pread(memory, of_code, id(marked)).index(struct.pack("i", 0x5A5A5A)),
        line_table=place(id(code), id(table), of_code),
        bytecode=of_code,
        ascii_text=sys.getsizeof("") - 1,
        other_text=sys.getsizeof(chr(0x100) * 2) - 6,
        bytes_content=bytes.__basicsize__ - 1,
    )


def _address(memory: int, frame: Any) -> int:
    """From Python 3.11 on, a frame object only points to the interpreter's own frame."""
    if sys.version_info < (3, 11):
        return id(frame)
    return _words(memory, id(frame) + object.__basicsize__ + WORD.size, WORD.size)[0]


def _instruction(memory: int, frame: Any) -> int:
    content = os.pread(memory, FRAME_BYTES, _address(memory, frame))
    if sys.version_info >= (3, 11):
        return content.index(WORD.pack(id(frame.f_code) + CodeType.__basicsize__ + frame.f_lasti))
    index = frame.f_lasti // 2 if sys.version_info >= (3, 10) else frame.f_lasti
    return content.index(struct.pack("i", index), content.index(WORD.pack(id(frame.f_code))))


def _words(memory: int, address: int, size: int) -> list[int]:
    return list(struct.unpack_from(f"{size // WORD.size}Q", os.pread(memory, size, address)))
