"""What to read, and how."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

# Called with the bytes read so far and in all.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Source:
    """One job's files and folders. The options are as typed; their readers check them."""

    paths: Sequence[Path]
    attempt: int | None = None
    time_zone: str | None = None
    smi_columns: str | None = None
    gpu_ranks: str | None = None
    scheduler: str | None = None
    steps: str | None = None
    last: str | None = None
    progress: Progress | None = None
    # False in a worker, and in a process that has threads or must leave the cores to the job.
    may_fork: bool = True
    # Kernels that an earlier reading showed to communicate, though their names do not say so.
    comm_kernels: frozenset[str] = frozenset()

    def for_worker(self) -> Source:
        """One that starts no workers of its own, and draws no progress."""
        return replace(self, scheduler=None, progress=None, may_fork=False)
