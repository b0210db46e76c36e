"""Learns which rank of which job this process is, when it joins the default process group."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

import torch
import torch.distributed as dist

from ..guard import Guard
from ..loop import Loop
from . import timeouts
from .collectives import Collectives
from .timeouts import MODULES
from .wrapping import patch_function


class ProcessGroups:
    def __init__(self, loop: Loop, guard: Guard, collectives: Collectives | None) -> None:
        self._loop = loop
        self._collectives = collectives
        self._joined_pid: int | None = None
        self._name = loop.recorder.name("process_group_init")
        for name, before, after in (
            ("init_process_group", self._before_init, self._after_init),
            ("destroy_process_group", self._before_destroy, self._after_destroy),
        ):
            patch_function(dist, name, guard(before), guard(after), MODULES)
        own = Guard(loop.recorder, "timeouts")
        own.attempt(timeouts.follow, loop.lifeline, own)

    def _before_init(self, now: int, args: Any, kwargs: Any) -> tuple[int, int, int] | None:
        if dist.is_initialized():
            return None
        loop = self._loop
        if self._joined_pid == os.getpid():
            loop.recorder.start_over()
            loop.reset()
        # Opened before the rendezvous, so that a rank stuck in it leaves a log.
        rank = kwargs.get("rank", args[4] if len(args) > 4 else -1)
        loop.claim(rank if isinstance(rank, int) and rank >= 0 else None, alone=False)
        loop.lifeline.before_rendezvous(timeouts.of_rendezvous(args, kwargs))
        return loop.begin(now, self._name)

    def _after_init(self, now: int, begun: Any, result: Any, returned: bool) -> None:
        self._loop.end(now, begun)
        self._loop.lifeline.after_rendezvous()
        if not returned:
            return
        self._joined_pid = os.getpid()
        rank, backend = dist.get_rank(), str(dist.get_backend())
        job = _agree_on_job(rank)
        software = {"backend": backend, "nccl": _nccl_version() if "nccl" in backend else None}
        self._loop.joined(rank, dist.get_world_size(), job, software)
        if self._collectives is not None:
            self._collectives.joined()
        store: Any = dist.distributed_c10d._get_default_store()
        # Only a TCP store says which network the hosts share.
        master = getattr(getattr(store, "_underlying_non_prefix_store", store), "host", None)
        shared = job is not None and dist.get_world_size() > 1
        self._loop.lifeline.join(
            job or self._loop.recorder.settings.launch, store, master if shared else None
        )

    def _before_destroy(self, now: int, args: Any, kwargs: Any) -> bool:
        """Whether the rank leaves in good order, and not on its way out of an exception."""
        self._loop.failures.check()
        in_order = sys.exc_info()[1] is None
        if self._collectives is not None:
            self._collectives.leaving(failing=not in_order)
        return in_order

    def _after_destroy(self, now: int, in_order: bool, result: Any, returned: bool) -> None:
        """A launcher that keeps a pool of workers may now kill this one, and mean no failure."""
        if in_order and returned and not dist.is_initialized():
            self._loop.recorder.note("left", time_ns=now)
            self._loop.recorder.flush()


def _agree_on_job(rank: int) -> str | None:
    """One random name for all ranks of this attempt: the first to ask sets it, and nobody waits.

    torchrun's restart count will not do, as it differs between nodes. Its store can outlive an
    attempt, so the key holds how often this rank has joined.
    """
    with contextlib.suppress(RuntimeError, AttributeError):  # a store may lack these, or be gone
        store = dist.distributed_c10d._get_default_store()
        joins = store.add(f"tracecorr/joins/{rank}", 1)
        return bytes(store.compare_set(f"tracecorr/job/{joins}", "", os.urandom(8).hex())).decode()
    return None


def _nccl_version() -> str | None:
    with contextlib.suppress(RuntimeError, AttributeError):
        return ".".join(map(str, torch.cuda.nccl.version()))  # type: ignore[no-untyped-call]
    return None
