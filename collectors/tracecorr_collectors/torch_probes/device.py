"""When the GPU reached each point that the host passed. Not yet run on a GPU.

The host runs ahead of the device, so each point gets a CUDA event, which is read once it is
complete. Nothing here waits for queued work, and nothing is queued or queried during graph capture.
"""

from __future__ import annotations

import collections
import os
from time import monotonic_ns
from typing import Any, NamedTuple

import torch

from .. import records
from ..guard import Guard
from ..loop import Loop

ANCHOR_PERIOD_NS = 250_000_000
# An idle stream reaches an event within about 10 us. A longer wait would make a poor anchor.
ANCHOR_LIMIT_NS = 100_000
FIRST_ANCHOR_TRIES = 20
COLLECT_FROM = 512
MAX_PENDING = 8192
VALUE_SLOTS = 1024


class Anchor(NamedTuple):
    event: Any
    time: int


class Mark(NamedTuple):
    event: Any
    anchor: Anchor
    time: int
    flags: int
    # The name, slot and flags of a metric that is being copied ahead of the event.
    metric: tuple[int, int, int] | None


class DeviceClock:
    def __init__(self, loop: Loop, guard: Guard, cuda: Any = torch.cuda) -> None:
        self._loop, self._recorder, self._guard, self._cuda = loop, loop.recorder, guard, cuda
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        loop.recorder.before_close.append(lambda: guard.attempt(self._collect))

    def _forget(self) -> None:
        self._device: Any = None
        self._loop.device = None
        self._pending: collections.deque[Mark] = collections.deque()
        self._pool: list[Any] = []
        self._anchor: Anchor | None = None
        self._next_anchor = self._copied = self._read = 0
        self._values: Any = None
        self._training_stream: Any = None

    def use(self, device: Any) -> None:
        """The rank trains on this device."""
        if self._device is None and device.type == "cuda":
            self._guard.attempt(self._open, device)

    def mark(self, time: int) -> None:
        """A point of the training loop."""
        self._guard.attempt(self._mark, time, True)

    def mark_stream(self, time: int) -> bool:
        """A point on whatever stream is current. True if that is the training loop's."""
        return bool(self._guard.attempt(self._mark, time, False))

    def copy(self, time: int, name: int, tensor: Any, flags: int) -> bool:
        """Records a one-element tensor as a metric, once it has arrived."""
        return bool(self._guard.attempt(self._copy, time, name, tensor, flags))

    def collect(self) -> None:
        self._guard.attempt(self._collect)

    def _open(self, device: Any) -> None:
        # With another device current, our calls could make a CUDA context there, in its memory.
        if device.index != self._cuda.current_device() or self._cuda.is_current_stream_capturing():
            return
        self._device, self._loop.device = device, self
        self._training_stream = self._cuda.current_stream(device)
        # High priority: torch hands streams out from pools, and jobs mostly draw on the other one.
        self._idle_stream = self._cuda.Stream(device, priority=-1)
        uuid = getattr(self._cuda.get_device_properties(device), "uuid", None)
        if uuid is not None:
            self._loop.lifeline.use_gpu(f"GPU-{uuid}")
        for _ in range(FIRST_ANCHOR_TRIES):
            if self._anchor is None:
                self._renew_anchor()

    def _mark(self, time: int, of_loop: bool, metric: tuple[int, int, int] | None = None) -> bool:
        if self._device is None or self._cuda.is_current_stream_capturing():
            return False
        if len(self._pending) >= COLLECT_FROM or time >= self._next_anchor:
            self._collect()
        if self._anchor is None or len(self._pending) >= MAX_PENDING:
            return False
        stream = self._cuda.current_stream(self._device)
        if of_loop:
            self._training_stream = stream
        event = self._pool.pop() if self._pool else self._cuda.Event(enable_timing=True)
        event.record(stream)
        aside = stream != self._training_stream
        self._pending.append(Mark(event, self._anchor, time, records.SIDE_STREAM * aside, metric))
        return not aside

    def _copy(self, time: int, name: int, tensor: Any, flags: int) -> bool:
        if type(tensor) is not torch.Tensor or tensor.numel() != 1 or tensor.is_complex():
            return False
        self.use(tensor.device)
        room = len(self._pending) < MAX_PENDING and self._copied - self._read < VALUE_SLOTS
        if tensor.device != self._device or self._cuda.is_current_stream_capturing():
            return False
        if self._anchor is None or not room:
            return False
        if self._values is None:
            with torch.inference_mode(False):
                self._values = torch.empty(
                    VALUE_SLOTS, dtype=torch.float64, device="cpu", pin_memory=True
                )
        slot = self._copied % VALUE_SLOTS
        self._values[slot].copy_(tensor.detach().reshape(()), non_blocking=True)
        self._copied += 1
        self._mark(time, False, (name, slot, flags))
        return True

    def _collect(self) -> None:
        # Querying an event would abort a capture.
        if self._device is None or self._cuda.is_current_stream_capturing():
            return
        while self._pending:
            mark = self._pending.popleft()  # first, as autograd's thread may collect too
            if not mark.event.query():
                self._pending.appendleft(mark)
                break
            if mark.metric is None:
                reached = mark.anchor.time + int(mark.anchor.event.elapsed_time(mark.event) * 1e6)
                self._recorder.emit(records.DEVICE, mark.time, reached, flags=mark.flags)
            else:
                name, slot, flags = mark.metric
                self._loop.metric(mark.time, name, self._values[slot].item(), flags)
                self._read += 1
            self._pool.append(mark.event)
        if monotonic_ns() >= self._next_anchor:
            self._renew_anchor()

    def _renew_anchor(self) -> None:
        """Often, because the two clocks drift and CUDA gives elapsed time as a 32-bit float."""
        event = self._cuda.Event(enable_timing=True)
        event.record(self._idle_stream)  # the first record also creates the event, which is slow
        before = monotonic_ns()
        self._next_anchor = before + ANCHOR_PERIOD_NS
        event.record(self._idle_stream)
        while monotonic_ns() - before < ANCHOR_LIMIT_NS:
            asked = monotonic_ns()
            if event.query():
                after = monotonic_ns()
                if after - before < ANCHOR_LIMIT_NS:
                    self._anchor = Anchor(event, (asked + after) // 2)
                return
