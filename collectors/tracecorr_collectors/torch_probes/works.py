"""Follows each communication from its issue to its end, and to the wait for it."""

from __future__ import annotations

import functools
import os
import sys
import time
import weakref
from threading import get_ident
from time import monotonic_ns
from typing import Any, NamedTuple, Optional, Tuple

import torch
import torch.distributed as dist

from .. import records
from ..channels import Group
from ..guard import Guard
from ..loop import Loop
from . import wrapping
from .gpu.device import Device
from .gpu.tapes import Tape
from .gpu.waits import Queued, Waiting, Waits
from .operators import Operator
from .wrapping import always, around, caller, is_of, patch

MAX_UNAWAITED = 1024
# A wait this soon after its call makes one blocking call with it, as in `dist.recv`.
AT_ONCE_NS = 200_000
SETTLE_LIMIT_S = 0.1
EXIT_LIMIT_S = 300
FAILED_EXIT_LIMIT_S = 2

_pack = records.RECORD.pack


# An operation that the host carries out: its id and, for a receive from any rank, its group and
# tag. A plain tuple, as a named one takes a Python call to make.
Awaited = Tuple[int, Optional[Tuple[Group, int]]]


class Running(NamedTuple):
    """Operations on a GPU, and the time of their issue."""

    tape: Tape
    refs: list[int]
    start: int


class Works:
    def __init__(self, loop: Loop, guard: Guard, device: Device) -> None:
        self._loop, self._device, self._recorder = loop, device, loop.recorder
        self._get_future, self._unbox_work = dist.Work.get_future, dist.Work.unbox
        # By thread: the blocking operation whose wait is about to follow.
        self._blocking: dict[int, Awaited | Running] = {}
        # The batch that is being gathered.
        self._coalesced: list[tuple[Running, Group]] | None = None
        # Weak, because a Work holds its tensors. The newest is held until its caller has it.
        self._works: weakref.WeakKeyDictionary[Any, Awaited | Queued]
        self._works = weakref.WeakKeyDictionary()
        self._newest: Any = None
        # The last asynchronous operation: its id, and when its call began and returned.
        self._last_call = 0, 0, 0
        # An id below this step's, and whether a step has waited for an earlier one's.
        self._first_of_step, self.awaits_across_steps = 0, False
        self._unawaited: dict[int, Awaited | Queued] = {}
        self._unfinished: set[int] = set()
        self._write_done = guard(self._done)
        self._waits = Waits(loop, guard, device)
        work: Any = dist.Work
        self._plain_wait = vars(work)["wait"]
        work.wait = around(work.wait, guard(self._before_wait), guard(self._after_wait))
        self._watched_wait = vars(work)["wait"]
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
        batches._end_coalescing = around(batches._end_coalescing, always, ended)
        loop.recorder.before_close.append(self._before_exit)
        os.register_at_fork(after_in_child=self._unfinished.clear)

    def on_host(
        self,
        now: int,
        start: int,
        awaited: Awaited,
        operator: Operator,
        flags: int,
        result: Any,
        output: Any,
    ) -> None:
        if flags & records.BLOCKING and result is not None:
            # Its wait follows at once and gives the end, for far less than a callback costs.
            self._blocking[get_ident()] = awaited
            return
        self._blocking.pop(get_ident(), None)
        if result is None:
            self._recorder.emit(records.AWAIT, now, start, -1, awaited[0])
        else:
            self._follow_host(operator, self._work_of(result), awaited, output)
            self._last_call = awaited[0], start, monotonic_ns()

    def on_device(
        self, now: int, running: Running, group: Group, flags: int, result: Any, output: Any
    ) -> None:
        """With no result, it has run on the current stream."""
        self._blocking.pop(get_ident(), None)
        if self._coalesced is not None:
            self._coalesced.append((running, group))  # nothing is launched until the batch ends
        elif result is None:
            self._waits.ran(now, *running)
        elif flags & records.BLOCKING:
            self._blocking[get_ident()] = running
        else:
            self._follow_device(self._work_of(result), running, group, output)

    def step_begins(self) -> None:
        self.awaits_across_steps |= self._waits.oldest_awaited < self._first_of_step
        self._first_of_step = self._waits.oldest_awaited = next(self._recorder.refs)

    def watch_waits(self, on: bool) -> None:
        """A wrapper that another library has put on since stays as it is."""
        self._waits.gate.shut = not on
        work: Any = dist.Work
        if vars(work)["wait"] is (self._plain_wait if on else self._watched_wait):
            work.wait = self._watched_wait if on else self._plain_wait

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
            self._unfinished.add(awaited[0])
            future.add_done_callback(functools.partial(self._on_done, awaited[0]))

    def _follow_device(self, work: Any, running: Running, group: Group, output: Any) -> None:
        """With no callback: one would block a stream of the job's, and hold the output's memory."""
        if work is None:
            return
        self._works[work] = queued = self._waits.queued(*running, group)
        frame = caller()
        # What C++ issued never reaches a Python caller, and on a GPU its memory is dear.
        self._newest = work if is_of(frame, dist.distributed_c10d) else None
        if frame is None or is_of(frame, wrapping):
            self._waits.kept_by_cxx(queued, functools.partial(self._get_future, work))
        self._expect_wait_tensor(output, queued)

    def _before_batch(self, now: int, args: Any, kwargs: Any) -> None:
        self._coalesced = []

    def _after_batch(self, now: int, token: Any, work: Any, returned: bool) -> None:
        batch, self._coalesced = self._coalesced, None
        if not batch or not returned:
            return
        (tape, _, start), group = batch[0]
        refs = [ref for running, _ in batch for ref in running.refs]
        if work is None:
            self._waits.ran(now, tape, refs, start)
        else:
            self._works[work] = self._waits.queued(tape, refs, start, group)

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
        if type(awaited) is tuple:
            self._works.pop(work, None)
        return awaited

    def _awaiting(self, now: int, work: Any, awaited: Awaited | Queued | Running | None) -> Any:
        if type(awaited) is not tuple:
            if not isinstance(awaited, Queued):
                return awaited
            self._newest = None
            return self._waits.before_wait(now, awaited)
        ref, called, returned = self._last_call
        if self._loop.device is not None and get_ident() == self._loop.thread:
            self._device.mark(now)  # the wait costs nothing until the GPU runs dry
        elif awaited[0] == ref and now - returned < AT_ONCE_NS:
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
        start, work, (ref, wildcard) = token
        if ref < self._first_of_step:
            self.awaits_across_steps = True
        if wildcard and returned:
            group, tag = wildcard
            address = group.address(work._source_rank(), tag)
        flags = 0 if returned else records.FAILED
        # Another thread's wait, as in a DDP hook's callback, does not block the training loop.
        kind = records.AWAIT if wildcard or get_ident() == self._loop.thread else records.DONE
        self._recorder.write(_pack(now, start, address, ref, 0, flags, kind))

    def _expect_wait_tensor(self, output: Any, awaited: Awaited | Queued) -> None:
        """A functional collective is awaited through its output's storage, not its Work."""
        while type(output) is list and output:
            output = output[0]
        if type(output) is not list and output.layout is torch.strided:
            if len(self._unawaited) >= MAX_UNAWAITED:
                self._unawaited.pop(next(iter(self._unawaited)), None)
            self._unawaited[output.untyped_storage().data_ptr()] = awaited

    def before_tensor(self, now: int, operator: None, args: Any) -> Any:
        tensor = args[0]
        if tensor.is_meta or tensor.layout is not torch.strided:
            return None
        awaited = self._unawaited.pop(tensor.untyped_storage().data_ptr(), None)
        return self._awaiting(now, None, awaited)

    def after_tensor(self, now: int, token: Any, *_: Any) -> None:
        self._after_wait(now, token, None, True)
