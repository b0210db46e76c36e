"""Notes how a rank ends: by an exception, or by an `os._exit` that must not pass for a kill."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from typing import Any, Callable, NoReturn

from .guard import Guard
from .masking import mask_line
from .recorder import Recorder

MAX_TEXT = 600
MAX_FRAMES = 100


class Failures:
    def __init__(self, recorder: Recorder, on_failure: Callable[[], None]) -> None:
        self._recorder, self._on_failure = recorder, on_failure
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
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        while isinstance(error, SystemExit):  # as multiprocessing turns an exception into
            error = error.__context__ if error.code else None
        if error is None or (id(error), type(error)) == self._noted:
            return
        self._noted = id(error), type(error)
        frames = [
            [frame.f_code.co_filename, line, frame.f_code.co_name]
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        self._recorder.note(
            "exception",
            time_ns=now,
            type=type(error).__name__,
            text=mask_line(str(error), MAX_TEXT),
            frames=frames[::-1][:MAX_FRAMES],
        )
        self._on_failure()
