"""Reduces large input files in parallel, and keeps the results in the user's cache folder."""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from pathlib import Path
from typing import TypeVar

import platformdirs
import psutil

from tracecorr.model.errors import InputError
from tracecorr.model.source import Progress, Source
from tracecorr_collectors import __version__
from tracecorr_collectors.launch import tie_to_parent

T = TypeVar("T")
Reducer = Callable[[Path, Path], None]

DEFAULT_LIMIT_GB = 10
WORKER_BYTES = 400 << 20
ABANDONED_AFTER_S = 86_400
READER_FAULT = "the reader failed on it, which is a bug in tracecorr"
_ENTRY, _PARTIAL = "entry-", "partial-"


def reduced(
    files: Sequence[Path],
    reduce: Reducer,
    version: str,
    load: Callable[[Path, Path], T],
    source: Source,
) -> list[T | InputError]:
    """For each file, `load(file, folder)` of the folder that `reduce(file, folder)` filled."""
    root, limit = _root(), _limit_bytes()
    entries = {file: root / _key(file, version) for file in files}
    results: dict[Path, T | InputError] = {}
    for file, entry in entries.items():
        try:
            if _is_whole(entry):
                results[file] = load(file, entry)
                os.utime(entry)
        except (OSError, ValueError):
            pass
        if file not in results:
            shutil.rmtree(entry, ignore_errors=True)
    missing = {file: entry for file, entry in entries.items() if file not in results}
    if missing:
        for file, error in _fill_all(missing, reduce, source.progress):
            results[file] = error or load(file, entries[file])
        _evict(root, limit, keep=set(entries.values()))
    return [results[file] for file in files]


def _root() -> Path:
    root = Path(os.environ.get("TRACECORR_CACHE_DIR") or platformdirs.user_cache_dir("tracecorr"))
    with contextlib.suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if root.is_dir() and os.access(root, os.W_OK):
        return root.absolute()
    # Compute nodes often have a read-only home.
    scratch = tempfile.mkdtemp(prefix="tracecorr-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return Path(scratch)


def _limit_bytes() -> float:
    text = os.environ.get("TRACECORR_CACHE_GB") or DEFAULT_LIMIT_GB
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"TRACECORR_CACHE_GB: {text!r} is not a number of gigabytes")


def _key(file: Path, version: str) -> str:
    try:
        stat = file.stat()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    # ctime also moves when a tool rewrites a file and puts its mtime back.
    identity = file.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return (
        _ENTRY + hashlib.sha256(ascii((identity, version, __version__)).encode()).hexdigest()[:32]
    )


def _listing(folder: Path) -> str:
    return str(sorted((f.name, f.stat().st_size) for f in folder.iterdir() if f.name != "listing"))


def _is_whole(entry: Path) -> bool:
    return (entry / "listing").read_text() == _listing(entry)


def _fill_all(
    entries: dict[Path, Path], reduce: Reducer, progress: Progress | None
) -> Iterator[tuple[Path, InputError | None]]:
    sizes = {file: file.stat().st_size for file in entries}
    done, total, report = 0, sum(sizes.values()), progress or (lambda done, total: None)
    pool = _pool(len(entries))
    try:
        largest_first = sorted(entries, key=lambda file: -sizes[file])
        tasks = {pool.submit(_fill, reduce, file, entries[file]): file for file in largest_first}
        report(done, total)
        for task in as_completed(tasks):
            file = tasks[task]
            try:
                yield file, task.result()
            except BrokenExecutor:
                yield (
                    file,
                    InputError(f"{file}: the process that read it died, perhaps out of memory"),
                )
            done += sizes[file]
            report(done, total)
    except BaseException:
        for worker in getattr(pool, "_processes", {}).values():
            worker.terminate()
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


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


def _fill(reduce: Reducer, file: Path, entry: Path) -> InputError | None:
    """An entry appears whole or not at all, also when two analyses race or one is killed."""
    partial = entry.with_name(f"{_PARTIAL}{os.urandom(8).hex()}")
    try:
        partial.mkdir()
        reduce(file, partial)
        (partial / "listing").write_text(_listing(partial))
        with contextlib.suppress(OSError):  # another analysis got there first
            partial.rename(entry)
    except InputError as error:
        return error
    except OSError as error:
        cause = error.strerror or error
        return InputError(
            f"{file}: cannot write to {entry.parent} ({cause}); set TRACECORR_CACHE_DIR"
        )
    except Exception as error:  # noqa: BLE001 - one file must not cost the user the others
        return InputError(f"{file}: {READER_FAULT} ({error!r})")
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return None


def _evict(root: Path, limit: float, keep: set[Path]) -> None:
    """Least recently used first, and only folders that we made."""
    found = []
    for folder in [*root.glob(_ENTRY + "?" * 32), *root.glob(_PARTIAL + "?" * 16)]:
        with contextlib.suppress(OSError):
            used, size = folder.stat().st_mtime, sum(f.stat().st_size for f in folder.iterdir())
            if folder.name.startswith(_ENTRY):
                found.append((used, size, folder))
            elif used < time.time() - ABANDONED_AFTER_S:
                shutil.rmtree(folder)
    total = sum(size for _, size, _ in found)
    for _, size, folder in sorted(found):
        if total > limit and folder not in keep:
            shutil.rmtree(folder, ignore_errors=True)
            total -= size
