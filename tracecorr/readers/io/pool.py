"""Forked workers that can be ended at any moment.

Each has a pipe of its own, and the parent has no thread. The standard pool's workers share one
pipe, so one that dies halfway through a result leaves the parent waiting for the rest for ever.
"""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple, TypeVar

from tracecorr_collectors.launch import tie_to_parent

T = TypeVar("T")


class Died(NamedTuple):
    """In place of a result. A negative status is a signal."""

    status: int

    @property
    def how(self) -> str | None:
        return signal.strsignal(-self.status) if self.status < 0 else f"status {self.status}"


def each(
    work: Callable[[int], T], numbers: Sequence[int], size: int
) -> Generator[tuple[int, T | Died | Exception]]:
    """Each number and what `work` gave or raised. No worker outlives the closing of this."""
    left = iter(numbers)
    workers: dict[Any, int] = {}
    busy: dict[Any, int] = {}

    def feed(pipe: Connection) -> None:
        if (number := next(left, None)) is not None:
            busy[pipe] = number
            with contextlib.suppress(OSError):  # its death shows when we read
                pipe.send(number)

    try:
        for _ in range(size):
            with undisturbed(), warnings.catch_warnings():
                # The child takes no lock that another thread may hold.
                warnings.simplefilter("ignore", DeprecationWarning)
                ours, theirs = Pipe()
                with theirs:
                    # A spawned worker would import everything again, and rerun an unguarded script.
                    if not (pid := os.fork()):
                        _serve(work, theirs, [ours, *workers])
                workers[ours] = pid
            feed(ours)
        while busy:
            pipe: Any = wait(list(busy))[0]
            number = busy.pop(pipe)
            try:
                result = pipe.recv()
            except (EOFError, OSError):
                result = Died(_reap(workers.pop(pipe)))
                pipe.close()
            feed(pipe)
            yield number, result
    finally:
        with undisturbed():
            for pid in workers.values():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for pipe, pid in workers.items():
                _reap(pid)
                pipe.close()


def _reap(pid: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # the program ignores SIGCHLD
        return 0


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Ctrl-C takes effect afterwards. A signal mask would only send it to another thread."""
    handler, held = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)


def _serve(work: Callable[[int], object], pipe: Connection, parents: list[Connection]) -> None:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        tie_to_parent()
        for inherited in parents:
            inherited.close()
        while True:
            number = pipe.recv()
            try:
                pipe.send(work(number))
            except MemoryError:
                pipe.send(MemoryError())
            except Exception:  # noqa: BLE001 - as text, since not every error can be pickled
                pipe.send(RuntimeError(f"a worker failed:\n{traceback.format_exc()}"))
    finally:  # the parent has gone; its stack is not ours to return to
        os._exit(1)
