"""Notes how a rank ends: by an exception, or by an `os._exit` that must not pass for a kill."""

from __future__ import annotations

import functools
import os
import re
import sys
import traceback
from typing import Any, Callable, NoReturn

from .guard import Guard
from .masking import mask_line
from .past import Past
from .recorder import Recorder

MAX_TEXT = 600
MAX_FRAMES = 100
# It has the numbers from the moment of the failure, and names each process on the GPU.
OUT_OF_MEMORY = r"(CUDA|HIP)( error:)? out of memory|Allocation on device"
MAX_MEMORY_TEXT, MAX_CAUSES = 4000, 8


class Failures:
    def __init__(
        self, recorder: Recorder, on_failure: Callable[[], None], past: Callable[[], Past]
    ) -> None:
        self._recorder, self._on_failure, self._past = recorder, on_failure, past
        self._noted: object = None
        self.check = Guard(recorder, "exception")(self._check)
        # First, as the other callbacks may wait.
        recorder.before_close.insert(0, self.check)
        self._watching_exit = False

    def watch_exit(self) -> None:
        if self._watching_exit:
            return
        self._watching_exit = True
        original, leave = os._exit, Guard(self._recorder, "exit")(self._leave)

        @functools.wraps(original)
        def _exit(status: int) -> NoReturn:
            try:
                leave(status)
            finally:
                original(status)

        _exit.__module__ = "os"  # where pickle looks for it
        os._exit = _exit

    def _leave(self, now: int, status: Any) -> None:
        if status == 0:
            self._recorder.leave()

    def _check(self, now: int) -> None:
        """Call it as the rank winds up. Leaving the group can fail its peers before it exits."""
        error = fatal_error()
        if error is None or (id(error), type(error)) == self._noted:
            return
        self._noted = id(error), type(error)
        memory = {}
        if (origin := _out_of_memory(error)) is not None:
            memory = {"message": mask_line(str(origin), MAX_MEMORY_TEXT), **self._past().noted()}
        frames = [
            [frame.f_code.co_filename, line, frame.f_code.co_name]
            for frame, line in traceback.walk_tb(
                (origin or error).__traceback__ or error.__traceback__
            )
        ]
        self._recorder.note(
            "exception",
            time_ns=now,
            type=type(error).__name__,
            text=mask_line(str(error), MAX_TEXT),
            frames=frames[::-1][:MAX_FRAMES],
            **({"memory": memory} if memory else {}),
        )
        self._on_failure()


def fatal_error() -> BaseException | None:
    """The exception that this thread is on its way out of, as the rank winds up."""
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    while isinstance(error, SystemExit):  # as multiprocessing turns an exception into
        error = error.__context__ if error.code else None
    return error


def _out_of_memory(error: BaseException) -> BaseException | None:
    """The innermost that it was raised from. One that was merely being handled ended nothing."""
    chain = [error]
    while len(chain) < MAX_CAUSES and (cause := chain[-1].__cause__) is not None:
        chain.append(cause)
    return next((each for each in chain[::-1] if re.search(OUT_OF_MEMORY, str(each))), None)
