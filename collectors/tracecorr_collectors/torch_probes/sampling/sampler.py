"""Decides, as each step begins, whether its collectives are timed.

Half of their cost is the crossing into our kernel, so for an untimed step the kernels are taken
out. Whatever might then go uncounted, or pass for work in a timed step, keeps every step timed.
"""

from __future__ import annotations

import traceback
from threading import get_ident
from typing import Any, Callable, Sequence

import torch.distributed as dist

from ...budget import Budget
from ...channels import Group
from ...guard import Guard
from ...loop import Loop
from ...schedule import is_timed
from ..gpu.device import Device
from ..operators import Operator
from ..works import Works
from ..wrapping import around, caller, in_backward
from . import backends
from .kernels import Kernel, Remover
from .recall import Recall
from .tallies import Tallies

# One call in so many is checked to add just one to its group's sequence number.
CHECK_PERIOD = 64


class Sampler:
    def __init__(
        self,
        loop: Loop,
        probe: Guard,
        device: Device,
        works: Works,
        kernels: dict[Operator | None, Kernel],
        group_of: Callable[[Any], Group],
    ) -> None:
        """The kernel under None is that of `wait_tensor`."""
        self._loop, self._probe, self._device, self._works = loop, probe, device, works
        self._kernels, self._remover = kernels, Remover()
        self._operators: Sequence[Operator] = [each for each in kernels if each is not None]
        guard = Guard(loop.recorder, "collectives", account="within a hook")
        guard.on_fault = lambda: setattr(probe, "on", False)
        self._tallies = Tallies(loop.recorder, group_of)
        self._recall = Recall(loop, guard, device, self._tallies)
        self.step_ended, self.step_begins = guard(self._step_ended), guard(self._step_begins)
        self.restart, self.leaving = guard(self._restart), guard(self._leaving)
        # The kernels that are out.
        self.resting: list[Kernel] = []
        # The job has done something that could not be counted, or not safely.
        self.barred = self._in_untimed_step = False
        self._issuer: int | None = None
        self._has_flight_recorder: dict[str, bool] = {}
        self._restart(0)
        batches: Any = dist.ProcessGroup
        batches._start_coalescing = around(batches._start_coalescing, guard(self._before_batch))
        device.before_capture.append(guard(self._wake))

    def before_recorded(self, operator: Operator, process_group: Any) -> int | None:
        """Gives the group's own sequence number, if the call is to be checked against it."""
        self._recall.recorded = True
        if get_ident() != self._issuer and not in_backward():
            self.barred |= self._issuer is not None
            self._issuer = get_ident()
        if self._device.captures:  # NCCL counts the capture, and we count each replay
            self.barred = True
        if self.resting:
            with self._tallies.lock:
                self._tallies.before_recorded(process_group)
            self._works.watch_waits(True)
        if operator.calls % CHECK_PERIOD or operator.countable is False or self.barred:
            return None
        return backends.position(process_group)

    def after_recorded(
        self, operator: Operator, process_group: Any, before: int | None, on_nccl: bool
    ) -> None:
        if before is not None:
            after = backends.position(process_group)
            # Gloo's flight recorder knows a reduce-scatter as an all-reduce.
            named = on_nccl or operator.op != "reduce_scatter"
            operator.countable = named and after == before + 1
        if self.resting:
            with self._tallies.lock:
                self._tallies.after_recorded(process_group)

    def _before_batch(self, now: int, args: Any, kwargs: Any) -> None:
        """NCCL counts a batch of collectives as one."""
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(caller()))
        if not self.barred and "batch_isend_irecv" not in callers:
            self.barred = True
            self._wake(now)

    def _leaving(self, now: int, failing: bool) -> None:
        self._recall.leaving(now, failing)
        self._wake(now)

    def _restart(self, now: int) -> None:
        self._wake(now)
        with self._tallies.lock:
            self._recall.start_over()
        self._budget: Budget | None = None
        self._step, self._noted_period, self._in_untimed_step = 0, 1, False
        self._issuer = None
        self._begin_span()

    def _step_ended(self, now: int, time: int) -> None:
        if self._in_untimed_step:
            with self._tallies.lock:
                self._tallies.write(time, always=True)

    def _step_begins(self, now: int, step: int) -> None:
        if step == self._step or not self._probe.on:
            return
        self._step = step
        self._works.step_begins()
        if self._budget is None:
            self._budget = Budget(self._loop.recorder, now)
            self._begin_span()
            return
        self._steps += 1
        self._timed += not self._in_untimed_step
        if now >= self._budget.next_review and self._timed:
            self._review(now, self._budget)
        period = self._budget.period
        if period == 1 or is_timed(step, period) or self._must_time():
            self._wake(now)
        elif self.resting or self._rest():
            self._works.watch_waits(False)
            if period != self._noted_period:
                self._loop.note_sampling(period, "it would exceed --max-overhead")
                self._noted_period = period
        self._in_untimed_step = bool(self.resting)

    def _begin_span(self) -> None:
        self._steps = self._timed = 0
        self._calls = [operator.calls for operator in self._operators]

    def _review(self, now: int, budget: Budget) -> None:
        calls = {each: each.calls - before for each, before in zip(self._operators, self._calls)}
        avoidable = sum(count for each, count in calls.items() if each.countable)
        avoidable_share = avoidable / max(sum(calls.values()), 1)
        budget.review(now, self._timed / self._steps, avoidable_share, self._device.felt())
        if self._works.awaits_across_steps:
            budget.period, self._works.awaits_across_steps = 1, False
        self._begin_span()

    def _must_time(self) -> bool:
        # A timed step would not see its wait for a collective of an untimed one.
        return self.barred or self._works.awaits_across_steps or self._loop.profiling

    def _rest(self) -> bool:
        countable = [each for each in self._operators if each.countable]
        if not countable or in_backward() or not self._device.may_rest() or not self._can_recall():
            return False
        kernels = [self._kernels[each] for each in countable]
        kept = [each for each in self._operators if each.calls and not each.countable]
        # What has no future ends only at its wait.
        if all(each.has_future or each.tag is not None for each in kept):
            kernels.append(self._kernels[None])
        if self._issuer not in (None, get_ident()) or not self._remover.take_out(kernels):
            return False
        self.resting = kernels
        with self._tallies.lock:
            self._tallies.begin()
        self._recall.watch()
        return True

    def _can_recall(self) -> bool:
        for own in map(backends.of_group, backends.groups()):
            if own is None:
                return False
            for name, position in zip(own, backends.positions(own)):
                if position and name not in self._has_flight_recorder:
                    self._has_flight_recorder[name] = bool(backends.flight_recorder(name))
        return all(self._has_flight_recorder.values())

    def _wake(self, now: int) -> None:
        if self.resting:
            with self._tallies.lock:
                while self.resting:
                    self.resting.pop().put_back()
                self._tallies.end(now)
            self._works.watch_waits(True)
