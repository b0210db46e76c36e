"""The timings table: a row an operation, from anyone's own timers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical, Ints
from tracecorr.arrays.grouping import (
    distinct,
    group_ids,
    group_max,
    group_min,
    order_by,
    ordinals,
    run_starts,
    split_by,
)
from tracecorr.errors import InputError, memory
from tracecorr.infer import attempts
from tracecorr.infer.activity import rows_by_rank
from tracecorr.infer.steps import Steps, with_inferred_steps, with_steps
from tracecorr.model import schemas
from tracecorr.model.coverage import FULL, Coverage
from tracecorr.model.run import Run, assemble, groups_table
from tracecorr.readers.formats.timings import files, sense
from tracecorr.readers.formats.timings.files import recognise
from tracecorr.readers.formats.timings.rows import rows
from tracecorr.readers.io import workers
from tracecorr.readers.operations import operation
from tracecorr.readers.source import Source

__all__ = ["read", "recognise"]

EVERYONE = "(all)"


def read(paths: Sequence[Path], given: Source) -> Run:
    attempts.choose([attempts.Recording(paths, 0)], given.attempt, paths[0])
    # Whether times are too coarse depends on the steps, so those cannot be left for later.
    run = with_inferred_steps(_stated(paths))
    name = columns.categorical(run.phases, "name").codes
    start, end = columns.ints(run.phases, "start_ns"), columns.ints(run.phases, "end_ns")
    length = columns.ints(run.steps, "end_ns") - columns.ints(run.steps, "start_ns")
    by_rank = rows_by_rank(run, run.phases), rows_by_rank(run, run.steps)
    for path, work, steps in zip(run.ranks["source"].to_pylist(), *by_rank, strict=True):
        sample = work[: sense.SAMPLE]
        sense.check_rounding(Path(path), name[sample], start[sample], end[sample], length[steps])
    return run


def _stated(paths: Sequence[Path]) -> Run:
    parts = _parts(paths)
    table = columns.stacked(parts)
    source = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    del parts
    rank, start, end = (columns.ints(table, name) for name in ("rank", "start_ns", "end_ns"))
    if len(paths) > 1:
        _refuse_overlap(paths, source, rank, start)
    order = order_by(rank, start)
    if not (opens := run_starts(rank[order], start[order])).all():
        order = order[order_by(np.cumsum(opens), -end[order])]
    table, source = columns.take(table, order), source[order]
    rank, start, end, step = (
        columns.ints(table, name) for name in ("rank", "start_ns", "end_ns", "step")
    )
    name, kind = columns.categorical(table, "name"), columns.categorical(table, "kind")
    lanes = split_by(np.arange(len(table)), rank)
    first = np.array([lane[0] for lane in lanes])
    compute, steps = kind.among("compute"), []
    for lane in lanes:
        path, sample = paths[source[lane[0]]], lane[compute[lane]][: sense.SAMPLE]
        sense.check_rows(path, name.codes[sample], start[sample], end[sample])
        steps.append(_steps(step[lane], start[lane], end[lane], path))
    host = columns.categorical(table, "host")
    own = ["rank", "step", "name", "start_ns", "end_ns"]
    work = columns.take(table.select(own), compute)
    tables = {
        "ranks": columns.table(
            schemas.RANKS,
            len(first),
            rank=rank[first],
            host=Categorical(np.maximum.reduceat(host.codes, first), host.values),
            source=[str(paths[at]) for at in source[first]],
        ),
        "phases": columns.table(
            schemas.PHASES, len(work), finished=True, **{n: work[n] for n in own}
        ),
        **_communications(columns.take(table, ~compute), rank[first]),
    }
    world_size = int(max(rank.max(), columns.ints(table, "peer").max())) + 1
    run = assemble([tables], world_size=world_size, coverage=FULL & ~Coverage.AWAITS)
    return run if (step == NULL).all() else with_steps(run, steps)


def _parts(paths: Sequence[Path]) -> list[pa.Table]:
    if not memory.limits():
        return list(map(_part, paths))
    # Arrow's parser aborts its process when it is refused memory.
    tasks = [workers.Task(path, (path,)) for path in paths]
    return list(workers.all_results(_part, tasks, Source(paths)))


def _part(path: Path) -> pa.Table:
    return rows(files.cells(path))


def _refuse_overlap(paths: Sequence[Path], source: Ints, rank: Ints, start: Ints) -> None:
    """A rank may go on in another file, but two that cover the same time are copies or two jobs."""
    part = group_ids(rank, source)
    size = int(part.max()) + 1
    own, file = group_max(part, rank, size), group_max(part, source, size)
    first, last = group_min(part, start, size), group_max(part, start, size)
    order = np.lexsort((first, own))
    clash = (own[order][1:] == own[order][:-1]) & (first[order][1:] <= last[order][:-1])
    if clash.any():
        one, other = order[clash.argmax() :][:2]
        raise InputError(
            f"{paths[file[one]]} and {paths[file[other]]} both hold rank {own[one]} at the same "
            "time; name the files of one job"
        )


def _steps(step: Ints, start: Ints, end: Ints, path: Path) -> Steps:
    given = step != NULL
    numbers, which = np.unique(step[given], return_inverse=True)
    first = group_min(which, start[given], len(numbers))
    last = group_max(which, end[given], len(numbers))
    tangled = (first[1:] <= first[:-1]) | (np.append(NULL, last[:-2]) > first[1:])
    if tangled.any():
        at = int(tangled.argmax())
        raise InputError(
            f"{path}: step {numbers[at + 1]} does not come after step {numbers[at]} in time. Steps "
            "must count up through the whole job, and start_s must not restart or be rounded"
        )
    return Steps.tiled(numbers, first, last)


def _communications(table: pa.Table, ranks: Ints) -> dict[str, pa.Table]:
    rank, peer = columns.ints(table, "rank"), columns.ints(table, "peer")
    name, kind, given = (columns.categorical(table, column) for column in ("name", "kind", "group"))
    paired = kind.among("send", "recv")
    ops = columns.encoded([*map(operation, name.values), "send", "recv"])
    op = ops.codes[np.where(paired, len(name.values) + kind.among("recv"), name.codes)]
    everyone = len(given.values)
    codes = np.where(paired | (given.codes < 0), everyone, given.codes)
    used, group = distinct(codes), group_ids(codes)
    names = [[*given.values, EVERYONE][code] for code in used]
    members = {
        names[group[each[0]]]: ranks if used[group[each[0]]] == everyone else distinct(rank[each])
        for each in split_by(np.arange(len(rank)), group)
    }
    return {
        "groups": groups_table({name: each.tolist() for name, each in members.items()}),
        "communications": columns.table(
            schemas.COMMUNICATIONS,
            len(table),
            **{column: table[column] for column in ("rank", "step", "bytes", "start_ns", "end_ns")},
            op=Categorical(op, ops.values),
            name=name,
            group=Categorical(group, names),
            seq=ordinals(group_ids(rank, group, kind.codes, peer)),
            peer=peer,
            end_is_bound=False,
        ),
    }
