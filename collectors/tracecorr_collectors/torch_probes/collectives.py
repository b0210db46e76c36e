"""Sees every collective, send and receive, from Python or C++, as a kernel in torch's dispatcher.

Hooks run with cold CPU caches, where each call into torch costs 5-10 us: they make few.
"""

from __future__ import annotations

import functools
import os
import sys
import time
import weakref
from threading import get_ident
from time import monotonic_ns
from typing import Any, NamedTuple, Sequence

import torch
import torch.distributed as dist

from .. import records
from ..channels import Group
from ..guard import Guard
from ..loop import Loop
from .device import DeviceClock
from .profiler import COMMUNICATION_NAME, begin_range, end_range
from .wrapping import Hook, around

# Operator: its name in a run, and the argument whose size nccl-tests would call its bytes.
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
    "scatter_": ("scatter", 0),
    "barrier": ("barrier", 0),
    "monitored_barrier_": ("barrier", 0),
    "send": ("send", 0),
    "recv_": ("recv", 0),
    "recv_any_source_": ("recv", 0),
}
CROSSING_SAMPLE = 64
MAX_UNAWAITED = 1024
# A wait this soon after its call makes one blocking call with it, as in `dist.recv`.
AT_ONCE_NS = 200_000
SETTLE_LIMIT_S = 0.1
EXIT_LIMIT_S = 300
FAILED_EXIT_LIMIT_S = 2

_pack = records.RECORD.pack


class Awaited(NamedTuple):
    refs: Sequence[int]
    on_device: bool = False
    # For a receive from any rank: its group and tag.
    wildcard: tuple[Group, int] | None = None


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
        self.calls = 0
        self.crossing_ns = 0


class Collectives:
    def __init__(self, loop: Loop, guard: Guard, clock: DeviceClock) -> None:
        self._loop, self._clock = loop, clock
        self._recorder = recorder = loop.recorder
        self._get_future = dist.Work.get_future
        self._unbox_group, self._unbox_work = dist.ProcessGroup.unbox, dist.Work.unbox
        # A group that is made again under its old name goes on counting.
        self._known: dict[tuple[str, tuple[int, ...]], Group] = {}
        self._groups: dict[int, tuple[Group, bool]] = {}
        # By thread: the blocking operation whose wait is about to follow.
        self._blocking: dict[int, Awaited] = {}
        self._coalesced: list[int] | None = None
        # Weak, because a Work holds its tensors. The newest is held until its caller has it.
        self._works: weakref.WeakKeyDictionary[Any, Awaited]
        self._works = weakref.WeakKeyDictionary()
        self._newest: Any = None
        # The last asynchronous operation: its id, and when its call began and returned.
        self._last_call = 0, 0, 0
        self._unawaited: dict[int, int] = {}
        self._unfinished: set[int] = set()
        self._echoed: Any = None
        self._on_done = guard(self._done)
        self._below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        self._below.raw_repr()  # the kernels run unguarded, so a torch without it must fail here
        self._libraries: list[Any] = []
        self._install(guard)
        recorder.before_close.append(self._before_exit)
        os.register_at_fork(after_in_child=self._unfinished.clear)

    def restart_sequences(self) -> None:
        self._known.clear()

    def settle(self, limit_s: float = SETTLE_LIMIT_S) -> None:
        """Lets gloo's threads leave our callbacks. They need the GIL, which tear-down may hold."""
        self._newest = None
        deadline = time.monotonic() + limit_s
        time.sleep(0.001)
        while self._unfinished and time.monotonic() < deadline:
            time.sleep(0.001)

    def _before_exit(self) -> None:
        """A callback that fires while Python shuts down aborts the process. Gloo itself would
        wait for these operations a moment later, so this adds nothing to a clean exit."""
        self.settle(FAILED_EXIT_LIMIT_S if hasattr(sys, "last_value") else EXIT_LIMIT_S)
        self._unfinished.clear()

    def _library(self, namespace: str, kind: str) -> Any:
        self._libraries.append(torch.library.Library(namespace, kind))  # type: ignore[no-untyped-call]
        return self._libraries[-1]

    def _install(self, guard: Guard) -> None:
        c10d, echoes = self._library("c10d", "IMPL"), self._library("tracecorr", "DEF")
        issue, issued = guard(self._issue), guard(self._issued)
        for name in OPERATORS:
            if hasattr(torch.ops.c10d, name):
                overload = getattr(torch.ops.c10d, name).default
                operator = Operator(name, overload)
                kernel = self._kernel(overload, operator, issue, issued)
                c10d.impl(name, kernel, "BackendSelect", with_keyset=True)
                echoes.define(str(overload._schema).replace("c10d::", "", 1))
                echoes.impl(name, lambda *_: self._echoed, "BackendSelect", with_keyset=True)
                operator.echo = getattr(torch.ops.tracecorr, name).default.redispatch
        work: Any = dist.Work
        work.wait = around(work.wait, guard(self._before_wait), guard(self._after_wait))
        future: Any = torch._C.Future
        future.wait = around(future.wait, guard(self._before_future), guard(self._after_wait))
        work.get_future = around(work.get_future, guard(self._before_handing), guard(self._handed))
        batches: Any = dist.ProcessGroup
        ended = guard(self._after_batch)
        batches._start_coalescing = around(
            batches._start_coalescing, guard(self._before_batch), ended
        )
        batches._end_coalescing = around(batches._end_coalescing, lambda *_: True, ended)
        overload = torch.ops._c10d_functional.wait_tensor.default
        kernel = self._kernel(overload, None, guard(self._before_tensor), guard(self._after_tensor))
        functional = self._library("_c10d_functional", "IMPL")
        functional.impl("wait_tensor", kernel, "BackendSelect", with_keyset=True)

    def _kernel(self, overload: Any, operator: Operator | None, before: Hook, after: Hook) -> Hook:
        redispatch, below = overload._handle.redispatch_boxed, self._below
        remaining: dict[int, Any] = {}  # making a key set costs more than finding one

        def tracecorr_probe(keys: Any, *args: Any) -> Any:
            token = before(operator, args)
            raw = keys.raw_repr()
            if raw not in remaining:
                remaining[raw] = keys & below
            result = redispatch(remaining[raw], *args)
            if token is not None:
                after(token, keys, args, result)
            return result

        return tracecorr_probe

    def _issue(self, now: int, operator: Operator, args: Any) -> Any:
        size, tensor = _measure(args[operator.payload])
        flags = 0 if tensor is None or tensor.is_cpu else records.ON_DEVICE
        if flags and tensor.is_meta:
            return None
        process_group = self._unbox_group(args[operator.group])
        group, queues = self._groups.get(id(process_group)) or self._describe(process_group)
        # The dispatcher leaves out trailing arguments that have their default, here True.
        at = operator.async_op
        if at is not None and at < len(args) and not args[at]:
            flags |= records.BLOCKING
        if get_ident() != self._loop.thread and not flags & records.ON_DEVICE:
            flags |= records.OTHER_THREAD
        wildcard = None
        if operator.tag is None:
            root = None if operator.root is None else args[operator.root]
            ref = group.collective(now, operator.op, root, size, flags)
        else:
            peer, tag = -1 if operator.peer is None else args[operator.peer], args[operator.tag]
            ref = group.message(now, operator.op, group.address(peer, tag), size, flags)
            wildcard = (group, tag) if operator.any_source else None
        if flags & records.ON_DEVICE:
            self._clock.use(tensor.device)
            self._clock.mark_stream(now)
        mark = begin_range(COMMUNICATION_NAME.format(ref)) if self._loop.profiling else None
        return operator, ref, flags, wildcard, queues, now, mark

    def _issued(self, now: int, token: Any, keys: Any, args: Any, result: Any) -> None:
        operator, ref, flags, wildcard, queues, start, mark = token
        if mark is not None:
            end_range(mark)
        if operator.calls % CROSSING_SAMPLE == 1:
            self._time_crossing(operator, keys, args, result)
        operator.calls += 1
        self._recorder.costs["collectives"] += operator.crossing_ns
        on_device, blocking = bool(flags & records.ON_DEVICE), bool(flags & records.BLOCKING)
        if on_device and self._coalesced is not None:
            self._coalesced.append(ref)  # nothing is launched until the batch ends
        elif on_device and blocking and queues:
            # NCCL ran it on the current stream. Only the training loop's stream blocks the rank.
            kind = records.AWAIT if self._clock.mark_stream(now) else records.DONE
            self._recorder.emit(kind, now, start, -1, ref)
        elif result is None:
            self._recorder.emit(records.AWAIT, now, start, -1, ref)
        elif blocking:
            # Its wait follows at once and gives the end, for far less than a callback costs.
            self._blocking[get_ident()] = Awaited((ref,), on_device)
        else:
            work = self._unbox_work(result[-1] if type(result) is tuple else result)
            self._follow(operator, work, Awaited((ref,), on_device, wildcard), args[0], queues)
            self._last_call = ref, start, monotonic_ns()

    def _follow(
        self, operator: Operator, work: Any, awaited: Awaited, output: Any, queues: bool
    ) -> None:
        self._blocking.pop(get_ident(), None)
        if work is None:
            return
        ref = awaited.refs[0]
        self._works[work] = awaited
        self._expect_wait_tensor(output, ref)
        # What C++ issued never reaches a Python caller, and on a GPU its memory is dear.
        self._newest = work if not awaited.on_device or _called_from_python() else None
        # On a GPU a callback makes a pooled stream wait, and keeps the output's memory from reuse
        # a little longer. That is harmless only for DDP's buckets, which get one from DDP anyway.
        bucket = (
            awaited.on_device
            and queues
            and operator.op == "all_reduce"
            and torch._C._current_graph_task_id() != -1
        )
        if operator.has_future and (bucket or not awaited.on_device):
            try:
                future = self._get_future(work)
            except RuntimeError:
                operator.has_future = False
                return
            self._unfinished.add(ref)
            future.add_done_callback(functools.partial(self._on_done, ref, awaited.on_device))

    def _before_batch(self, now: int, args: Any, kwargs: Any) -> None:
        self._coalesced = []

    def _after_batch(self, now: int, token: Any, work: Any, returned: bool) -> None:
        refs, self._coalesced = self._coalesced, None
        if refs and work is not None:
            self._works[work] = Awaited(refs, on_device=True)

    def _time_crossing(self, operator: Operator, keys: Any, args: Any, result: Any) -> None:
        """Entering and leaving Python happens outside our hooks, where we cannot time it. An empty
        operator with the same arguments makes the same crossing."""
        self._echoed = result
        start = monotonic_ns()
        operator.echo(keys, *args)
        taken = monotonic_ns() - start
        self._echoed = None
        # One sample that the scheduler interrupted must not be charged many times over.
        operator.crossing_ns = min(taken, 2 * operator.crossing_ns or 100_000)

    def _done(self, now: int, ref: int, on_device: bool, future: Any) -> None:
        if on_device:  # called at once, on a stream that waits for the collective
            self._clock.mark_stream(now)
        try:
            future.value()
            flags = 0
        except RuntimeError:
            flags = records.FAILED
        self._recorder.write(_pack(now, 0, 0, ref, 0, flags, records.DONE))
        self._unfinished.discard(ref)

    def _before_wait(self, now: int, args: Any, kwargs: Any) -> Any:
        awaited = self._blocking.pop(get_ident(), None) or self._works.pop(args[0], None)
        return self._awaiting(now, args[0], awaited)

    def _before_handing(self, now: int, args: Any, kwargs: Any) -> Awaited | None:
        return self._works.get(args[0])

    def _handed(self, now: int, awaited: Awaited, future: Any, returned: bool) -> None:
        if returned:
            self._works[future] = awaited
            self._newest = None

    def _before_future(self, now: int, args: Any, kwargs: Any) -> Any:
        return self._awaiting(now, None, self._works.pop(args[0], None))

    def _awaiting(self, now: int, work: Any, awaited: Awaited | None) -> Any:
        if awaited is None:
            return None
        ref, called, returned = self._last_call
        if awaited.on_device:
            self._clock.mark_stream(now)
        elif awaited.refs[0] == ref and now - returned < AT_ONCE_NS:
            now = called  # or a call that yields its core to the peer would pass for work
        return now, work, awaited

    def _after_wait(self, now: int, token: Any, result: Any, returned: bool) -> None:
        start, work, awaited = token
        self._newest, address = None, -1
        if awaited.wildcard and returned:
            group, tag = awaited.wildcard
            address = group.address(work._source_rank(), tag)
        if awaited.on_device and not self._clock.mark_stream(now):
            return  # a side stream waited, which tells neither the end nor that the rank did
        flags = 0 if returned else records.FAILED
        # Another thread's wait, as in a DDP hook's callback, does not block the training loop.
        blocks = awaited.on_device or awaited.wildcard or get_ident() == self._loop.thread
        for ref in awaited.refs:
            kind = records.AWAIT if blocks else records.DONE
            self._recorder.write(_pack(now, start, address, ref, 0, flags, kind))

    def _expect_wait_tensor(self, output: Any, ref: int) -> None:
        """A functional collective is awaited through its output's storage, not its Work."""
        while type(output) is list and output:
            output = output[0]
        if type(output) is not list and output.layout is torch.strided:
            if len(self._unawaited) >= MAX_UNAWAITED:
                self._unawaited.pop(next(iter(self._unawaited)), None)
            self._unawaited[output.untyped_storage().data_ptr()] = ref

    def _before_tensor(self, now: int, operator: None, args: Any) -> Any:
        tensor = args[0]
        if tensor.is_meta or tensor.layout is not torch.strided:
            return None
        ref = self._unawaited.pop(tensor.untyped_storage().data_ptr(), None)
        return ref and self._awaiting(now, None, Awaited((ref,), not tensor.is_cpu))

    def _after_tensor(self, now: int, token: Any, *_: Any) -> None:
        self._after_wait(now, token, None, True)

    def _describe(self, process_group: Any) -> tuple[Group, bool]:
        """The group, and whether its backend queues work on GPU streams."""
        try:
            members = dist.get_process_group_ranks(process_group)
            name, backend = str(process_group.group_name), dist.get_backend_config(process_group)
        except (KeyError, ValueError, RuntimeError):  # built without torch.distributed
            members, name, backend = [], "unregistered", ""
        group = self._known.setdefault((name, tuple(members)), Group(self._recorder, name, members))
        self._groups[id(process_group)] = group, "nccl" in backend
        weakref.finalize(process_group, self._groups.pop, id(process_group), None)
        return self._groups[id(process_group)]


def _called_from_python() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("tracecorr_"):
        frame = frame.f_back
    return frame is not None and frame.f_globals is vars(dist.distributed_c10d)


def _measure(payload: Any) -> tuple[int, Any]:
    """The bytes in a tensor or in nested lists of them, and one of those tensors."""
    if type(payload) is not list:
        return (payload._values() if payload.is_sparse else payload).nbytes, payload
    total, tensor = 0, None
    for item in payload:
        size, tensor = _measure(item)
        total += size
    return total, tensor
