"""Knows running out of memory in the many forms that libraries give it."""

from __future__ import annotations

import errno
import re
import resource
from collections.abc import Iterator

LIMITS = {"ulimit -v": resource.RLIMIT_AS, "ulimit -d": resource.RLIMIT_DATA}

# From the dynamic loader, threads and C++, whose errors have no type of their own.
_WORDS = re.compile(
    r"failed to map segment|cannot map zero-fill pages|[Cc]annot allocate memory|std::bad_alloc"
    r"|can't start new thread|can't allocate (read )?lock|Failed to launch worker thread"
    r"|not enough memory|Allocation error"
)


class ReadingError(MemoryError):
    """Memory ran out on the file that is its one argument."""


def exhausted(error: BaseException) -> bool:
    """Also where it was caught and passed on as something else."""
    return any(map(_is_shortage, causes(error)))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def limits() -> dict[str, int]:
    """Those that are set on this process, in bytes."""
    found = {name: resource.getrlimit(limit)[0] for name, limit in LIMITS.items()}
    return {name: size for name, size in found.items() if size != resource.RLIM_INFINITY}


def _is_shortage(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    if isinstance(error, SystemError):  # C code that fails to allocate may forget to say so
        return bool(limits())
    # Other errors may quote the input, and a job's own error may well have these words.
    vague = isinstance(error, ImportError | RuntimeError | OSError)
    return (vague or type(error).__name__ == "ArrowException") and bool(_WORDS.search(str(error)))
