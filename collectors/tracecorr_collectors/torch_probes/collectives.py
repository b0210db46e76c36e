"""Sees every collective, send and receive, from Python or C++, as a kernel in torch's dispatcher.

Hooks run with cold CPU caches, where each call into torch costs 5-10 us: they make few.
"""

from __future__ import annotations

import weakref
from threading import get_ident
from time import monotonic_ns
from typing import Any

import torch
import torch.distributed as dist

from .. import records
from ..channels import Group
from ..guard import Guard
from ..loop import Loop
from .gpu.device import Device
from .operators import OPERATORS, Operator, Unknown, measure
from .profiler import COMMUNICATION_NAME, begin_range, end_range
from .sampling.kernels import Kernel
from .sampling.sampler import Sampler
from .works import Running, Works
from .wrapping import Hook, below_backend_select, caller, is_of

CROSSING_SAMPLE = 64
UNSEEN_CAPTURE = "that needs collectives to be captured by torch.cuda.graph, in no conditional node"


class Collectives:
    def __init__(self, loop: Loop, guard: Guard, device: Device) -> None:
        self._loop, self._device = loop, device
        self._recorder = recorder = loop.recorder
        self._unbox_group = dist.ProcessGroup.unbox
        # A group that is made again under its old name goes on counting.
        self._known: dict[tuple[str, tuple[int, ...]], Group] = {}
        self._groups: dict[int, tuple[Group, bool]] = {}
        self._echoed: Any = None
        self._below = below_backend_select()
        self.works = Works(loop, guard, device)
        self._unknown = Unknown(recorder, guard)
        self._echoes: Any = torch.library.Library("tracecorr", "DEF")  # type: ignore[no-untyped-call]
        self._kernels = self._install(guard)
        self.sampler: Sampler | None = None
        if recorder.settings.max_overhead < 100:
            loop.sampler = self.sampler = Sampler(
                loop, guard, device, self.works, self._kernels, self._group
            )

    def joined(self) -> None:
        """The rank has joined a job, which counts its operations from 0."""
        self._known.clear()
        self._unknown.look()
        if self.sampler is not None:
            self.sampler.restart()

    def leaving(self, failing: bool) -> None:
        """The rank is about to destroy a group."""
        if self.sampler is not None:
            self.sampler.leaving(failing)
        self.works.settle()

    def _install(self, guard: Guard) -> dict[Operator | None, Kernel]:
        kernels: dict[Operator | None, Kernel] = {}
        issue, issued, echoes = guard(self._issue), guard(self._issued), self._echoes
        for name in OPERATORS:
            if hasattr(torch.ops.c10d, name):
                overload = getattr(torch.ops.c10d, name).default
                operator = Operator(name, overload)
                kernel = self._kernel(overload, operator, issue, issued)
                kernels[operator] = Kernel("c10d", name, kernel)
                echoes.define(str(overload._schema).replace("c10d::", "", 1))
                echoes.impl(name, lambda *_: self._echoed, "BackendSelect", with_keyset=True)
                operator.echo = getattr(torch.ops.tracecorr, name).default.redispatch
        overload = torch.ops._c10d_functional.wait_tensor.default
        before, after = guard(self.works.before_tensor), guard(self.works.after_tensor)
        kernel = self._kernel(overload, None, before, after)
        return {**kernels, None: Kernel("_c10d_functional", "wait_tensor", kernel)}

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
            frame = caller()
            if is_of(frame, dist.distributed_c10d) and frame.f_locals.get("async_op") is False:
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
        position = self.sampler and self.sampler.before_recorded(operator, process_group)
        check = process_group, position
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
        return operator, ref, flags, wildcard, tape, group, queues, now, mark, check

    def _issued(self, now: int, token: Any, keys: Any, args: Any, result: Any) -> None:
        operator, ref, flags, wildcard, tape, group, queues, start, mark, (owner, position) = token
        if mark is not None:
            end_range(mark)
        if self.sampler is not None and (self.sampler.resting or position is not None):
            self.sampler.after_recorded(operator, owner, position, queues and tape is not None)
        if operator.calls % CROSSING_SAMPLE == 1:
            self._time_crossing(operator, keys, args, result)
        operator.calls += 1
        self._recorder.costs["collectives"] += operator.crossing_ns
        if not flags & records.ON_DEVICE:
            self.works.on_host(now, start, (ref, wildcard), operator, flags, result, args[0])
        elif tape is not None:
            # From torch 2.8 on, NCCL runs a blocking collective on the current stream.
            ran = queues and flags & records.BLOCKING and operator.async_op is not None
            work = None if ran else result
            self.works.on_device(now, Running(tape, [ref], start), group, flags, work, args[0])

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

    def _group(self, process_group: Any) -> Group:
        return (self._groups.get(id(process_group)) or self._describe(process_group))[0]

    def _describe(self, process_group: Any) -> tuple[Group, bool]:
        """The group, and whether its backend queues work on GPU streams."""
        try:
            members = dist.get_process_group_ranks(process_group)
            name, backend = str(process_group.group_name), dist.get_backend_config(process_group)
        except (KeyError, ValueError, RuntimeError):  # built without torch.distributed
            members, name, backend = [], "unregistered", ""
            if self.sampler is not None:
                self.sampler.barred = True
        group = self._known.setdefault((name, tuple(members)), Group(self._recorder, name, members))
        self._groups[id(process_group)] = group, "nccl" in backend
        weakref.finalize(process_group, self._groups.pop, id(process_group), None)
        return self._groups[id(process_group)]
