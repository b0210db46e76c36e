"""Keeps to the budget by timing collectives in only some steps.

Half of their cost is the crossing into our kernel, so for an untimed step the kernels are taken
out. Whatever might then go uncounted, or pass for work in a timed step, keeps every step timed.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence

from .. import records
from ..budget import Budget
from ..channels import Group
from ..guard import Guard
from ..loop import Loop
from ..schedule import is_timed
from . import untimed
from .kernels import Kernel, switch
from .operators import Operator
from .works import Works

MISSES_TO_TELL = 4


class Sampler:
    def __init__(
        self,
        loop: Loop,
        probe: Guard,
        works: Works,
        operators: Sequence[Operator],
        wait_tensor: Kernel,
        group_of: Callable[[Any], Group],
    ) -> None:
        self._loop, self._probe, self._works = loop, probe, works
        self._operators, self._wait_tensor = operators, wait_tensor
        guard = Guard(loop.recorder, "collectives", account="within a hook")
        guard.on_fault = lambda: setattr(probe, "on", False)
        self.untimed = untimed.Untimed(loop, guard, group_of)
        self.step_ended = guard(lambda _, time: self.untimed.step_ended(time))
        self.step_begins, self.restart = guard(self._step_begins), guard(self._restart)
        self.leaving = guard(self.untimed.leaving)
        # The kernels that are out.
        self.resting: list[Kernel] = []
        # The job has communicated from another thread, or in a group that torch does not list.
        self.barred = False
        self._has_flight_recorder: bool | None = None
        self._restart(0)

    def before_recorded(self, operator: Operator, process_group: Any, flags: int) -> int | None:
        """For a call in an untimed step or from another thread, and now and then for any other.

        Gives the group's own sequence number, if it is to be checked that the call adds one to it.
        """
        self.barred |= bool(flags & records.OTHER_THREAD)
        if self.resting:
            self.untimed.before_recorded(process_group)
            self._works.watch_waits(True)
        check = operator.countable is not False and not (self.barred or flags & records.ON_DEVICE)
        return untimed.position(process_group) if check and untimed.is_gloo(process_group) else None

    def after_recorded(self, operator: Operator, process_group: Any, before: int | None) -> None:
        if before is not None:
            operator.countable = untimed.position(process_group) == before + 1
        if self.resting:
            self.untimed.after_recorded(process_group)

    def _restart(self, now: int) -> None:
        self._budget: Budget | None = None
        self._step = self._noted_period = self._overdue = 0
        self._begin_span()
        if self.resting:
            self._wake(now)
        if self.resting:
            self.untimed.begin()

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
        self._timed += not self.resting
        if now >= self._budget.next_review and self._timed:
            self._review(now, self._budget)
        period = self._budget.period
        wanted = is_timed(step, period) or self._must_time()
        if not wanted:
            if not self.resting:
                self._rest()
            if self.resting and period > self._noted_period:
                self._note(period)
        elif self.resting:
            self._wake(now)

    def _begin_span(self) -> None:
        self._steps = self._timed = 0
        self._calls = [operator.calls for operator in self._operators]

    def _review(self, now: int, budget: Budget) -> None:
        calls = {each: each.calls - before for each, before in zip(self._operators, self._calls)}
        avoidable = sum(count for each, count in calls.items() if each.countable)
        budget.review(now, self._timed / self._steps, avoidable / max(sum(calls.values()), 1))
        if self._works.awaits_across_steps:
            budget.period, self._works.awaits_across_steps = 1, False
        self._begin_span()

    def _must_time(self) -> bool:
        loop = self._loop
        # A timed step would not see its wait for a collective of an untimed one.
        return bool(self.barred or self._works.awaits_across_steps or loop.profiling or loop.device)

    def _rest(self) -> None:
        if not all(map(untimed.is_gloo, untimed.groups())):
            return
        if self._has_flight_recorder is None:
            self._has_flight_recorder = bool(untimed.flight_recorder())
        kernels = [each.kernel for each in self._operators if each.countable]
        kept = [each for each in self._operators if each.calls and not each.countable]
        if not kernels or not self._has_flight_recorder:
            return
        # What has no future ends only at its wait.
        if all(each.has_future or each.tag is not None for each in kept):
            kernels.append(self._wait_tensor)
        if switch(kernels, present=False):
            self.resting = kernels
            self.untimed.begin()
            self._works.watch_waits(any(each.tag is not None for each in kept))

    def _wake(self, now: int) -> None:
        if switch(self.resting, present=True):
            self.resting, self._overdue = [], 0
            self.untimed.end(now)
            self._works.watch_waits(True)
            return
        self._overdue += 1
        if self._overdue == MISSES_TO_TELL:
            detail = "steps that were to be timed were not, as another thread of the job was busy"
            self._loop.recorder.note("warning", code="steps_sampled", detail=detail)

    def _note(self, period: int) -> None:
        self._noted_period, recorder = period, self._loop.recorder
        recorder.note("sampling", period=period)
        budget = f"--max-overhead {recorder.settings.max_overhead:g}"
        detail = f"after the first minute, 1 step in {period} was timed, to keep to {budget}"
        recorder.note("warning", code="steps_sampled", detail=detail)
