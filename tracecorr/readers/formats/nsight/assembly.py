"""Reduces the exports, chooses one job among them, and makes its Run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.errors import InputError
from tracecorr.model import schemas
from tracecorr.model.events import EventFile
from tracecorr.model.run import Run, assemble
from tracecorr.model.warnings import RunWarning, warn, warn_each
from tracecorr.readers import choice
from tracecorr.readers.formats.nsight import files, jobs, joining, loop, reduce
from tracecorr.readers.formats.nsight.export import Export
from tracecorr.readers.io import cache
from tracecorr.readers.source import Source


def read(paths: Sequence[Path], source: Source) -> Run:
    exports, warnings = _exports(paths, source)
    job, others = _chosen(jobs.jobs(exports), source)
    ranks, world_size, guesses = jobs.numbered(job)
    profiles = {rank: export.profiles[at] for rank, (export, at) in ranks.items()}
    warnings += others + guesses + [w for claim in job for w in claim.export.warnings]
    warnings += [w for profile in profiles.values() for w in profile.facts.warnings]

    parts = [dict(export.tables[at]) for export, at in ranks.values()]
    unmarked = not any(len(part["steps"]) for part in parts)
    whole = all(profile.from_start for profile in profiles.values())
    if unmarked and whole and (stepped := loop.with_steps(parts)):
        parts = stepped
        warnings += warn("steps_inferred")
    for part, (rank, (export, at)) in zip(parts, ranks.items(), strict=True):
        part.update({name: columns.replace(table, rank=rank) for name, table in part.items()})
        part["ranks"] = _rank(rank, export, at)
    traced = pa.concat_tables(part.pop("communications") for part in parts).drop_columns("mark")
    communications, groups = joining.joined(traced, profiles, world_size)
    first = job[0].export.session
    return assemble(
        [*parts, {"communications": communications, "groups": groups}],
        world_size=world_size,
        manifest={"hardware": {"gpus": first.gpus}, "software": {"nsys": first.version}},
        event_files=tuple(
            EventFile(r, export.events[at], 0, 0) for r, (export, at) in ranks.items()
        ),
        warnings=warnings,
    )


def _exports(paths: Sequence[Path], source: Source) -> tuple[list[Export], list[RunWarning]]:
    reports = {path: files.export_beside(path) for path in paths if files.is_report(path)}
    wanted = [path for path in paths if path not in reports] + list(filter(None, reports.values()))
    distinct = list({os.path.realpath(path): path for path in wanted}.values())
    results = cache.reduced(distinct, reduce.reduce, f"nsight {reduce.VERSION}", Export, source)
    exports: dict[object, Export] = {}
    errors, warnings = [], []
    for result in results:
        if isinstance(result, InputError):
            errors.append(str(result))
            continue
        capture = result.session.host, result.first_ns, result.last_ns, result.profiles[0].pid
        if exports.setdefault(capture, result) is not result:
            warnings += warn("files_left_out", str(result.path))
    exported = {export.session.report for export in exports.values()}
    raw = [path for path, beside in reports.items() if not beside and path.name not in exported]
    errors += map(files.how_to_export, raw)
    if not exports:
        more = f" (and so on for {len(raw) - 1} more)" * (len(raw) == len(errors) > 1)
        raise InputError(errors[0] + more)
    warnings += warn_each("unreadable_file", errors)
    return list(exports.values()), warnings


def _chosen(found: Sequence[jobs.Job], source: Source) -> tuple[jobs.Job, list[RunWarning]]:
    listed = [
        choice.Listed(sum(len(claim.export.profiles) for claim in job), job[0].export.first_ns)
        for job in found
    ]
    fullest = max(range(len(found)), key=lambda at: (listed[at].ranks, at))
    at, others = choice.choose(listed, source.attempt, fullest, found[0][0].export.path.parent)
    if others:
        names = [claim.export.path.name for claim in found[at]]
        read = names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
        others.append(RunWarning("other_attempts", 0, (f"it was read from {read}",)))
    return found[at], others


def _rank(rank: int, export: Export, at: int) -> pa.Table:
    session = export.session
    # The captures of one host count from different starts, which the wall clock ties together.
    clock = session.host if session.host and session.start_ns else str(export.path)
    return columns.table(
        schemas.RANKS,
        1,
        rank=rank,
        host=[session.host],
        clock=[clock],
        source=[str(export.path)],
        gpu=[export.profiles[at].gpu],
    )
