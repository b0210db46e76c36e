"""Forked workers that can be ended at any moment.

Each has a pipe of its own, and the parent has no thread. The standard pool's workers share one
pipe, so one that dies halfway through a result leaves the parent waiting for the rest for ever.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, TypeVar

from tracecorr_collectors.launch import tie_to_parent

T = TypeVar("T")


class Died(NamedTuple):
    """In place of a result. A negative status is a signal."""

    status: int


def each(
    work: Callable[[int], T], numbers: Sequence[int], size: int
) -> Generator[tuple[int, T | Died | Exception]]:
    """Each number and what `work` gave or raised. No worker outlives the closing of this."""
    # Forked: a spawned worker would import everything again, and run an unguarded script again.
    context, left = multiprocessing.get_context("fork"), iter(numbers)
    workers: dict[Any, BaseProcess] = {}
    busy: dict[Any, int] = {}

    def feed(pipe: Connection) -> None:
        if (number := next(left, None)) is not None:
            busy[pipe] = number
            with contextlib.suppress(OSError):  # its death shows when we read
                pipe.send(number)

    try:
        for _ in range(size):
            with undisturbed():
                ours, theirs = context.Pipe()
                with theirs:
                    worker = context.Process(target=_serve, args=(work, theirs, [ours, *workers]))
                    worker.daemon = True
                    worker.start()
                workers[ours] = worker
            feed(ours)
        while busy:
            pipe: Any = wait(list(busy))[0]
            number = busy.pop(pipe)
            try:
                result = pipe.recv()
            except (EOFError, OSError):
                workers[pipe].join()
                result = Died(workers[pipe].exitcode or 0)
            feed(pipe)
            yield number, result
    finally:
        with undisturbed():
            for process in workers.values():
                process.kill()
            for pipe, process in workers.items():
                process.join()
                pipe.close()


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
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tie_to_parent()
    for inherited in parents:
        inherited.close()
    with contextlib.suppress(EOFError, OSError):  # the parent has gone
        while True:
            number = pipe.recv()
            try:
                pipe.send(work(number))
            except MemoryError:
                pipe.send(MemoryError())
            except Exception:  # noqa: BLE001 - as text, since not every error can be pickled
                pipe.send(RuntimeError(f"a worker failed:\n{traceback.format_exc()}"))
