"""Our kernels in torch's dispatcher, which can be taken out and put back.

The dispatcher takes no lock to read its tables, and a thread enters it without the GIL. So they
change only while every other Python thread is known to be asleep elsewhere.
"""

from __future__ import annotations

import functools
import gc
import itertools
import operator
import sys
from threading import get_ident
from typing import Any, Callable, Sequence

import torch

from .wrapping import Hook

# A thread whose innermost frame is one of these cannot be inside a call of torch's.
ASLEEP = {
    *(("threading", name) for name in ("wait", "join", "_wait_for_tstate_lock")),
    *(("socket", name) for name in ("accept", "readinto")),
    ("selectors", "select"),
    ("queue", "get"),
    ("concurrent.futures.thread", "_worker"),
    ("multiprocessing.connection", "_recv"),
    ("tracecorr_collectors.stacks", "_answer"),
    ("tracecorr_collectors.torch_probes.untimed", "_watch"),
}


class Kernel:
    def __init__(self, namespace: str, name: str, function: Hook) -> None:
        self.code = function.__code__
        libraries: Any = torch.library
        self._library = libraries.Library(namespace, "IMPL")
        self._library.impl(name, function, "BackendSelect", with_keyset=True)
        self._arguments = name, "BackendSelect", function, True

    def change(self, present: bool) -> Callable[[], object]:
        """A call that runs no Python code."""
        own = self._library.m
        return functools.partial(own.impl, *self._arguments) if present else own.reset


def switch(kernels: Sequence[Kernel], present: bool) -> bool:
    """Changes all of them, or, if that is not safe now, none."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return False
    changes = [kernel.change(present) for kernel in kernels]
    frames, collecting = sys._current_frames(), gc.isenabled()
    try:
        if not _all_asleep(frames, {kernel.code for kernel in kernels}):
            return False
        # From the second look at the threads to the last change, no bytecode may run: a thread
        # could take the GIL there. A collection would run some.
        gc.disable()
        still_asleep = filter(frames.__eq__, itertools.islice(iter(sys._current_frames, None), 1))
        allowed = itertools.chain.from_iterable(itertools.compress([changes], still_asleep))
        return bool(list(map(operator.methodcaller("__call__"), allowed)))
    finally:
        frames.clear()  # it holds this frame, which holds it
        if collecting:
            gc.enable()


def _all_asleep(frames: dict[int, Any], kernels: set[Any]) -> bool:
    for thread, frame in frames.items():
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if thread != get_ident() and place not in ASLEEP:
            return False
        while frame is not None:
            if frame.f_code in kernels:
                return False
            frame = frame.f_back
    return True
