"""Reduces the exports, chooses one job among them, and makes its Run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from tracecorr.errors import InputError
from tracecorr.infer import attempts
from tracecorr.model.coverage import FULL, Coverage
from tracecorr.model.events import EventFile
from tracecorr.model.run import Run, assemble
from tracecorr.model.warnings import RunWarning, warn, warn_each
from tracecorr.readers.formats.nsight import files, joining, ranks, reduce
from tracecorr.readers.formats.nsight.export import Export
from tracecorr.readers.io import cache
from tracecorr.readers.source import Source


def read(paths: Sequence[Path], source: Source) -> Run:
    exports, warnings = _exports(paths, source)
    recordings, where = map(ranks.recording, exports), exports[0].path.parent
    job, others = attempts.choose(recordings, source.attempt, where, fullest=True)
    numbered, world_size, guesses = ranks.numbered(job)
    warnings += others + guesses + [w for claim in job for w in claim.export.warnings]

    parts, profiles = [], {}
    for rank, (export, process) in numbered.items():
        session, profiles[rank] = export.session, process.facts
        # The captures of one host count from different starts, which the wall clock ties together.
        clock = session.host if session.host and session.start_ns else str(export.path)
        row = process.rank_row(rank, host=session.host, clock=clock, gpu=process.facts.gpu)
        parts.append(process.of_rank(rank) | row)
        warnings += process.facts.warnings
    whole = all(profile.from_start for profile in profiles.values())
    traced = pa.concat_tables(part.pop("communications") for part in parts).drop_columns("mark")
    communications, groups = joining.joined(traced, profiles, world_size)
    first = job[0].export.session
    return assemble(
        [*parts, {"communications": communications, "groups": groups}],
        world_size=world_size,
        manifest={"hardware": {"gpus": first.gpus}, "software": {"nsys": first.version}},
        coverage=FULL if whole else FULL & ~Coverage.SEQUENCE,
        event_files=tuple(EventFile(r, own.process.events, 0, 0) for r, own in numbered.items()),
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
        first = result.processes[0].facts.process_id
        capture = result.session.host, result.first_ns, result.last_ns, first
        if exports.setdefault(capture, result) is not result:
            warnings += warn("files_left_out", str(result.path))
    exported = {export.session.report for export in exports.values()}
    raw = [path for path, beside in reports.items() if not beside and path.name not in exported]
    errors += map(files.how_to_export, raw)
    if not exports:
        more = f" (and so on for {len(raw) - 1} more)" if len(raw) == len(errors) > 1 else ""
        raise InputError(errors[0] + more)
    warnings += warn_each("unreadable_file", errors)
    return list(exports.values()), warnings
