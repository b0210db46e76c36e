"""Lets the speaker see the hosts that do not share its run folder, and lets them hear it.

Every agent gives its address to the job's first. While a host's wrapper speaks, its agent calls
those whose logs it cannot see. A call takes them the beat, the open alerts and all the addresses,
so that any of them can take over, and brings their new records back. Nothing here runs on a thread
of the watchdog or the probes. The same calls take the owner's questions to those hosts.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import queue
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable

from .. import host, records
from ..settings import Settings
from ..speaking import Beat, Speaking, lives
from . import calls
from .calls import Message
from .mirror import Mirror
from .recent import MOST_SHARE, Recent

PERIOD_S, IDLE_PERIOD_S = 0.5, 1.0
CALLERS, ANSWERERS = 16, 4
PATIENCE_S = 3.0
# A speaker whose beat stands still for this long has stopped.
STOPPED_S = 3.0
# A host that does not answer is called less and less often, down to this.
RETRY_S = 30.0
# After this long, its copy goes if the job takes steps without it, or the monitor would wait.
STALE_S = 8.0
# The hosts divide this many bytes, but each needs some for a few of its steps.
ALL_SHARES, LEAST_SHARE = 128 << 20, 4 << 20
# After its last rank, an agent keeps its wrapper in touch until that ends or the job has restarted.
LINGER_S, LAST_CALL_S = 600.0, 2.0


class _Peer:
    """What the speaker's agent knows of another. While it is `busy`, only its caller changes it."""

    def __init__(self, address: tuple[str, int], mirror: Mirror) -> None:
        self.address, self.mirror = address, mirror
        self.busy, self.turn, self.due = False, 0, 0.0
        self.reached, self.failures = time.monotonic(), 0
        # This host's steps when the copy went stale.
        self.stale_at: int | None = None
        self.told: Message = {}


class Mirroring:
    def __init__(self, settings: Settings, log: str, config: dict[str, Any]) -> None:
        """`log` is the path of the agent's own, whose name stands for the agent."""
        self._folder, self._launch = Path(settings.folder), settings.launch
        self._files = Speaking(self._folder, self._launch)
        self._secret, self._master = bytes.fromhex(config["secret"]), config["master"]
        self._name, self._first = os.path.basename(log), config["first"]
        self._own = {self._name: config["address"]}
        self._addresses: dict[str, Any] = dict(self._own)
        self.recent = Recent(self._folder / f"{records.EXIT_PREFIX}{self._launch}.json")
        self._wrapper: int | None = None
        self._peers: dict[str, _Peer] = {}
        self._sharing = {self._name}
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._callers = 0
        self._greeting_due, self._greeted, self._began = 0.0, False, time.monotonic()
        # Our wrapper's last beat and the last that a caller brought, and when each came.
        self._beat: Beat | None = None
        self._heard: Beat | None = None
        self._beat_at = self._heard_at = self._drained_at = -math.inf
        self._alerts = ""
        self._linked = self._closed = False
        self._lock = threading.Lock()
        self.on_question: Callable[[Message], Message] = lambda question: {}
        listener = socket.socket(fileno=config["mirroring"])
        for _ in range(ANSWERERS):
            _start(calls.serve, listener, self._secret, self._answer)
        _start(self._run)

    def close(self) -> None:
        """The last rank has gone. How it went, and who is to tell, has yet to get around."""
        ended = time.monotonic()
        while self._is_needed() and time.monotonic() < ended + LINGER_S:
            time.sleep(PERIOD_S / 5)
        ended = time.monotonic()
        while self._drained_at < ended and time.monotonic() < self._heard_at + LAST_CALL_S:
            if time.monotonic() > ended + LAST_CALL_S:
                break
            time.sleep(PERIOD_S / 10)
        with self._lock:
            self._closed = True
        if self._linked:
            shutil.rmtree(self._files.copies(os.getpid()), ignore_errors=True)
            if not lives(self._wrapper or 0):
                self._files.clear()
            elif self._is_needed():  # the command has gone on to something else
                shutil.rmtree(self._files.mirror, ignore_errors=True)

    def pass_on(self, question: Message, skip: set[str], keep: Callable[[Message], None]) -> None:
        """Asks the agents that are not in `skip`, without waiting for them."""

        def ask(address: Any) -> None:
            with contextlib.suppress(*calls.FAILURES):
                keep(self._call(address, {"question": question}))

        def ask_all() -> None:
            if self._first and not question.get("to"):
                with contextlib.suppress(*calls.FAILURES):
                    greeting = {"addresses": self._own, "known": len(self._addresses)}
                    self._addresses.update(self._call(self._first, greeting)["addresses"])
            addresses = self._addresses.copy()
            names = set(question.get("to") or addresses).intersection(addresses) - skip
            with ThreadPoolExecutor(CALLERS) as callers:
                callers.map(ask, [addresses[name] for name in names])

        with contextlib.suppress(RuntimeError):  # under a limit on threads
            _start(ask_all)

    def _is_needed(self) -> bool:
        return self._linked and self._files.agent() == os.getpid() and lives(self._wrapper or 0)

    def _run(self) -> None:
        try:
            self._wrapper = self._own_wrapper()
            while True:
                with contextlib.suppress(OSError):
                    self._look()
                time.sleep(PERIOD_S if self._linked else IDLE_PERIOD_S)
        finally:
            if self._is_needed():
                self._files.name_agent(0)

    def _own_wrapper(self) -> int | None:
        """None if it runs on another host, as when it wraps a launcher that uses ssh."""
        with contextlib.suppress(ValueError, LookupError):
            name = f"{records.MANIFEST_PREFIX}{self._launch}.json"
            manifest = json.loads(host.read(str(self._folder / name)))
            return int(manifest["pid"]) if manifest["clock"] == host.clock_id() else None
        return None

    def _speaks(self) -> bool:
        return time.monotonic() < self._beat_at + STOPPED_S

    def _look(self) -> None:
        now, beat = time.monotonic(), self._files.beat() if self._wrapper else None
        replaced = self._linked and self._files.agent() != os.getpid()
        if beat is None or (beat.launch == self._launch and beat != self._beat):
            self._beat, self._beat_at = beat, now if beat else self._beat_at
        speaks = self._speaks() and not replaced
        if self._first and now >= self._greeting_due and (speaks or not self._greeted):
            self._greeting_due = math.inf
            self._hand_out(self._greet)
        if speaks:
            self._alerts = host.read(str(self._files.handover))
            self._call_all()
        for name, peer in list(self._peers.items()):
            if not peer.busy and (not speaks or name in self._sharing):
                self._peers.pop(name).mirror.drop()
        self.recent.follow()

    def _hand_out(self, task: Callable[[], None]) -> None:
        def work() -> None:
            while True:
                self._tasks.get()()

        self._tasks.put(task)
        if self._callers < min(len(self._peers) + 1, CALLERS):
            self._callers += 1
            _start(work)

    def _greet(self) -> None:
        """Only a speaker needs the others' addresses."""
        with contextlib.suppress(*calls.FAILURES):
            known = len(self._addresses) if self._speaks() else None
            answer = self._call(self._first, {"addresses": self._own, "known": known})
            self._addresses.update(answer["addresses"])
            self._greeted = True
        now = time.monotonic()
        self._greeting_due = now + min((now - self._began) / 10, RETRY_S)

    def _call_all(self) -> None:
        turn, now = 0, time.monotonic()
        # Calls that go unanswered take long, and must leave callers for the others.
        retries = CALLERS // 2 - sum(p.busy and p.failures > 0 for p in self._peers.values())
        for name, address in sorted(self._addresses.copy().items()):
            # Each time, as a file server may be late to show another host's log.
            if name in self._sharing or (self._folder / os.path.basename(name)).exists():
                self._sharing.add(name)
                continue
            if name not in self._peers:
                self._peers[name] = _Peer(address, Mirror(self._files.copies(os.getpid()), name))
            peer = self._peers[name]
            peer.turn, turn = turn, turn + (not peer.failures)
            if not peer.busy and now >= peer.due and (retries > 0 or not peer.failures):
                peer.busy, retries = True, retries - (peer.failures > 0)
                self._hand_out(functools.partial(self._visit, peer))

    def _visit(self, peer: _Peer) -> None:
        try:
            while self._fetch(peer) and self._speaks():
                pass
            peer.reached, peer.failures, peer.stale_at = time.monotonic(), 0, None
        except calls.FAILURES:
            now = time.monotonic()
            peer.failures += 1
            peer.due = now + min((now - peer.reached) / 10, RETRY_S)
            if now > peer.reached + STALE_S and peer.stale_at is None:
                peer.stale_at = self.recent.steps
            if peer.stale_at is not None and self.recent.steps > peer.stale_at:
                peer.mirror.drop()
        finally:
            peer.busy = False

    def _fetch(self, peer: _Peer) -> bool:
        """Whether there is more."""
        share = min(max(ALL_SHARES // max(len(self._peers), 1), LEAST_SHARE), MOST_SHARE)
        news: Message = {"addresses": self._addresses.copy(), "alerts": self._alerts}
        question = {key: value for key, value in news.items() if peer.told.get(key) != value}
        question.update(beat=self._beat, turn=peer.turn, share=share)
        answer = self._call(peer.address, {**question, "offsets": peer.mirror.wanted(share)})
        if "logs" not in answer:
            raise ConnectionRefusedError("it listens to another speaker")
        peer.told = news
        self._link()
        if answer["alerts"] and not self._files.handover.exists():
            self._keep(answer["alerts"])
        try:
            peer.mirror.add(answer, share)
        except calls.FAILURES:
            # It has heard us, and must go on hearing us, though we cannot keep what it sends.
            peer.mirror.drop()
            peer.due = time.monotonic() + STOPPED_S
            return False
        return bool(answer["more"])

    def _call(self, address: Any, question: Message) -> Message:
        there = address[0] or self._master, address[1]
        return calls.call(there, self._secret, question, PATIENCE_S)

    def _answer(self, question: Message) -> Message:
        if "question" in question:
            return self.on_question(question["question"])
        self._addresses.update(question.get("addresses", {}))
        if "beat" not in question:
            wanted = question["known"] not in (None, len(self._addresses))
            return {"addresses": self._addresses.copy() if wanted else {}}
        now, beat = time.monotonic(), question["beat"] and Beat(*question["beat"])
        rivals = [self._beat if self._speaks() else None]
        rivals += [self._heard if now < self._heard_at + STOPPED_S else None]
        if beat and any(rival and rival[:2] < beat[:2] for rival in rivals):
            return {}
        self._heard, self._heard_at = beat, now
        self._link()
        self._files.carry(beat, question["turn"])
        # A speaker that has just joined the job knows of no alerts yet.
        alerts = host.read(str(self._files.handover)) if question.get("alerts") == "" else ""
        if question.get("alerts"):
            self._keep(question["alerts"])
        answer = self.recent.since(question["offsets"], question["share"])
        self._drained_at = now if answer["whole"] else self._drained_at
        return {**answer, "alerts": alerts}

    def _link(self) -> None:
        """Only once, so that the folder does not come back after the wrapper has removed it."""
        with self._lock:
            if self._wrapper and not self._linked and not self._closed:
                self._files.name_agent(os.getpid())
                self._linked = True

    def _keep(self, alerts: str) -> None:
        if self._is_needed():
            with contextlib.suppress(OSError):
                host.write_whole(str(self._files.handover), alerts.encode())


def _start(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, name="mirroring", daemon=True).start()
