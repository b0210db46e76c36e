"""Notes the exception that ends a rank."""

from __future__ import annotations

import sys
import traceback
from typing import Callable

from .guard import Guard
from .masking import mask_text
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
            text=mask_text(" ".join(str(error)[: 4 * MAX_TEXT].split()))[:MAX_TEXT],
            frames=frames[::-1][:MAX_FRAMES],
        )
        self._on_failure()
