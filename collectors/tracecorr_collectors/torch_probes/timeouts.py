"""Follows how long the job lets a communication wait, so that our hang report can come first."""

from __future__ import annotations

import contextlib
import datetime
import math
from typing import Any, Iterator

import torch
import torch.distributed as dist

from ..agent.lifeline import Lifeline
from ..guard import Guard
from .wrapping import always, around, patch_function

MODULES = (
    "torch.distributed",
    "torch.distributed.distributed_c10d",
    "torch.distributed.device_mesh",
)
# Every group is made or ended by one of these functions, and changes its timeout by these methods.
_FUNCTIONS = ("_new_process_group_helper", "split_group", "destroy_process_group")
_CLASSES = ("ProcessGroup", "Backend", "ProcessGroupGloo", "ProcessGroupNCCL")
_SETTERS = ("set_timeout", "_set_default_timeout")


def follow(lifeline: Lifeline, guard: Guard) -> None:
    """At each change and not at steps, as the job may hang before it makes another step."""
    tell = guard(lambda *_: lifeline.use_timeout(min(_of_groups(), default=math.inf)))
    for name in _FUNCTIONS:
        if hasattr(dist.distributed_c10d, name):
            patch_function(dist.distributed_c10d, name, always, tell, MODULES)
    for owner in filter(None, map(vars(torch._C._distributed_c10d).get, _CLASSES)):
        for name in vars(owner).keys() & _SETTERS:
            setattr(owner, name, around(getattr(owner, name), always, tell))


def of_rendezvous(args: Any, kwargs: Any) -> float:
    """From the arguments of `init_process_group`."""
    given = kwargs.get("timeout", args[2] if len(args) > 2 else None)
    default = dist.constants.default_pg_nccl_timeout or dist.constants.default_pg_timeout
    return _seconds(given or default)


def _of_groups() -> Iterator[float]:
    for group in list(dist.distributed_c10d._world.pg_map):
        # Other backends, such as MPI, have no options.
        with contextlib.suppress(AttributeError, RuntimeError):
            for device in group._device_types:
                backend: Any = group._get_backend(device)
                # TORCH_DISTRIBUTED_DEBUG=DETAIL puts a checker around each backend.
                yield _seconds(getattr(backend, "wrapped_pg", backend).options._timeout)


def _seconds(timeout: object) -> float:
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else 0
    return seconds if seconds > 0 else math.inf
