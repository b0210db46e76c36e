"""When one GPU reached each point that the host passed.

Each point gets a CUDA event. A thread reads those that are complete, so the log follows the GPU
even while the training thread is blocked.
"""

from __future__ import annotations

import collections
import ctypes
import itertools
import threading
import time
from time import monotonic_ns
from typing import Any, Callable, Hashable

from ... import host, records
from ...guard import Guard
from ...recorder import Recorder
from . import runtime
from .timebase import LOOSE_NS, Timebase

READ_PERIOD_S = 0.1
# An idle stream reaches an event within about 10 us.
IDLE_LIMIT_NS = 200_000
# The scheduler may take the thread away during one.
LEAST_LOOKS = 4
GOOD_NS = 50_000
# A busy stream is watched for this long, in short sleeps, with at most this share of a core. So
# much time's share may be spent at once, as at the start.
BUSY_LIMIT_NS, WATCH_SHARE, WATCH_CREDIT_NS = 100_000_000, 0.002, 10_000_000_000
# CUDA gives elapsed time as a 32-bit float, so the event that it is counted from must be recent.
REFERENCE_AGE_NS = 500_000_000
# CUDA events resolve no more. Times are rounded up to it, as the noise below would not pack.
RESOLUTION_NS = 512
BEHIND_AFTER_NS = 1_000_000_000
LATE_RELAY_NS = 1_000_000
CLOSE_LIMIT_S = 0.5
MAX_PENDING = 1 << 16
# One in so many marks is made twice. The gap between the two is what a mark costs the GPU.
TWIN_PERIOD = 61
PR_SET_TIMERSLACK = 29
RUNS_AHEAD = "here that needs the host to wait for each replay, as by reading the loss"

# The queue of the training stream's marks. Other queues go by any other key.
TRAINING = "training"
_OWN = "own"
# What a mark's event is: ours, a node of a graph, a stand-by for a node, what precedes those, or
# one that takes no time and shows only that the GPU still moves.
POOLED, NODE, RELAY, RELAYS_BEGIN, UNTIMED = range(5)


class Mark:
    """With no event, it is reached together with the mark before it."""

    __slots__ = ("event", "flags", "role", "time")

    def __init__(self, event: Any, time: int, flags: int, role: int) -> None:
        self.event, self.time, self.flags, self.role = event, time, flags, role


class Queue:
    """Marks that are reached in order."""

    def __init__(self) -> None:
        self.marks: collections.deque[Mark] = collections.deque()
        # When the last one was.
        self.reached = 0
        self.relays_late = False


class Clock:
    def __init__(
        self, recorder: Recorder, guard: Guard, device: int, on_read: Callable[[], None]
    ) -> None:
        self._recorder, self._guard, self._on_read = recorder, guard, on_read
        self.device, self.one_queue = device, runtime.has_one_queue()
        self._queues: dict[Hashable, Queue] = collections.defaultdict(Queue)
        self._training = self._queues[TRAINING]
        self._streams: dict[Hashable, Any] = {}
        self._pool: list[Any] = []
        self._marks_read = self._marks_dry = 0
        self._count = self._newest_ns = self._rested_ns = 0
        self._progress_ns, self._behind, self._open = monotonic_ns(), False, True
        self._anchor = Mark(self._record(self.own_stream(_OWN)), 0, 0, POOLED)
        self._timebase = Timebase(monotonic_ns())
        self._reference, self._reference_ns = self._record(self.own_stream(_OWN)), 0
        self._lock = threading.Lock()
        with host.signals_blocked():
            threading.Thread(target=self._follow, name="tracecorr-gpu", daemon=True).start()

    def own_stream(self, key: Hashable) -> Any:
        if key not in self._streams:
            self._streams[key] = runtime.new_stream(self.device)
        return self._streams[key]

    def mark(self, time: int, queue: Hashable, stream: Any, flags: int) -> None:
        marks = self._queues[queue].marks
        if len(marks) >= MAX_PENDING:
            return
        marks.append(Mark(None if stream is None else self._record(stream), time, flags, POOLED))
        self._count += not flags
        if self._count >= TWIN_PERIOD and not flags:
            self._count = 0
            marks.append(Mark(self._record(stream), time, records.TWIN, POOLED))

    def mark_untimed(self, time: int, stream: Any) -> None:
        if len(self._training.marks) < MAX_PENDING:
            event = runtime.new_event()
            event.record(stream)
            self._training.marks.append(Mark(event, time, 0, UNTIMED))

    def expect(self, time: int, queue: Hashable, node: Any, flags: int) -> Mark:
        """A mark whose event a graph, just launched, will record."""
        mark, marks = Mark(node, time, flags, NODE), self._queues[queue].marks
        if len(marks) < MAX_PENDING:
            marks.append(mark)
        return mark

    def rescue(self, expected: dict[Hashable, list[Mark]]) -> None:
        """Call it before a graph is launched again, which overwrites its events.

        For each that the GPU has yet to reach, a stream of ours waits and records another.
        """
        with self._lock:
            self._read()
            for queue, marks in expected.items():
                stream = None
                for mark in marks:
                    if mark.role != NODE or mark.event is None:
                        continue
                    if stream is None:
                        stream = self.own_stream(queue)
                        begin = Mark(self._record(stream), monotonic_ns(), 0, RELAYS_BEGIN)
                        self._insert(self._queues[queue].marks, mark, begin)
                    mark.event.wait(stream)
                    mark.event, mark.role = self._record(stream), RELAY

    def dry_share(self) -> float:
        """At how many of the marks since the last call the GPU had no work left."""
        share = self._marks_dry / self._marks_read if self._marks_read else 1
        self._marks_read = self._marks_dry = 0
        return share

    def await_driver(self) -> None:
        with self._lock:
            if self._open:
                runtime.adopt_thread(self.device)
                runtime.await_driver(self._reference)

    def note_behind(self, time: int) -> None:
        """The GPU has long failed to reach what the host passed then, which need be no mark."""
        with self._lock:
            marks, self._behind = self._training.marks, True
            first = min(marks[0].time, time) if marks else time
            self._recorder.emit(records.BEHIND, monotonic_ns(), first)

    def close(self) -> None:
        """The thread must be out of torch before Python shuts down."""
        self._open = False
        if self._lock.acquire(timeout=CLOSE_LIMIT_S):
            try:
                self._guard.attempt(self._read_unless_capturing)
            finally:
                self._lock.release()

    def _read_unless_capturing(self) -> None:
        if not runtime.is_capturing():
            self._read()

    @staticmethod
    def _insert(marks: collections.deque[Mark], before: Mark, mark: Mark) -> None:
        # From the end, where it is: the host may be thousands of marks ahead.
        at = len(marks) - 1
        while at >= 0 and marks[at] is not before:
            at -= 1
        if at >= 0:
            marks.insert(at, mark)

    def _record(self, stream: Any) -> Any:
        try:
            event = self._pool.pop()
        except IndexError:
            event = runtime.new_event(enable_timing=True)
        event.record(stream)
        return event

    def _follow(self) -> None:
        costs, step = self._recorder.costs, self._guard(self._step)
        with self._lock:
            if self._open:
                self._guard.attempt(runtime.adopt_thread, self.device)
        ctypes.CDLL(None).prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0)  # or a pause lasts 50 us
        while self._open and self._guard.on:
            time.sleep(READ_PERIOD_S)
            began = time.thread_time_ns()
            step()
            costs["training"] += time.thread_time_ns() - began

    def _step(self, now: int) -> None:
        active = any(queue.marks for queue in list(self._queues.values()))
        with self._lock:
            if self._open and active:
                runtime.await_driver(self._reference)
        if active and not self._behind:
            self._tie_clocks(now)
        with self._lock:
            if self._open:
                self._read()
                self._note_if_behind(now)

    def _tie_clocks(self, now: int) -> None:
        """Watches an event complete: a new one on an idle stream or, with one hardware queue,
        where no stream is idle, the training stream's next."""
        error = self._timebase.error(self._newest_ns)
        if not self.one_queue:
            self._watch(now + IDLE_LIMIT_NS, 0, GOOD_NS)
        elif error > GOOD_NS and self._rested_ns <= now:
            began, pause = time.thread_time_ns(), min(error, LOOSE_NS) // 2
            self._watch(now + BUSY_LIMIT_NS, pause / 1e9, min(error, LOOSE_NS))
            rest = int((time.thread_time_ns() - began) / WATCH_SHARE)
            self._rested_ns = max(self._rested_ns, now - WATCH_CREDIT_NS) + rest

    def _watch(self, deadline: int, pause_s: float, wanted_ns: int) -> None:
        watched, pending = None, 0
        for turn in itertools.count(1):
            with self._lock:
                if not self._open or not self._reference.query():
                    return
                if watched is None or watched.event is None:
                    watched, pending = self._next_to_watch()
                asked = monotonic_ns()
                if watched is None or not watched.event.query():
                    pending = asked
                else:
                    seen = monotonic_ns()
                    self._timebase.read(self._device_ns(watched.event), pending, seen)
                    if seen - pending <= 2 * wanted_ns:
                        return
                    watched = None
            if asked >= deadline and turn >= LEAST_LOOKS:
                return
            if pause_s:
                time.sleep(pause_s)

    def _next_to_watch(self) -> tuple[Mark | None, int]:
        """And a time at which it was pending."""
        if not self.one_queue:
            now = monotonic_ns()
            self._anchor.event.record(self.own_stream(_OWN))
            return self._anchor, now
        marks, now = self._training.marks, monotonic_ns()
        # Those that are complete come first, so a bisection finds the first that is not.
        timed = [mark for mark in list(marks) if mark.event is not None and mark.role != UNTIMED]
        low, high = 0, len(timed)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if timed[middle].event.query() else (low, middle)
        return (timed[low] if low < len(timed) else None), now

    def _note_if_behind(self, now: int) -> None:
        marks = self._training.marks
        if not marks or self._behind:
            return
        if now - max(self._progress_ns, marks[0].time) >= BEHIND_AFTER_NS:
            self._behind = True
            self._recorder.emit(records.BEHIND, now, marks[0].time)

    def _read(self) -> None:
        for queue in list(self._queues.values()):
            self._read_queue(queue)
        self._on_read()

    def _read_queue(self, queue: Queue) -> None:
        marks = queue.marks
        if not marks or not self._reference.query():
            return
        while marks and (marks[0].event is None or marks[0].event.query()):
            mark, seen = marks.popleft(), monotonic_ns()
            if mark.event is None:
                self._write(mark, max(queue.reached, mark.time), seen)
                continue
            if mark.role == UNTIMED:
                if self._behind:
                    self._recorder.emit(records.BEHIND, seen)
                self._progress_ns, self._behind = seen, False
                continue
            reached = self._when(mark, seen)
            if mark.role == RELAYS_BEGIN:
                # Our stream shares a hardware queue with the graph, and moved only after it.
                queue.relays_late = reached - max(mark.time, queue.reached) > LATE_RELAY_NS
                if queue.relays_late:
                    self._recorder.warn_once("graphs_unseen", RUNS_AHEAD)
            elif not (mark.role == RELAY and queue.relays_late):
                queue.reached = reached
                self._marks_read += 1
                self._marks_dry += reached - mark.time < records.BACKLOG_NS
                self._write(mark, reached, seen)

    def _device_ns(self, event: Any) -> int:
        elapsed_ms: float = self._reference.elapsed_time(event)
        self._newest_ns = self._reference_ns + round(elapsed_ms * 1e6)
        return self._newest_ns

    def _when(self, mark: Mark, seen: int) -> int:
        event, mark.event = mark.event, None
        device = self._device_ns(event)
        if mark.role != NODE:
            if device - self._reference_ns > REFERENCE_AGE_NS:
                event, self._reference, self._reference_ns = self._reference, event, device
            self._pool.append(event)
        return self._timebase.convert(device, mark.time, seen)

    def _write(self, mark: Mark, reached: int, now: int) -> None:
        self._progress_ns, self._behind = now, False
        error = self._timebase.error(self._newest_ns)
        reached, error = reached + -reached % RESOLUTION_NS, error + -error % RESOLUTION_NS
        self._recorder.emit(records.DEVICE, mark.time, reached, error, flags=mark.flags)
