"""Answers the owner's questions: where this host's ranks are, and how a profiler window went.

A question has any of these fields. None of them is ever more than a name to compare or a number.

    stacks   whether the latest samples are wanted
    window   the first step and the stop of a window to take, and `force` as in `tracecorr profile`
    order    a number for that request, so that it can be repeated until every host has heard
    to       the agents that are to answer, or null for all
    via      the agent that is to pass it on over TCP, to all but those in `skip`
"""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import math
import os
import random
import threading
import time
from typing import Any, Callable

from .. import host, sinks, windows
from ..guard import Guard
from ..pystacks.process import Frame
from ..questions import QUESTION, Questions
from ..recorder import Recorder
from . import calls, lifeline
from .calls import Message
from .positions import Position
from .stack_samples import LATEST_S, Sample, StackSamples

# Each look at a file server is a call to it. One question is often followed by more.
LOCAL_PERIOD_S, REMOTE_PERIOD_S, ASKED_PERIOD_S, ASKED_S = 0.4, 1.0, 0.1, 10.0
FOLLOW_PERIOD_S = 1.0
# Without stacks, a rank's phase is looked up at so many moments.
MOMENTS = 50
ORDERS_KEPT = 64

# Given a question, the agents to leave out, and what to do with each answer.
PassOn = Callable[[Message, "set[str]", Callable[[Message], None]], None]


class Answering:
    """It has a thread of its own, since a file server may block."""

    def __init__(
        self, recorder: Recorder, stacks: StackSamples | None, tell: Callable[[int, str], None]
    ) -> None:
        self._settings, self._stacks, self._tell = recorder.settings, stacks, tell
        self._name = os.path.basename(recorder.path)
        # A file server or a container may know this user by another number.
        log = recorder.descriptor()
        owner = os.geteuid() if log is None else os.fstat(log).st_uid
        self._questions = Questions(self._settings.folder, owner)
        self._news: collections.deque[tuple[int, int | None]] = collections.deque()
        self._ranks: dict[int, Position] = {}
        self._answered: set[str] = set()
        self._orders: collections.deque[int] = collections.deque(maxlen=ORDERS_KEPT)
        self._asked_at = -math.inf
        self._lock = threading.Lock()
        self.pass_on: PassOn | None = None
        guard = Guard(recorder, "questions", warning="questions_off")
        threading.Thread(target=guard.attempt, args=[self._run], daemon=True).start()

    def add(self, pid: int, log: int) -> None:
        self._news.append((pid, log))

    def remove(self, pid: int) -> None:
        self._news.append((pid, None))

    def answer(self, question: Message) -> Message:
        """Any thread may call it. It is empty if this agent has nothing to say."""
        if question.get("to") is not None and self._name not in question["to"]:
            return {}
        with self._lock:
            self._follow()
            self._follow()
            ranks = {pid: rank for pid, rank in self._ranks.items() if rank.identity}
            if question.get("window") is not None and question["order"] not in self._orders:
                self._orders.append(question["order"])
                first, stop = question["window"]
                self._order(ranks, first, stop, question.get("force") is True)
            frames: dict[Frame, int] = {}
            found = [self._of(pid, rank) for pid, rank in ranks.items()]
            for (pid, rank), own in zip(ranks.items(), found if question.get("stacks") else ()):
                own["samples"] = self._samples(pid, rank, frames)
        if not found:
            return {}
        return {
            "agent": self._name,
            "host": host.name(),
            "folder": self._settings.folder,
            "stack_hz": self._settings.stack_hz,
            "ranks": found,
            "frames": list(frames),
        }

    def _run(self) -> None:
        usual_s = LOCAL_PERIOD_S if sinks.is_local(self._settings.folder) else REMOTE_PERIOD_S
        followed_at = -math.inf
        while True:
            with contextlib.suppress(OSError):
                if time.monotonic() > followed_at + FOLLOW_PERIOD_S:
                    followed_at = time.monotonic()
                    with self._lock:
                        self._follow()
                self._look()
            time.sleep(ASKED_PERIOD_S if time.monotonic() < self._asked_at + ASKED_S else usual_s)

    def _follow(self) -> None:
        while self._news:
            pid, log = self._news.popleft()
            if pid in self._ranks:
                self._ranks.pop(pid).close()
            if log is not None:
                self._ranks[pid] = Position(log)
        for rank in self._ranks.values():
            rank.follow()

    def _look(self) -> None:
        names = self._questions.names() if self._ranks else []
        self._answered.intersection_update(names)
        for name in set(names) - self._answered:
            with contextlib.suppress(*calls.FAILURES):
                content = self._questions.read(name, QUESTION)
                self._answered.add(name)
                self._asked_at = time.monotonic()
                question = dict(json.loads(content))
                if self.pass_on and question.get("via") == self._name:
                    skip = {self._name, *question["skip"]}
                    self.pass_on(question, skip, functools.partial(self._put, name))
                self._put(name, self.answer(question))

    def _put(self, question: str, answer: Message) -> None:
        if answer:
            self._questions.write(question, answer["agent"], answer)

    def _order(self, ranks: dict[int, Position], first: Any, stop: Any, force: bool) -> None:
        if not windows.is_bounded(first, stop):
            return
        for pid, rank in ranks.items():
            if not rank.outcomes.get((first, stop), {}).get("file"):
                rank.outcomes.pop((first, stop), None)  # an earlier refusal is no answer to this
                self._tell(pid, f"{lifeline.PROFILE} {first} {stop} {int(force)}")

    def _of(self, pid: int, rank: Position) -> Message:
        now = time.monotonic_ns()
        return {
            **rank.identity,
            **rank.pace(now),
            "stopped": host.stat(pid)[:1] in (["T"], ["t"]),
            "outcomes": list(rank.outcomes.values()),
            "profiled_ago_s": rank.profiled_ns and (now - rank.profiled_ns) / 1e9,
        }

    def _samples(self, pid: int, rank: Position, frames: dict[Frame, int]) -> list[Any]:
        """Each as its age, worker, phase, and the numbers of its frames."""
        now, taken = time.monotonic_ns(), self._stacks.latest(pid) if self._stacks else []
        if all(each.worker for each in taken):
            ages = (random.uniform(0, LATEST_S) for _ in range(MOMENTS))
            taken = [Sample(now - round(age * 1e9), 0, []) for age in ages]
        return [
            [
                round((now - each.time) / 1e9, 3),
                each.worker,
                phase,
                [frames.setdefault(frame, len(frames)) for frame in each.stack],
            ]
            for each, phase in zip(taken, rank.phases_at([each.time for each in taken]))
        ]
