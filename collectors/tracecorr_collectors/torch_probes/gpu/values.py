"""Metrics that are on the GPU: each is copied to pinned memory, and read once it has arrived."""

from __future__ import annotations

import collections
from typing import Any

import torch

from ...loop import Loop
from . import runtime

MAX_PENDING, SLOTS_AT_ONCE = 4096, 64


class Values:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        # By device and dtype, so that a copy converts nothing: a pinned scalar and its event.
        self._free: dict[Any, list[tuple[Any, Any]]] = collections.defaultdict(list)
        self._pending: collections.deque[tuple[Any, ...]] = collections.deque()

    def copy(self, time: int, name: int, tensor: Any, flags: int) -> bool:
        if len(self._pending) >= MAX_PENDING:
            return False
        device, dtype = tensor.get_device(), tensor.dtype
        free = self._free[device, dtype]
        if not free:
            with torch.inference_mode(False), torch.cuda.device(device):
                block = torch.empty(SLOTS_AT_ONCE, dtype=dtype, device="cpu", pin_memory=True)
                free += [(each, runtime.new_event()) for each in block.unbind()]
        slot, arrived = free.pop()
        value = tensor.detach()
        slot.copy_(value.reshape(()) if value.dim() else value, non_blocking=True)
        arrived.record(runtime.current_stream(device))
        self._pending.append((arrived, slot, free, time, name, flags))
        return True

    def read(self) -> None:
        while self._pending and self._pending[0][0].query():
            arrived, slot, free, time, name, flags = self._pending[0]
            self._loop.metric(time, name, slot.item(), flags)
            self._pending.popleft()
            free.append((slot, arrived))
