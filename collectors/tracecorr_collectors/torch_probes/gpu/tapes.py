"""Where marks and records go: to the log, or, while a CUDA graph is captured, to its script."""

from __future__ import annotations

import abc
from typing import Any, Callable, Hashable, Sequence

from ... import records
from ...loop import Loop
from ...schedule import is_timed
from . import runtime
from .clock import TRAINING, Clock, Mark
from .lanes import Lanes

# Writes a communication's ISSUE record, given its time and details, and gives its id.
Issue = Callable[..., int]
ONE_QUEUE_PERIOD = 8


class Tape(abc.ABC):
    """`training` is the stream that the loop computes on. All others are side streams."""

    def __init__(self, loop: Loop, clock: Clock, training: Any) -> None:
        self._loop, self.clock, self.training = loop, clock, training
        self.lanes = Lanes()
        # Whether a side stream has waited for the training stream since the last mark there.
        self.handed_over = False

    def current(self) -> Any:
        return runtime.current_stream(self.clock.device)

    def trains_on(self, stream: Any) -> bool:
        return bool(stream.stream_id == self.training.stream_id)

    def mark(self, time: int, stream: Any = None) -> None:
        if stream is None or self.trains_on(stream):
            self.handed_over = False
            self._mark(time, TRAINING, self.training, 0)
        elif self.clock.one_queue:
            # An event there would hold up the training stream, whose last mark is the best guess.
            self._mark(time, TRAINING, None, records.SIDE_STREAM)
        else:
            self._mark(time, stream.stream_id, stream, records.SIDE_STREAM)

    def side_stream_runs(self) -> None:  # noqa: B027
        """Call it as a collective is issued on one."""

    @abc.abstractmethod
    def issue(self, time: int, issue: Issue, details: Sequence[Any]) -> int: ...

    @abc.abstractmethod
    def ended(self, kind: int, time: int, start: int, refs: Sequence[int], flags: int = 0) -> None:
        """Writes a DONE or an AWAIT record for each communication."""

    @abc.abstractmethod
    def _mark(self, time: int, queue: Hashable, stream: Any, flags: int) -> None: ...


class Live(Tape):
    """With one hardware queue, our marks hold back a collective that a side stream would start
    ahead of the training stream, as FSDP's prefetches do. Then only some steps are timed."""

    sampling = resting = False

    def side_stream_runs(self) -> None:
        if self.clock.one_queue and not self.handed_over and not self.sampling:
            self.sampling = True
            why = "with CUDA_DEVICE_MAX_CONNECTIONS=1, marks hold prefetches back"
            self._loop.note_sampling(ONE_QUEUE_PERIOD, why, one_queue=True)

    def step_ended(self, time: int) -> None:
        if self.resting:
            self.clock.mark(time, TRAINING, self.training, 0)

    def step_begins(self, step: int) -> None:
        self.resting = self.sampling and not is_timed(step, ONE_QUEUE_PERIOD)

    def issue(self, time: int, issue: Issue, details: Sequence[Any]) -> int:
        return issue(time, *details)

    def ended(self, kind: int, time: int, start: int, refs: Sequence[int], flags: int = 0) -> None:
        for ref in refs:
            self._loop.recorder.emit(kind, time, start, -1, ref, flags=flags)

    def _mark(self, time: int, queue: Hashable, stream: Any, flags: int) -> None:
        if not self.resting:
            self.clock.mark(time, queue, stream, flags)
        elif not flags:
            self.clock.mark_untimed(time, stream)


class Script(Tape):
    """What the job did while a graph was captured. None of it happens until a replay, and then
    all of it does, with no Python call to see. Marks become event nodes of the graph."""

    def __init__(self, loop: Loop, clock: Clock, training: Any, began: int) -> None:
        super().__init__(loop, clock, training)
        self.began, self.communicates = began, False
        # Why it gets no nodes, if so.
        self.untimed = ""
        self._nodes: list[tuple[int, Hashable, Any, int]] = []
        # Each with whether it belongs to the loop, and not to a communication.
        self._actions: list[tuple[bool, Callable[[], object]]] = []
        self._expected: dict[Hashable, list[Mark]] = {}
        # From the times and ids of the capture to those of the replay under way.
        self._times: dict[int, int] = {}
        self._refs: dict[int, int] = {}

    def later(self, action: Callable[..., object], time: int, *args: Any) -> None:
        """At each replay, calls `action` with the time there."""
        self._add(True, lambda: action(self._times[time], *args), time)

    def phase(self, start: int, end: int, name: int, flags: int) -> None:
        def write() -> None:
            emit, begun = self._loop.recorder.emit, self._times[start]
            emit(records.BEGIN, begun, name=name, flags=flags)
            emit(records.END, self._times[end], begun, name=name, flags=flags)

        self._add(True, write, start, end)

    def issue(self, time: int, issue: Issue, details: Sequence[Any]) -> int:
        ref, self.communicates = next(self._loop.recorder.refs), True

        def write() -> None:
            self._refs[ref] = issue(self._times[time], *details)

        self._add(False, write, time)
        return ref

    def ended(self, kind: int, time: int, start: int, refs: Sequence[int], flags: int = 0) -> None:
        def write() -> None:
            emit, times = self._loop.recorder.emit, self._times
            for ref in refs:
                emit(kind, times[time], times[start], -1, self._refs[ref], flags=flags)

        self._add(False, write, time, start)

    def before_replay(self) -> None:
        expected, self._expected = self._expected, {}
        if expected:
            self.clock.rescue(expected)

    def replayed(self, launched: int, of_loop: bool) -> None:
        """Records are tied to each other by their times, so each gets a nanosecond of its own."""
        self._times = {time: launched + 1 + at for at, time in enumerate(sorted(self._times))}
        for time, queue, node, flags in self._nodes:
            mark = self.clock.expect(self._times[time], queue, node, flags)
            self._expected.setdefault(queue, []).append(mark)
        for in_loop, action in self._actions:
            if of_loop or not in_loop:
                action()

    def _add(self, in_loop: bool, action: Callable[[], object], *times: int) -> None:
        self._actions.append((in_loop, action))
        self._times.update(dict.fromkeys(times, 0))

    def _mark(self, time: int, queue: Hashable, stream: Any, flags: int) -> None:
        if self.untimed:
            return
        node = None
        if stream is not None:
            node = runtime.new_event(enable_timing=True, external=True)
            node.record(stream)
        # A branch runs apart from the stream that it was captured on, so it has its own queue.
        self._nodes.append((time, queue if queue == TRAINING else ("branch", queue), node, flags))
        self._times[time] = 0
