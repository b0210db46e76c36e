"""The operators through which torch communicates, and a count of those that we do not know."""

from __future__ import annotations

import collections
import os
from typing import Any

import torch

from ..guard import Guard
from ..recorder import Recorder
from .wrapping import Hook, below_backend_select

# Operator: its name in a run, and the argument whose size is recorded (see records.BY_SHARD).
OPERATORS = {
    "allreduce_": ("all_reduce", 0),
    "allreduce_coalesced_": ("all_reduce", 0),
    "broadcast_": ("broadcast", 0),
    "reduce_": ("reduce", 0),
    "allgather_": ("all_gather", 0),
    "_allgather_base_": ("all_gather", 0),
    "allgather_coalesced_": ("all_gather", 0),
    "allgather_into_tensor_coalesced_": ("all_gather", 0),
    "reduce_scatter_": ("reduce_scatter", 1),
    "_reduce_scatter_base_": ("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1),
    "alltoall_": ("all_to_all", 1),
    "alltoall_base_": ("all_to_all", 1),
    "gather_": ("gather", 1),
    "gather_into_tensor_": ("gather", 1),
    "scatter_": ("scatter", 0),
    "barrier": ("barrier", 0),
    "monitored_barrier_": ("barrier", 0),
    "send": ("send", 0),
    "recv_": ("recv", 0),
    "recv_any_source_": ("recv", 0),
}
# Those that a flight recorder knows by name, and that a job may call by the thousand.
COUNTABLE = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce")
# An operator of these namespaces that is given a group communicates.
NAMESPACES = ("c10d::", "symm_mem::")
GROUP_ARGUMENTS = {"process_group", "group_name"}


class Operator:
    """Where one c10d operator keeps its arguments, which differs between torch releases."""

    echo: Hook

    def __init__(self, name: str, overload: Any) -> None:
        self.op, self.payload = OPERATORS[name]
        at = {argument.name: index for index, argument in enumerate(overload._schema.arguments)}
        self.group = at["process_group"]
        self.root = at.get("root_rank")
        self.peer = at.get("dst", at.get("src"))
        self.tag = at.get("tag")
        self.async_op = at.get("async_op")
        self.any_source = name == "recv_any_source_"
        self.has_future = self.tag is None
        # Whether a call adds just one to its group's own sequence number. None until one is seen.
        self.countable: bool | None = None if self.op in COUNTABLE else False
        self.calls = 0
        self.crossing_ns = 0


class Unknown:
    """Time in such an operator passes for work, so the run must say that it was used."""

    def __init__(self, recorder: Recorder, guard: Guard) -> None:
        self._recorder, self._count = recorder, guard(self._called)
        self._seen = {f"c10d::{name}" for name in OPERATORS}
        self._libraries: list[Any] = []
        self._calls: collections.Counter[str] = collections.Counter()
        self._told: collections.Counter[str] = collections.Counter()
        recorder.before_close.append(self._tell)
        os.register_at_fork(after_in_child=self._forget)

    def look(self) -> None:
        """Libraries add operators as they load, so call it again when the job is set up."""
        registry: Any = torch._C
        for name in registry._dispatch_get_all_op_names():
            if name.startswith(NAMESPACES) and name not in self._seen:
                self._seen.add(name)
                namespace, _, local = name.partition("::")
                packet, _, variant = local.partition(".")
                overload = getattr(getattr(torch.ops, namespace), packet)
                overload = getattr(overload, variant or "default")
                arguments = {argument.name for argument in overload._schema.arguments}
                taken = registry._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect")
                if arguments & GROUP_ARGUMENTS and not taken:
                    library = torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call]
                    self._libraries.append(library)
                    kernel = self._kernel(name, overload)
                    self._libraries[-1].impl(local, kernel, "BackendSelect", with_keyset=True)

    def _kernel(self, name: str, overload: Any) -> Hook:
        below = below_backend_select()

        def tracecorr_probe(keys: Any, *args: Any, **kwargs: Any) -> Any:
            self._count(name)
            return overload.redispatch(keys & below, *args, **kwargs)

        return tracecorr_probe

    def _called(self, now: int, name: str) -> None:
        self._calls[name] += 1
        if self._calls[name] > 2 * self._told[name]:  # a rank that is killed has told of half
            self._tell()

    def _tell(self) -> None:
        for name, count in (self._calls - self._told).items():
            self._recorder.note("warning", code="operator_unknown", detail=name, count=count)
        self._told = self._calls.copy()

    def _forget(self) -> None:
        self._calls.clear()
        self._told.clear()


def measure(payload: Any) -> tuple[int, Any]:
    """The bytes in a tensor or in nested lists of them, and one of those tensors."""
    while type(payload) is list and len(payload) == 1:
        payload = payload[0]
    if type(payload) is not list:
        return (payload._values() if payload.is_sparse else payload).nbytes, payload
    total, tensor = 0, None
    for item in payload:
        size, tensor = measure(item)
        total += size
    return total, tensor
