"""A rank's tie to its host's agent, which ends when the last one closes."""

from __future__ import annotations

import contextlib
import math
import os
import re
import struct
import threading
from time import monotonic_ns
from typing import TYPE_CHECKING, Callable, Iterator

from .. import host, windows
from ..guard import Guard
from ..pystacks import offer
from ..recorder import Recorder, complain
from ..stacks import Dumper

if TYPE_CHECKING:
    import socket

    from .joining import Store

# What a rank says, a line each. WATCH comes with its log and the two ends of its Dumper.
GPU, WATCH, UNRECORDED, FAILING = "gpu", "watch", "unrecorded", "failing"
TIMEOUT, EXCUSE = "timeout", "excuse"
# These come with the log.
LOG, ROTATED = "log", "rotated"
# STACKS comes with its memory and the socket that its workers call at.
STACKS, THREAD = "stacks", "thread"
DESCRIPTORS = {WATCH: 3, LOG: 1, ROTATED: 1, STACKS: 2}
# All that an agent ever says: a window's first step and stop, and whether to force it.
PROFILE = "profile"
RENDEZVOUS_PATIENCE_S = 60
CHECK_PERIOD_NS = 1_000_000_000

_NO_SIGPIPE = 0x4000  # MSG_NOSIGNAL
_ORDER = PROFILE + r" (\d{1,16}) (\d{1,16}) ([01])\n"
_UUID = re.compile(r"(GPU|MIG)-[0-9a-f-]{36}")


class Lifeline:
    def __init__(self, recorder: Recorder, training_thread: Callable[[], int]) -> None:
        self._recorder = recorder
        self._guard = Guard(recorder, "agent", warning="agent_off")
        self._watch_guard = Guard(recorder, "hang", warning="watchdog_off")
        self._stacks_guard = Guard(recorder, "stacks", warning="stacks_off")
        self._training_thread, self._told_thread = training_thread, 0
        self._dumper, self.offer = Dumper(training_thread), offer.Offer(recorder.settings.launch)
        self._connection: socket.socket | None = None
        self._timer: threading.Timer | None = None
        self.next_check = 0
        self._lost = False
        # Given a window and whether to force it. It gives True unless the profiler is off.
        self.on_window: Callable[[windows.Window, bool], object] | None = None
        self._forget()
        # A loader's worker must not keep the agent alive; and the agent should end before we do.
        os.register_at_fork(after_in_child=self._forget)
        recorder.before_close += [self.check, self._forget]
        # A log that has stopped must not pass for a rank that has.
        recorder.on_stop.append(lambda: self.say(UNRECORDED))
        recorder.on_rotation.append(lambda log: self.say(ROTATED, log))

    def join(self, job: str, store: Store | None = None, master: str | None = None) -> None:
        from . import joining  # every Python process of the job has a Lifeline, and few use it

        self._close()
        self._lost = False
        self._connection = self._guard.attempt(
            joining.join, job, self._recorder.settings, store, master
        )
        if (log := self._recorder.descriptor()) is not None:
            self.say(LOG, log)
        if self._recorder.settings.hang_timeout:
            self._watch_guard.attempt(self._ask_to_be_watched)
        if self._recorder.settings.stack_hz and self._connection is not None:
            self._stacks_guard.attempt(self._offer_stacks)
        self.use_timeout(self.timeout_s)
        # Until a framework says which GPU it uses, only a single visible one is certain.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        if self._gpu or _UUID.fullmatch(visible):
            self.use_gpu(self._gpu or visible)

    def before_rendezvous(self, timeout_s: float) -> None:
        """The job's own agent starts only afterwards, so a long rendezvous gets one meanwhile."""
        settings = self._recorder.settings
        self.use_timeout(timeout_s)
        if settings.hang_timeout and self._connection is None:
            patience = min(RENDEZVOUS_PATIENCE_S, settings.startup_timeout / 4, timeout_s / 4)
            self._timer = threading.Timer(patience, self.join, [settings.launch])
            self._timer.daemon = True
            self._watch_guard.attempt(self._timer.start)

    def after_rendezvous(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None and timer.is_alive():
            timer.cancel()
            timer.join()

    def check(self) -> None:
        """Takes the agent's orders, and says once if it has died or its log has stopped.

        Due again at `next_check`.
        """
        self.next_check = monotonic_ns() + CHECK_PERIOD_NS
        connection = self._connection
        if connection is None or self._lost:
            return
        self._tell_thread()
        try:
            said = connection.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            said = b""
        if said:
            self._obey(said.decode(errors="replace"))
            return
        self._lost = True
        detail = f"the agent of {host.name()} was killed or cannot write"
        complain(f"{detail}: counters and the hang watchdog stop, the job runs on")
        self._recorder.note("warning", code="counters_off", detail=detail)
        if self._recorder.settings.hang_timeout:
            self._recorder.note("warning", code="watchdog_off", detail=detail)

    def use_gpu(self, uuid: str) -> None:
        self._gpu = uuid
        self._recorder.note("gpu", uuid=uuid)
        self.say(f"{GPU} {uuid}")

    def use_timeout(self, seconds: float) -> None:
        """The job gives up on a communication after this long."""
        self.timeout_s = seconds
        self.say(f"{TIMEOUT} {seconds}")

    @contextlib.contextmanager
    def excused(self, seconds: float) -> Iterator[None]:
        """Around long work of our own, which for up to this long must not pass for a hang."""
        self.say(f"{EXCUSE} {seconds}")
        try:
            yield
        finally:
            self.say(f"{EXCUSE} 0")

    def say(self, line: str, *descriptors: int) -> None:
        connection = self._connection
        if connection is not None:
            import socket

            packed = struct.pack(f"{len(descriptors)}i", *descriptors)
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)] if descriptors else []
            with contextlib.suppress(OSError):
                connection.sendmsg([f"{line}\n".encode()], rights, _NO_SIGPIPE)

    def _obey(self, said: str) -> None:
        for first, stop, force in re.findall(_ORDER, said):
            window = int(first), int(stop)
            if self.on_window is None:
                windows.note_outcome(self._recorder, window, "it does not use torch")
            elif not self.on_window(window, force == "1"):
                windows.note_outcome(self._recorder, window, "its profiler has failed")

    def _ask_to_be_watched(self) -> None:
        log = self._recorder.descriptor()
        if self._connection is not None and log is not None:
            asker, answers = self._dumper.start()
            gc, checkpoint = map(self._recorder.name, ("gc", "checkpoint"))
            self.say(f"{WATCH} {gc} {checkpoint} {threading.get_native_id()}", log, asker, answers)
            os.close(asker)

    def _offer_stacks(self) -> None:
        with offer.own_process() as (description, memory):
            self.say(f"{STACKS} {description}", memory, self.offer.workers())
        self._told_thread = 0
        self._tell_thread()

    def _tell_thread(self) -> None:
        if self._told_thread != (thread := self._training_thread()):
            self._told_thread = thread
            self.say(f"{THREAD} {thread}")

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _forget(self) -> None:
        self._close()
        self._gpu = ""
        self.timeout_s = math.inf
        self._timer = None
