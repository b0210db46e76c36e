"""Runs one function on each of many files: here, in a pool of processes, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from tracecorr.model.errors import InputError
from tracecorr.model.source import Source
from tracecorr_collectors import __version__
from tracecorr_collectors.launch import tie_to_parent

T = TypeVar("T")

WORKER_BYTES = 400 << 20


class Task(NamedTuple):
    """`file` names it in errors. Its bytes, or `size`, order the tasks and measure progress."""

    file: Path
    arguments: tuple[Any, ...]
    size: int = 0


def each(
    function: Callable[..., T], tasks: Sequence[Task], source: Source, least_bytes: int = 0
) -> Iterator[tuple[int, T | InputError]]:
    """Each task's index and result, as they finish. Under `least_bytes` in all, no pool starts.

    A worker may have another working folder, so paths among the arguments must be absolute.
    """
    sizes = [task.size or _size(task.file) for task in tasks]
    done, total, report = 0, sum(sizes), source.progress or (lambda done, total: None)
    # A running job is followed from this process's memory.
    following = least_bytes and source.tails is not None
    if not tasks or following or (total < least_bytes and source.scheduler is None):
        for at, task in enumerate(tasks):
            yield at, _as_given(task, _call(__version__, function, task.arguments))
        return
    with _executor(len(tasks), source.scheduler) as executor:
        futures = {
            executor.submit(_call, __version__, function, tasks[at].arguments): at
            for at in sorted(range(len(tasks)), key=lambda at: -sizes[at])
        }
        report(done, total)
        for future in as_completed(futures):
            at = futures.pop(future)
            try:
                result = future.result()
            except BrokenExecutor:
                cause = "the process that read it died, perhaps out of memory"
                result = InputError(f"{tasks[at].file}: {cause}")
            yield at, _as_given(tasks[at], result)
            done += sizes[at]
            report(done, total)


def results(
    function: Callable[..., T], tasks: Sequence[Task], source: Source, least_bytes: int = 0
) -> list[T | InputError]:
    """The same, in the order of the tasks."""
    found = dict(each(function, tasks, source, least_bytes))
    return [found[at] for at in range(len(tasks))]


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0  # its reader will say why


def _call(version: str, function: Callable[..., T], arguments: tuple[Any, ...]) -> T | InputError:
    if version != __version__:
        raise InputError(f"--scheduler: a worker has tracecorr {__version__}, not {version}")
    try:
        return function(*arguments)
    except InputError as error:
        return error


def _as_given(task: Task, result: T | InputError) -> T | InputError:
    """Errors name a file as the user did."""
    if isinstance(result, InputError):
        result.args = (str(result).replace(str(task.file.absolute()), str(task.file)),)
    return result


@contextlib.contextmanager
def _executor(tasks: int, scheduler: str | None) -> Iterator[Executor]:
    if scheduler is not None:
        from tracecorr.readers import cluster

        with cluster.executor(scheduler) as executor:
            yield executor
        return
    pool = _pool(tasks)
    try:
        yield pool
    except BaseException:
        for worker in getattr(pool, "_processes", {}).values():
            worker.terminate()
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    # The next pool must not be forked while this one's threads hold locks.
    pool.shutdown()


def _pool(tasks: int) -> Executor:
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return ThreadPoolExecutor(min(tasks, 4))
    fitting = psutil.virtual_memory().available // WORKER_BYTES
    workers = max(1, min(tasks, len(os.sched_getaffinity(0)), fitting, 32))
    # Forked: a spawned worker would import everything again, and run an unguarded script again.
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tie_to_parent()
