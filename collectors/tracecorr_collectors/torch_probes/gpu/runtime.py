"""The little that we need of the CUDA runtime and of streams, beyond torch's public calls."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import torch

_NON_BLOCKING, _RELAXED = 1, 2
_c: Any = torch._C
_cuda: Any = torch.cuda


def has_one_queue() -> bool:
    """Then a timing event holds back all later work of its GPU, on any stream, until reached."""
    return os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS", "").strip() == "1"


def is_capturing() -> bool:
    return bool(_c._cuda_isCurrentStreamCapturing())


def current_stream(device: int) -> Any:
    return _stream(*_c._cuda_getCurrentStream(device))


@functools.lru_cache(maxsize=None)
def _stream(number: int, device: int, kind: int) -> Any:
    return _cuda.Stream(stream_id=number, device_index=device, device_type=kind)


def new_event(**options: bool) -> Any:
    """Of the base class, whose calls our own probes do not see."""
    return _c._CudaEventBase(**options)


def new_stream(device: int) -> Any:
    """Not one of torch's: it hands the same 32 out in turn, so the job may hold any of them."""
    handle = ctypes.c_void_p()
    with _cuda.device(device):
        _call("StreamCreateWithFlags", ctypes.byref(handle), _NON_BLOCKING)
        return _cuda.ExternalStream(handle.value, device)


def adopt_thread(device: int) -> None:
    """Lets this thread query events, without a context on GPU 0 or harm to another's capture."""
    _cuda.set_device(device)
    _call("ThreadExchangeStreamCaptureMode", ctypes.byref(ctypes.c_int(_RELAXED)))


def await_driver(event: Any) -> None:
    """A query can block behind another thread's call, and torch's would hold the GIL meanwhile."""
    _function("EventQuery")(ctypes.c_void_p(event.cuda_event))


def _call(name: str, *arguments: Any) -> None:
    status = _function(name)(*arguments)
    if status:
        raise RuntimeError(f"{name} gave error {status}")


@functools.lru_cache(maxsize=None)
def _function(name: str) -> Any:
    return getattr(ctypes.CDLL(None), ("hip" if torch.version.hip else "cuda") + name)
