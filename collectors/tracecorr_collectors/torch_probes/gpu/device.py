"""The GPU that a rank trains on, as the loop and the other probes see it."""

from __future__ import annotations

import os
from typing import Any, Callable

import torch

from ...guard import Guard
from ...loop import Loop
from . import runtime
from .allocator import Allocator
from .clock import Clock
from .tapes import Live, Script, Tape
from .values import Values

# A rank that drives several GPUs must not have us go back and forth for ever.
MAX_EARLY_MOVES = 4


class Device:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.guard = Guard(loop.recorder, "CUDA events", account="within a hook")
        self.live: Live | None = None
        # Of the graph that is being captured, if we may add to it.
        self.capture: Script | None = None
        self.captures = 0
        self.before_capture: list[Callable[[], object]] = []
        self._values = Values(loop)
        self._allocator: Allocator | None = None
        self._memory = Guard(loop.recorder, "CUDA allocator", "within a hook", "counters_off")
        self._read_memory = self._memory(lambda now, read, time: read(now, time))
        self._used_in_step = self._moves = 0
        # A forked child must not free CUDA's objects, so it keeps its parent's.
        self._inherited: list[object] = []
        # Given a time, it marks that point of the training loop.
        self.mark = self.guard(self._mark)
        os.register_at_fork(after_in_child=self._forget)
        loop.recorder.before_close.append(self._close)

    def use(self, device: Any) -> None:
        """The job works on this device. A rank may touch another before the one it trains on."""
        if device.type != "cuda":
            return
        steps = self._loop.steps + self._loop.manual_steps
        if self.live is not None and self.live.clock.device == device.index:
            self._used_in_step = steps
            return
        setting_up = not steps and self._moves < MAX_EARLY_MOVES
        if self.live is None or setting_up or steps > self._used_in_step + 1:
            self._used_in_step, self._moves = steps, self._moves + 1
            self.guard.attempt(self._open, device.index)

    def tape(self) -> Tape | None:
        """None where nothing may be marked, as in a capture that we did not see begin."""
        if self.live is None or not self.guard.on:
            return None
        if runtime.is_capturing():
            return self.capture
        return None if self.captures else self.live

    def script(self) -> Script | None:
        return self.capture if self.capture is not None and runtime.is_capturing() else None

    def lead(self) -> None:
        """The loop computes on the current stream."""
        if self.live is not None and self.tape() is self.live:
            self.live.training = self.live.current()

    def step_ended(self, time: int) -> None:
        if self.live is not None and self.tape() is self.live:
            self.guard.attempt(self.live.step_ended, time)
            if self._allocator is not None:
                self._read_memory(self._allocator.step_ended, time)

    def forward_ended(self, time: int) -> None:
        if self._allocator is not None and self.live is not None and self.tape() is self.live:
            self._read_memory(self._allocator.forward_ended, time)

    def step_begins(self, step: int) -> None:
        if self.live is not None:
            self.live.step_begins(step)

    def felt(self) -> float:
        """The share of the host's time that the GPU has waited for, since the last call."""
        return 1.0 if self.live is None else self.live.clock.dry_share()

    def may_rest(self) -> bool:
        """In an untimed step only NCCL's own timing events tell which GPU is stuck, and with one
        hardware queue those would end the job's overlap."""
        return self.live is None or not self.live.clock.one_queue

    def await_driver(self) -> None:
        """Call it on a thread of ours, before that has torch query any event."""
        if self.live is not None:
            self.live.clock.await_driver()

    def has_not_reached(self, time: int) -> None:
        if self.live is not None:
            self.live.clock.note_behind(time)

    def copy(self, time: int, name: int, tensor: Any, flags: int) -> bool:
        """Records a one-element tensor as a metric, once it has arrived."""
        return bool(self.guard.attempt(self._copy, time, name, tensor, flags))

    def _mark(self, now: int, time: int) -> None:
        tape = self.tape()
        if tape is not None:
            tape.mark(time)

    def _copy(self, time: int, name: int, tensor: Any, flags: int) -> bool:
        plain = type(tensor) is torch.Tensor and tensor.is_cuda and not tensor.is_complex()
        tape = self.tape()
        if not plain or tensor.numel() != 1 or tape is None:
            return False
        if isinstance(tape, Script):
            # While we hold it, the graph cannot use its memory again.
            tape.later(self.copy, time, name, tensor.detach(), flags)
            return True
        return self._values.copy(time, name, tensor, flags)

    def _open(self, index: int) -> None:
        if self.captures or runtime.is_capturing():
            return
        self._close()
        clock = Clock(self._loop.recorder, self.guard, index, self._values.read)
        self.live = Live(self._loop, clock, torch.cuda.default_stream(index))
        self._loop.device = self
        self._allocator = self._memory.attempt(Allocator.of, self._loop, index)
        uuid = getattr(torch.cuda.get_device_properties(index), "uuid", None)
        if uuid is not None:
            self._loop.lifeline.use_gpu(f"GPU-{uuid}")

    def _close(self) -> None:
        live, self.live, self._loop.device = self.live, None, None
        if live is not None:
            live.clock.close()

    def _forget(self) -> None:
        self._inherited += [self.live, self._values]
        self.live = self._loop.device = None
        self._values = Values(self._loop)
