"""Samples each rank's training thread and, in turn, the workers that make its data."""

from __future__ import annotations

import collections
import contextlib
import re
import socket
import struct
import time
from typing import NamedTuple

from ..pystacks.offer import described
from ..pystacks.process import Frame, Gone, Process
from ..pystacks.writer import Writer
from ..recorder import Recorder
from . import sampling
from .joining import own_peer

# A short job needs more samples a second than a long one.
EARLY_S, EARLY_FACTOR = 90, 3
THREADS_KEPT_S = 1.0
MAX_WORKERS = 64
# On a busy host, a worker that has connected may not run again for a while.
CALL_PATIENCE_S = 5
# The samples of so long are kept at hand, for `tracecorr stacks`.
LATEST_S = 5.0

# A worker with no other frames than these has nothing to do.
_IDLE = re.compile(
    r"/(threading|queue|selectors|socket|multiprocessing/\w+|concurrent/futures/\w+"
    r"|data/_utils/(worker|pin_memory))\.py$"
)
_DESCRIPTOR = struct.Struct("i")


class Sample(NamedTuple):
    time: int
    worker: int
    stack: list[Frame]


class Sampled:
    """One rank."""

    def __init__(self, process: Process, calls: socket.socket) -> None:
        self._process, self._calls = process, calls
        calls.setblocking(False)
        self.training = 0
        self._threads: dict[int, int] = {}
        # Those that Python started. The others are C++'s, such as autograd's.
        self._of_python: set[int] = set()
        self._workers: list[Process] = []
        # Workers that have yet to speak, and until when they may.
        self._calling: dict[socket.socket, float] = {}
        self._listed_at, self._turn = 0.0, 0
        self.latest: collections.deque[Sample] = collections.deque()

    def keep(self, sample: Sample) -> None:
        self.latest.append(sample)
        while self.latest[0].time < sample.time - LATEST_S * 1e9:
            self.latest.popleft()

    def close(self) -> None:
        for call in (self._calls, *self._calling):
            call.close()
        for each in (self._process, *self._workers):
            each.close()

    def own_stack(self) -> list[Frame] | None:
        if time.monotonic() - self._listed_at > THREADS_KEPT_S:
            self._list()
        if self.training not in self._threads:
            return None
        stack = self._process.stack(self._threads[self.training])
        # On a GPU, the Python code of a backward pass runs on one of autograd's threads.
        if stack and stack[-1][2].endswith("backward"):
            foreign = (at for at in self._others() if at not in self._of_python)
            stack += next(filter(None, map(self._process.stack, foreign)), [])
        return stack

    def worker_stack(self) -> tuple[int, int, list[Frame]] | None:
        """A worker's number, how many take turns, and its stack if it is at work.

        With no worker processes, the rank's other threads may be what loads its data.
        """
        self._meet_workers()
        workers = [(each, each.oldest_thread) for each in self._workers]
        workers = workers or [(self._process, at) for at in self._others() if at in self._of_python]
        if not workers:
            return None
        self._turn = (self._turn + 1) % len(workers)
        process, thread = workers[self._turn]
        try:
            stack = process.stack(thread) or []
        except Gone:
            self._list()
            return None
        if process is not self._process:
            # A forked worker still has its rank's frames, and only those as it ends.
            starts = [at for at, frame in enumerate(stack) if frame[2] == "_worker_loop"]
            stack = stack[starts[-1] :] if starts else []
        if all(_IDLE.search(frame[0]) for frame in stack):
            return None
        return self._turn + 1, len(workers), stack

    def _others(self) -> list[int]:
        main = self._process.oldest_thread
        return [at for each, at in self._threads.items() if each != self.training and at != main]

    def _list(self) -> None:
        self._threads, self._listed_at = self._process.threads(), time.monotonic()
        self._of_python.intersection_update(self._threads.values())
        for thread in set(self._others()) - self._of_python:
            if any(frame[2] == "_bootstrap" for frame in (self._process.stack(thread) or ())[:1]):
                self._of_python.add(thread)
        for worker in list(self._workers):
            try:
                worker.threads()
            except Gone:
                self._workers.remove(worker)
                worker.close()

    def _meet_workers(self) -> None:
        with contextlib.suppress(OSError):
            while len(self._calling) < MAX_WORKERS:
                self._calling[self._calls.accept()[0]] = time.monotonic() + CALL_PATIENCE_S
        for call, until in list(self._calling.items()):
            if self._answered(call) or time.monotonic() > until:
                del self._calling[call]
                call.close()

    def _answered(self, call: socket.socket) -> bool:
        try:
            call.setblocking(False)
            if own_peer(call) is not None and len(self._workers) < MAX_WORKERS:
                said, rights, _, _ = call.recvmsg(4096, socket.CMSG_SPACE(_DESCRIPTOR.size))
                if rights:
                    (memory,) = _DESCRIPTOR.unpack(rights[0][2])
                    self._workers.append(described(said.decode(), memory))
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True


class StackSamples:
    def __init__(self, recorder: Recorder) -> None:
        self._writer, self._hz = Writer(recorder), recorder.settings.stack_hz
        self._ranks: dict[int, Sampled] = {}
        # Only the sampling thread may close a descriptor that it reads.
        self._replaced: list[Sampled] = []
        self._early_until = time.monotonic() + EARLY_S
        sampling.every(recorder, "stacks", self._period_s, self._sample, "stacks_off")

    def watch(self, pid: int, description: str, memory: int, calls: int) -> None:
        old = self._ranks.get(pid)
        self._ranks[pid] = Sampled(described(description, memory), socket.socket(fileno=calls))
        self._replaced += [old] if old else []

    def trains_on(self, pid: int, thread: int) -> None:
        if rank := self._ranks.get(pid):
            rank.training = thread

    def remove(self, pid: int) -> None:
        old = self._ranks.pop(pid, None)
        self._replaced += [old] if old else []

    def latest(self, pid: int) -> list[Sample]:
        rank = self._ranks.get(pid)
        return list(rank.latest) if rank else []

    def _period_s(self) -> float:
        return 1 / self._hz / (EARLY_FACTOR if time.monotonic() < self._early_until else 1)

    def _sample(self) -> None:
        while self._replaced:
            self._replaced.pop().close()
        weight_ns = round(self._period_s() * 1e9)
        for pid, rank in list(self._ranks.items()):
            with contextlib.suppress(Gone):
                now, stack = time.monotonic_ns(), rank.own_stack()
                if stack:
                    self._writer.sample(now, pid, 0, weight_ns, stack)
                    rank.keep(Sample(now, 0, stack))
                if found := rank.worker_stack():
                    worker, turns, stack = found
                    self._writer.sample(now, pid, worker, weight_ns * turns, stack)
                    rank.keep(Sample(now, worker, stack))
