from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Ints
from tracecorr.model.attempts import Attempt
from tracecorr.model.clock import ClockMap, with_shared_times
from tracecorr.model.coverage import FULL, Coverage
from tracecorr.model.events import EventBlock, EventFile, blocks_of
from tracecorr.model.gpu_memory import FailedAllocation
from tracecorr.model.histories import History, Snapshot
from tracecorr.model.schemas import EVENTS, GROUPS, ONE_SIDED, SCHEMAS
from tracecorr.model.warnings import RunWarning, coverage_left, merge

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["completed", "running", "failed", "hung", "unknown"]


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One job as Arrow tables, whatever it was read from. docs/reference.md describes them."""

    ranks: pa.Table
    steps: pa.Table
    batches: pa.Table
    phases: pa.Table
    communications: pa.Table
    groups: pa.Table
    counters: pa.Table
    clock_samples: pa.Table
    clock_probes: pa.Table
    gpu: pa.Table
    operators: pa.Table
    silences: pa.Table
    exits: pa.Table
    stacks: pa.Table
    stack_samples: pa.Table
    stack_frames: pa.Table
    baselines: pa.Table
    logged_gpus: pa.Table
    world_size: int
    status: Status = "unknown"
    manifest: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[RunWarning, ...] = ()
    coverage: Coverage = FULL
    # As read. `status`, `silences`, `exits` and `stacks` are judged from them.
    histories: Sequence[History] = ()
    snapshots: Sequence[Snapshot] = ()
    # Of the ranks in `exits` that raised for lack of GPU memory.
    failed_allocations: Mapping[int, FailedAllocation] = field(default_factory=dict)
    event_files: tuple[EventFile, ...] = ()
    clock_maps: Mapping[int, ClockMap] = field(default_factory=dict)
    # Those that this one carried on from, in order.
    earlier_attempts: tuple[Attempt, ...] = ()
    # Whether steps before its first were left out, and steps after its last.
    cut_before: bool = False
    cut_after: bool = False
    # Until groups are known, `bytes` is one rank's shard for these: (operation, on a GPU stream).
    sized_by_shard: tuple[tuple[str, bool], ...] = ()

    def events(self, rank: int) -> pa.Table:
        """Every operator, call and kernel that the profiler saw on one rank, read from disk."""
        none = with_shared_times(columns.table(EVENTS, 0), "events", lambda times: times)
        return pa.concat_tables([none, *(block.read() for block in event_blocks(self, rank))])

    def to_pandas(self, table: str) -> pd.DataFrame:
        """One of the tables, by name. Integers stay exact where a column holds nulls."""
        import pandas as pd

        if table not in SCHEMAS:
            raise ValueError(f"no table {table!r}; choose from {', '.join(SCHEMAS)}")
        exact = {pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int32Dtype()}
        frame: pd.DataFrame = getattr(self, table).to_pandas(types_mapper=exact.get)
        return frame

    def __repr__(self) -> str:
        rows = ", ".join(f"{len(getattr(self, table))} {table}" for table in SCHEMAS)
        return f"<Run: {rows}>"


def event_blocks(run: Run, rank: int, only: Sequence[str] | None = None) -> Iterator[EventBlock]:
    files = (file for file in run.event_files if file.rank == rank)
    return blocks_of(files, run.clock_maps.get(rank, ClockMap.constant(0)), only)


def extent(run: Run, rank: int | None = None) -> tuple[int, int]:
    """The start and end of the steps, phases, communications and silences, on one rank or all."""
    found = []
    for table in (run.steps, run.phases, run.communications, run.silences):
        rows = slice(None) if rank is None else columns.ints(table, "rank") == rank
        found += [columns.ints(table, name)[rows] for name in ("start_ns", "end_ns")]
    times = np.concatenate(found)
    times = times[times != NULL]
    if not len(times) and run.event_files:
        blocks = event_blocks(run, run.event_files[0].rank if rank is None else rank)
        times = np.array([(block.start, block.end) for block in blocks])
    return (int(times.min()), int(times.max())) if len(times) else (0, 0)


def whole_extent(run: Run) -> tuple[int, int]:
    """With the operators and kernels too, except on a side where the run was cut."""
    start, end = extent(run)
    ranks = {file.rank for file in run.event_files}
    for block in (each for rank in ranks for each in event_blocks(run, rank)):
        start = start if run.cut_before else min(start, block.start)
        end = end if run.cut_after else max(end, block.end)
    return start, end


def assemble(
    parts: Iterable[Mapping[str, pa.Table]], warnings: Iterable[RunWarning] = (), **facts: Any
) -> Run:
    """Joins tables that were read apart. Give the parts in order of rank, each sorted by time."""
    found = joined(parts)
    tables = {
        n: columns.typed(found[n], s) if n in found else columns.table(s, 0)
        for n, s in SCHEMAS.items()
    }
    return warned(Run(**tables, **facts), warnings)


def joined(parts: Iterable[Mapping[str, pa.Table]]) -> dict[str, pa.Table]:
    pieces: dict[str, list[pa.Table]] = {}
    for part in parts:
        for name, table in part.items():
            pieces.setdefault(name, []).append(table)
    return {name: columns.stacked(own) for name, own in pieces.items()}


def warned(run: Run, warnings: Iterable[RunWarning]) -> Run:
    merged = merge([*run.warnings, *warnings])
    return replace(run, warnings=merged, coverage=coverage_left(merged, run.coverage))


def missing_ranks(run: Run) -> list[int]:
    return sorted(set(range(run.world_size)) - set(run.ranks["rank"].to_pylist()))


def without_job(run: Run) -> bool:
    """Whether the input is only counter logs and benchmarks, which have no ranks."""
    return not len(run.ranks)


def gpu_names(run: Run) -> list[str | None]:
    """Of those that the first rank could see, where its source lists them."""
    return list((run.manifest.get("hardware") or {}).get("gpus") or ())


def groups_table(groups: Mapping[str, Sequence[int]]) -> pa.Table:
    members = [np.asarray(ranks, np.int64) for ranks in groups.values()]
    lengths = np.array([len(ranks) for ranks in members], np.int64)
    flat = np.concatenate([np.empty(0, np.int64), *members])
    return columns.table(
        GROUPS, len(groups), group=list(groups), members=columns.lists(lengths, flat)
    )


def group_members(run: Run) -> dict[str, list[int]]:
    members = (ranks or [] for ranks in run.groups["members"].to_pylist())
    return dict(zip(run.groups["group"].to_pylist(), members, strict=True))


def directions(communications: pa.Table) -> tuple[Ints, Ints]:
    """The sender and the receiver of each row that is a message; -1 for a collective."""
    rank, peer = (columns.ints(communications, name) for name in ("rank", "peer"))
    op = columns.categorical(communications, "op")
    paired, sends = op.among("send", "recv"), op.among("send")
    sender, receiver = np.where(sends, rank, peer), np.where(sends, peer, rank)
    return np.where(paired, sender, -1), np.where(paired, receiver, -1)


def one_sided(communications: pa.Table) -> Bools:
    """Rows of operations that a member may leave before another arrives. An empty one is such."""
    op = columns.categorical(communications, "op")
    empty = (columns.ints(communications, "bytes") == 0) & ~op.among("barrier")
    found: Bools = op.among(*ONE_SIDED) | empty
    return found
