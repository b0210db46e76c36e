"""The one place where a collector's faults are caught, and where its cost is measured."""

from __future__ import annotations

import signal
import traceback
from time import monotonic_ns
from typing import Any, Callable, TypeVar

from .masking import mask_line
from .recorder import Recorder, complain

T = TypeVar("T")


class Guard:
    """Runs one probe's hooks. The first fault switches that probe off; the job never sees it."""

    def __init__(
        self, recorder: Recorder, probe: str, account: str = "training", warning: str = "probe_off"
    ) -> None:
        self._warning = warning
        self._recorder = recorder
        self._probe = probe
        self._account = account
        self.on = True
        self.on_fault: Callable[[], None] | None = None

    def __call__(self, hook: Callable[..., T]) -> Callable[..., T | None]:
        """The guarded hook is passed the time of the call first, and gives None once off."""
        costs, account = self._recorder.costs, self._account

        def guarded(*args: Any) -> T | None:
            if not self.on:
                return None
            now = monotonic_ns()
            try:
                return hook(now, *args)
            except Exception as error:
                self._fault(error)
                return None
            finally:
                costs[account] += monotonic_ns() - now

        return guarded

    def attempt(self, action: Callable[..., T], *args: Any) -> T | None:
        """Runs one-off work, such as installing the probe."""
        return self(lambda now: action(*args))()

    def _fault(self, error: Exception) -> None:
        if _raised_by_signal_handler(error):
            raise error
        self.on = False
        cause = f"{type(error).__name__}: {mask_line(str(error), 200)}"
        complain(f"the {self._probe} probe is off ({cause}); the job runs on")
        self._recorder.warn(self._warning, f"{self._probe} ({cause})")
        if self.on_fault is not None:
            self.on_fault()


def _raised_by_signal_handler(error: Exception) -> bool:
    """A handler runs wherever the main thread happens to be, and its exception is the job's."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
