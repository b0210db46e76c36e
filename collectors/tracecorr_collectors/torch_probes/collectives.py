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
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .. import records
from ..channels import Group
from ..guard import Guard
from ..loop import Loop
from . import wrapping
from .gpu.device import Device
from .gpu.waits import Queued, Waiting, Waits
from .operators import OPERATORS, Operator, Unknown, measure
from .profiler import COMMUNICATION_NAME, begin_range, end_range
from .wrapping import Hook, around, below_backend_select, patch

CROSSING_SAMPLE = 64
MAX_UNAWAITED = 1024
# A wait this soon after its call makes one blocking call with it, as in `dist.recv`.
AT_ONCE_NS = 200_000
SETTLE_LIMIT_S = 0.1
EXIT_LIMIT_S = 300
FAILED_EXIT_LIMIT_S = 2
UNSEEN_CAPTURE = "that needs collectives to be captured by torch.cuda.graph, in no conditional node"

_pack = records.RECORD.pack


class Awaited(NamedTuple):
    """An operation that the host carries out."""

    ref: int
    # For a receive from any rank: its group and tag.
    wildcard: tuple[Group, int] | None = None


class Running(NamedTuple):
    """A blocking operation on a GPU, which has run once the wait that follows it returns."""

    tape: Any
    refs: list[int]
    start: int


class Collectives:
    def __init__(self, loop: Loop, guard: Guard, device: Device) -> None:
        self._loop, self._device = loop, device
        self._recorder = recorder = loop.recorder
        self._get_future = dist.Work.get_future
        self._unbox_group, self._unbox_work = dist.ProcessGroup.unbox, dist.Work.unbox
        # A group that is made again under its old name goes on counting.
        self._known: dict[tuple[str, tuple[int, ...]], Group] = {}
        self._groups: dict[int, tuple[Group, bool]] = {}
        # By thread: the blocking operation whose wait is about to follow.
        self._blocking: dict[int, Awaited | Running] = {}
        # Each operation of the batch that is being gathered: its id, its start, and its group.
        self._coalesced: list[tuple[int, int, Group]] | None = None
        # Weak, because a Work holds its tensors. The newest is held until its caller has it.
        self._works: weakref.WeakKeyDictionary[Any, Awaited | Queued]
        self._works = weakref.WeakKeyDictionary()
        self._newest: Any = None
        # The last asynchronous operation: its id, and when its call began and returned.
        self._last_call = 0, 0, 0
        self._unawaited: dict[int, Awaited | Queued] = {}
        self._unfinished: set[int] = set()
        self._echoed: Any = None
        self._write_done = guard(self._done)
        self._below = below_backend_select()
        self._waits = Waits(loop, guard, device)
        self._unknown = Unknown(recorder, guard)
        self._libraries: list[Any] = []
        self._install(guard)
        recorder.before_close.append(self._before_exit)
        os.register_at_fork(after_in_child=self._unfinished.clear)

    def joined(self) -> None:
        """The rank has joined a job, which counts its operations from 0."""
        self._known.clear()
        self._unknown.look()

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
        for name in ("synchronize", "block_current_stream"):
            patch(work, name, guard(self._before_stream_wait), guard(self._after_wait))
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
        size, tensor = measure(args[operator.payload])
        on_device = tensor is not None and not tensor.is_cpu
        if on_device and tensor.is_meta:
            return None
        process_group = self._unbox_group(args[operator.group])
        group, queues = self._groups.get(id(process_group)) or self._describe(process_group)
        # The dispatcher leaves out trailing arguments that have their default, here True.
        at, flags, tape = operator.async_op, 0, None
        if at is not None and at < len(args) and not args[at]:
            flags = records.BLOCKING
        elif at is None and on_device and operator.tag is None:
            # Up to torch 2.7 only the Python caller knows that it is about to wait.
            caller = _caller()
            if _is_of(caller, dist.distributed_c10d) and caller.f_locals.get("async_op") is False:
                flags = records.BLOCKING
        # A barrier's tensor is on whatever GPU torch guessed, and it blocks the host as well.
        if on_device and operator.op != "barrier":
            self._device.use(tensor.device)
        elif on_device:
            on_device = self._device.live is not None
        if on_device:
            flags |= records.ON_DEVICE
            tape = self._device.tape()
            if tape is None and tensor.is_cuda and torch.cuda.is_current_stream_capturing():
                self._recorder.warn_once("graphs_unseen", UNSEEN_CAPTURE)
                return None
            if tape and operator.op != "barrier" and tensor.device.index != tape.clock.device:
                tape = None
        elif get_ident() != self._loop.thread:
            flags |= records.OTHER_THREAD
        if tape is not None:
            stream = tape.current()
            if not tape.trains_on(stream):
                flags |= records.ASIDE
                tape.side_stream_runs()
            tape.mark(now, stream)
        issue: Hook
        details: tuple[Any, ...]
        wildcard = None
        if operator.tag is None:
            root = None if operator.root is None else args[operator.root]
            issue, details = group.collective, (operator.op, root, size, flags)
        else:
            peer, tag = -1 if operator.peer is None else args[operator.peer], args[operator.tag]
            issue, details = group.message, (operator.op, group.address(peer, tag), size, flags)
            wildcard = (group, tag) if operator.any_source else None
        ref = issue(now, *details) if tape is None else tape.issue(now, issue, details)
        mark = begin_range(COMMUNICATION_NAME.format(ref)) if self._loop.profiling else None
        return operator, ref, flags, wildcard, tape, group, queues, now, mark

    def _issued(self, now: int, token: Any, keys: Any, args: Any, result: Any) -> None:
        operator, ref, flags, wildcard, tape, group, queues, start, mark = token
        if mark is not None:
            end_range(mark)
        if operator.calls % CROSSING_SAMPLE == 1:
            self._time_crossing(operator, keys, args, result)
        operator.calls += 1
        self._recorder.costs["collectives"] += operator.crossing_ns
        blocking = flags & records.BLOCKING
        self._blocking.pop(get_ident(), None)
        if not flags & records.ON_DEVICE:
            if result is None:
                self._recorder.emit(records.AWAIT, now, start, -1, ref)
            elif blocking:
                # Its wait follows at once and gives the end, for far less than a callback costs.
                self._blocking[get_ident()] = Awaited(ref)
            else:
                self._follow_host(operator, self._work_of(result), Awaited(ref, wildcard), args[0])
                self._last_call = ref, start, monotonic_ns()
        elif tape is None:
            return
        elif self._coalesced is not None:
            self._coalesced.append((ref, start, group))  # nothing is launched until it ends
        elif result is None or (blocking and queues and operator.async_op is not None):
            self._waits.ran(now, tape, [ref], start)
        elif blocking:
            self._blocking[get_ident()] = Running(tape, [ref], start)
        else:
            self._follow_device(self._work_of(result), tape, [ref], start, group, args[0])

    def _work_of(self, result: Any) -> Any:
        return self._unbox_work(result[-1] if type(result) is tuple else result)

    def _follow_host(self, operator: Operator, work: Any, awaited: Awaited, output: Any) -> None:
        if work is None:
            return
        self._works[work], self._newest = awaited, work
        self._expect_wait_tensor(output, awaited)
        if operator.has_future:
            try:
                future = self._get_future(work)
            except RuntimeError:
                operator.has_future = False
                return
            self._unfinished.add(awaited.ref)
            future.add_done_callback(functools.partial(self._on_done, awaited.ref))

    def _follow_device(
        self, work: Any, tape: Any, refs: list[int], start: int, group: Group, output: Any
    ) -> None:
        """With no callback: one would block a stream of the job's, and hold the output's memory."""
        if work is None:
            return
        self._works[work] = queued = self._waits.queued(tape, refs, start, group)
        caller = _caller()
        # What C++ issued never reaches a Python caller, and on a GPU its memory is dear.
        self._newest = work if _is_of(caller, dist.distributed_c10d) else None
        if caller is None or _is_of(caller, wrapping):
            self._waits.kept_by_cxx(queued, functools.partial(self._get_future, work))
        self._expect_wait_tensor(output, queued)

    def _before_batch(self, now: int, args: Any, kwargs: Any) -> None:
        self._coalesced = []

    def _after_batch(self, now: int, token: Any, work: Any, returned: bool) -> None:
        batch, self._coalesced, tape = self._coalesced, None, self._device.tape()
        if not batch or not returned or tape is None:
            return
        refs, (_, start, group) = [each[0] for each in batch], batch[0]
        if work is None:
            self._waits.ran(now, tape, refs, start)
        else:
            self._works[work] = self._waits.queued(tape, refs, start, group)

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

    def _on_done(self, ref: int, future: Any) -> None:
        self._write_done(ref, future)
        self._unfinished.discard(ref)  # outside the guard, or a fault would hold up the exit

    def _done(self, now: int, ref: int, future: Any) -> None:
        try:
            future.value()
            flags = 0
        except RuntimeError:
            flags = records.FAILED
        self._recorder.write(_pack(now, 0, 0, ref, 0, flags, records.DONE))

    def _before_wait(self, now: int, args: Any, kwargs: Any) -> Any:
        awaited = self._blocking.pop(get_ident(), None) or self._taken(args[0])
        return self._awaiting(now, args[0], awaited)

    def _before_stream_wait(self, now: int, args: Any, kwargs: Any) -> Any:
        awaited = self._works.get(args[0])
        return self._awaiting(now, args[0], awaited) if isinstance(awaited, Queued) else None

    def _before_handing(self, now: int, args: Any, kwargs: Any) -> Awaited | Queued | None:
        return self._works.get(args[0])

    def _handed(self, now: int, awaited: Awaited | Queued, future: Any, returned: bool) -> None:
        if returned:
            self._works[future] = awaited
            self._newest = None
            if isinstance(awaited, Queued) and self._waits.ddp_has_hook:
                self._waits.kept_by_cxx(awaited, lambda: future)

    def _before_future(self, now: int, args: Any, kwargs: Any) -> Any:
        return self._awaiting(now, None, self._taken(args[0]))

    def _taken(self, work: Any) -> Awaited | Queued | None:
        """Several streams may wait for one Work, but the host does so once."""
        awaited = self._works.get(work)
        if type(awaited) is Awaited:
            self._works.pop(work, None)
        return awaited

    def _awaiting(self, now: int, work: Any, awaited: Awaited | Queued | Running | None) -> Any:
        if isinstance(awaited, Queued):
            self._newest = None
            return self._waits.before_wait(now, awaited)
        if not isinstance(awaited, Awaited):
            return awaited
        ref, called, returned = self._last_call
        if self._loop.device is not None and get_ident() == self._loop.thread:
            self._device.mark(now)  # the wait costs nothing until the GPU runs dry
        elif awaited.ref == ref and now - returned < AT_ONCE_NS:
            now = called  # or a call that yields its core to the peer would pass for work
        return now, work, awaited

    def _after_wait(self, now: int, token: Any, result: Any, returned: bool) -> None:
        self._newest, address = None, -1
        if type(token) is not tuple:
            if returned and isinstance(token, Waiting):
                self._waits.after_wait(now, token)
            elif returned:
                self._waits.ran(now, *token)
            return
        start, work, awaited = token
        if awaited.wildcard and returned:
            group, tag = awaited.wildcard
            address = group.address(work._source_rank(), tag)
        flags = 0 if returned else records.FAILED
        # Another thread's wait, as in a DDP hook's callback, does not block the training loop.
        kind = (
            records.AWAIT if awaited.wildcard or get_ident() == self._loop.thread else records.DONE
        )
        self._recorder.write(_pack(now, start, address, awaited.ref, 0, flags, kind))

    def _expect_wait_tensor(self, output: Any, awaited: Awaited | Queued) -> None:
        """A functional collective is awaited through its output's storage, not its Work."""
        while type(output) is list and output:
            output = output[0]
        if type(output) is not list and output.layout is torch.strided:
            if len(self._unawaited) >= MAX_UNAWAITED:
                self._unawaited.pop(next(iter(self._unawaited)), None)
            self._unawaited[output.untyped_storage().data_ptr()] = awaited

    def _before_tensor(self, now: int, operator: None, args: Any) -> Any:
        tensor = args[0]
        if tensor.is_meta or tensor.layout is not torch.strided:
            return None
        awaited = self._unawaited.pop(tensor.untyped_storage().data_ptr(), None)
        return self._awaiting(now, None, awaited)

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


def _caller() -> Any:
    """The frame that called into the dispatcher, or None on a thread of C++'s own."""
    frame: Any = sys._getframe()
    while frame.f_code.co_name != "tracecorr_probe":
        frame = frame.f_back
    return frame.f_back


def _is_of(frame: Any, module: Any) -> bool:
    return frame is not None and frame.f_globals is vars(module)
