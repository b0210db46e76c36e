"""A rank's side of a stack dump: a thread that sleeps until the agent asks, and a signal behind it.

The thread dumps while it holds the GIL, which is safe whatever the job does, and it interrupts no
system call. Only when it cannot get the GIL does the agent signal it, and then no frame is moving.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
from _thread import start_new_thread  # now, before gevent can make it a greenlet
from threading import get_ident, get_native_id
from typing import Callable

from . import host

# Ignored by default, so it cannot kill a rank whatever has become of our handler.
SIGNAL = signal.SIGURG
# The lines around faulthandler's text: the dumping thread's ids, then the training thread's.
READY, ANSWERED = "ready", "answered"


class Dumper:
    def __init__(self, training_thread: Callable[[], int]) -> None:
        self._training_thread = training_thread
        self._registered = False

    def start(self) -> tuple[int, int]:
        """For the agent: a pipe to ask through, and the file that the answers go to."""
        import tempfile

        if hasattr(os, "memfd_create"):
            answers = os.memfd_create("tracecorr-stacks")
        else:
            with tempfile.TemporaryFile() as file:
                answers = os.dup(file.fileno())
        unused = self._registered or not host.catches(SIGNAL)
        signalled = unused and signal.getsignal(SIGNAL) is signal.SIG_DFL
        if signalled:
            faulthandler.register(SIGNAL, answers, all_threads=True)
            self._registered = True
        questions, asker = os.pipe()
        with host.signals_blocked():
            start_new_thread(self._answer, (questions, answers, signalled))
        return asker, answers

    def _answer(self, questions: int, answers: int, signalled: bool) -> None:
        # `answers` stays open for good: the handler must not meet its number reused.
        if signalled:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGNAL])
        with contextlib.suppress(OSError, RuntimeError):
            task = get_native_id() if signalled else 0
            os.write(answers, f"{READY} {task} {get_ident()} {self._training_thread()}\n".encode())
            while os.read(questions, 64):
                faulthandler.dump_traceback(answers, all_threads=True)
                os.write(answers, f"{ANSWERED} {self._training_thread()}\n".encode())
            os.close(questions)
