"""Metrics that are on the GPU: each is copied to pinned memory, and read once it has arrived."""

from __future__ import annotations

import collections
from typing import Any

import torch

from ...loop import Loop
from . import runtime

SLOTS = 4096


class Values:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._slots: Any = None
        self._copied = 0
        self._pending: collections.deque[tuple[Any, int, int, int, int]] = collections.deque()

    def copy(self, time: int, name: int, tensor: Any, flags: int) -> bool:
        if len(self._pending) >= SLOTS:
            return False
        if self._slots is None:
            with torch.inference_mode(False), torch.cuda.device(tensor.device):
                self._slots = torch.empty(SLOTS, dtype=torch.float64, device="cpu", pin_memory=True)
        slot, self._copied = self._copied % SLOTS, self._copied + 1
        self._slots[slot].copy_(tensor.detach().reshape(()), non_blocking=True)
        arrived = runtime.new_event()
        arrived.record(runtime.current_stream(tensor.device.index))
        self._pending.append((arrived, slot, time, name, flags))
        return True

    def read(self) -> None:
        while self._pending and self._pending[0][0].query():
            _, slot, time, name, flags = self._pending[0]
            self._loop.metric(time, name, self._slots[slot].item(), flags)
            self._pending.popleft()
