"""Runs each kind of reading on a thread of its own, so that a slow one delays no other."""

from __future__ import annotations

import random
import threading
import time
from typing import Callable

from .. import records
from ..guard import Guard
from ..recorder import Recorder


def every(
    recorder: Recorder,
    name: str,
    period_s: Callable[[], float],
    read: Callable[[], None],
    warning: str = "counters_off",
) -> None:
    guard = Guard(recorder, name, warning=warning)

    def repeat() -> None:
        due = time.monotonic()
        while guard.on:
            guard.attempt(read)
            # Jittered, so that it cannot beat against the job's steps. It never catches up.
            mean_s = period_s()
            due = max(due + mean_s * random.uniform(0.7, 1.3), time.monotonic() + mean_s / 4)
            time.sleep(max(due - time.monotonic(), 0))

    threading.Thread(target=repeat, name=name, daemon=True).start()


def record(recorder: Recorder, scope: int, source: int, values: dict[str, float]) -> None:
    now, pack = time.monotonic_ns(), records.METRIC_RECORD.pack
    samples = [
        pack(now, value, 0, source, recorder.name(name), scope, records.SAMPLE)
        for name, value in values.items()
    ]
    recorder.write(b"".join(samples))
