"""Our kernels in torch's dispatcher, which can be taken out and put back.

The dispatcher takes no lock to read its tables, and a thread enters it without the GIL. Putting a
kernel in is harmless, as it is whole before any call is sent to it. Taking one out frees it, so no
other thread may be on its way there.
"""

from __future__ import annotations

import functools
import gc
import itertools
import operator
import sys
from threading import get_ident
from types import CodeType
from typing import Any, Callable, Sequence

import torch

from ..wrapping import Hook

# The same instruction there may call a different operator each time.
DISPATCHING = ("torch._ops", "torch.distributed", "tracecorr_collectors.torch_probes.collectives")
MAX_PLACES = 4096

_instruction = operator.attrgetter("f_lasti")


class Kernel:
    def __init__(self, namespace: str, name: str, function: Hook) -> None:
        libraries: Any = torch.library
        self._library = libraries.Library(namespace, "IMPL")
        self._library.impl(name, function, "BackendSelect", with_keyset=True)
        # These two run no Python code.
        own = self._library.m
        self.put_back = functools.partial(own.impl, name, "BackendSelect", function, True)
        self.take_out: Callable[[], object] = own.reset


class Remover:
    """Use it only after a timed step, and only while no other thread has been seen to communicate.

    An instruction at which a thread stood the last time is then known to be no communication.
    """

    def __init__(self) -> None:
        self._harmless: set[tuple[CodeType, int]] = set()

    def take_out(self, kernels: Sequence[Kernel]) -> bool:
        """All of them or, if that is not safe now, none."""
        if not getattr(sys, "_is_gil_enabled", lambda: True)():
            return False
        frames: dict[int, Any] = {}
        collecting = gc.isenabled()
        try:
            # Python 3.11 can deadlock if a collection begins while it lists the threads.
            gc.disable()
            frames = sys._current_frames()
            others = [frame for thread, frame in frames.items() if thread != get_ident()]
            instructions = list(map(_instruction, others))
            if not self._all_harmless(others, instructions):
                return False
            # From the second look at the threads to the last change, no bytecode may run: a thread
            # could take the GIL there. A collection would run some.
            looks = itertools.islice(iter(sys._current_frames, None), 1)
            same = map(frames.__eq__, looks)
            unmoved = map(instructions.__eq__, map(list, [map(_instruction, others)]))
            changes = [kernel.take_out for kernel in kernels]
            allowed = itertools.compress([changes], map(operator.and_, same, unmoved))
            call = operator.methodcaller("__call__")
            return bool(list(map(call, itertools.chain.from_iterable(allowed))))
        finally:
            frames.clear()  # it holds this frame, which holds it
            if collecting:
                gc.enable()

    def _all_harmless(self, frames: Sequence[Any], instructions: Sequence[int]) -> bool:
        if any(str(each.f_globals.get("__name__")).startswith(DISPATCHING) for each in frames):
            return False
        new = {(each.f_code, at) for each, at in zip(frames, instructions)} - self._harmless
        if len(self._harmless) < MAX_PLACES:
            self._harmless |= new
        return not new
