"""Reads logs of `nvidia-smi --query-gpu` and `nvidia-smi dmon`. docs/formats.md describes them."""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tracecorr.arrays import columns
from tracecorr.errors import InputError
from tracecorr.model import schemas
from tracecorr.model.run import Run, assemble, warned
from tracecorr.model.warnings import RunWarning, warn, warn_each
from tracecorr.readers.formats.nvidia_smi import fields, joining, layout, log, owners, zones
from tracecorr.readers.formats.nvidia_smi.log import Log
from tracecorr.readers.formats.nvidia_smi.samples import Samples, breaks
from tracecorr.readers.formats.nvidia_smi.stamps import DAY, Known
from tracecorr.readers.io import log_text
from tracecorr.readers.source import Source
from tracecorr.text import wording


def recognise(path: Path) -> bool:
    return layout.resembles(log_text.head(path))


def read(files: Sequence[Path], source: Source) -> Run:
    """With no job, each GPU stands as a rank."""
    logs, warnings, problems = _logs(files, source)
    if not logs:
        raise problems[0]
    warnings += warn_each("unreadable_file", problems)
    ranks = _numbered(logs, source)
    samples, rows = Samples(), {}
    for each, placed in zip(logs, _side_by_side(logs, _zone(source)), strict=True):
        warnings += _doubts(placed)
        for rank, gpu in zip(ranks[each], placed.gpus, strict=True):
            if rank is not None:
                rows[rank] = columns.table(
                    schemas.RANKS,
                    1,
                    rank=rank,
                    host=[each.host],
                    clock=["wall"],
                    source=[str(each.path)],
                    gpu=[gpu.uuid],
                    gpu_index=gpu.number,
                )
                for name, value in gpu.counters.items():
                    samples.add(rank, name, gpu.time, value, timed=each.known > Known.ORDER)
    if not rows:
        raise InputError(f"--gpu-ranks: {source.gpu_ranks!r} leaves no GPU")
    return assemble(
        [
            *({"ranks": rows[rank]} for rank in sorted(rows)),
            *({"counters": table} for table in samples.tables(set())),
        ],
        world_size=max(rows) + 1,
        warnings=warnings + samples.warnings,
    )


def add(run: Run, files: Sequence[Path], source: Source) -> Run:
    logs, warnings, problems = _logs(files, source)
    if problems and not logs and (source.smi_columns or source.gpu_ranks):
        raise problems[0]
    # The job itself is all there, so a bad log is no reason to doubt the verdict.
    warnings += warn_each("counters_left_out", problems)
    given = {} if source.gpu_ranks is None else owners.given(source.gpu_ranks, logs, run.world_size)
    return joining.join(warned(run, warnings), logs, _zone(source), given)


def _zone(source: Source) -> datetime.tzinfo | None:
    return None if source.time_zone is None else zones.parse(source.time_zone)


def _logs(
    files: Sequence[Path], source: Source
) -> tuple[list[Log], list[RunWarning], list[InputError]]:
    titles = None
    if source.smi_columns is not None:
        titles = layout.cells(source.smi_columns.removeprefix("--query-gpu="), ",")
        if not fields.MEASURES.intersection(fields.columns_of(titles)):
            raise InputError(
                f"--smi-columns: {source.smi_columns!r} names no counter that tracecorr reads; "
                "give the --query-gpu list, such as timestamp,index,utilization.gpu,power.draw"
            )
    logs: list[Log] = []
    warnings: list[RunWarning] = []
    problems = []
    for file in files:
        try:
            logs += log.read(file, titles, warnings)
        except InputError as error:
            problems.append(error)
    if logs and titles and not any(each.named_by_option for each in logs):
        warnings += warn("option_unused", "--smi-columns, as the logs' own headers were used")
    local = any(each.known in (Known.TIME_OF_DAY, Known.LOCAL) for each in logs)
    if logs and source.time_zone and not local:
        warnings += warn("option_unused", "--time-zone, as no log has local times")
    return logs, warnings, problems


def _numbered(logs: Sequence[Log], source: Source) -> dict[Log, owners.Owners]:
    if source.gpu_ranks is None:
        counter = itertools.count()
        return {each: [next(counter) for _ in each.gpus] for each in logs}
    given = owners.given(source.gpu_ranks, logs, None)
    if left := [each for each in logs if each not in given]:
        raise InputError(f"--gpu-ranks: it gives no ranks for {left[0].path}")
    return given


def _side_by_side(logs: Sequence[Log], zone: datetime.tzinfo | None) -> list[Log]:
    """A log with no date goes on the first dated one's day, and one with no times at its start."""
    found = [zones.moved(each, 0, zone) if each.known == Known.LOCAL else each for each in logs]
    start = max(found, key=lambda each: each.known).span[0]
    for at, each in enumerate(found):
        if each.known < Known.LOCAL:
            days = (start // DAY - each.span[0] // DAY) * DAY
            found[at] = zones.moved(each, days if each.known else start)
    return found


def _doubts(each: Log) -> list[RunWarning]:
    time, name = each.gpus[0].time, each.path.name
    stops, back = len(breaks(np.sort(time))), int((np.diff(time) < 0).sum())
    return [
        *warn("times_missing", name, each.known == Known.ORDER),
        *warn("logging_paused", f"{wording.count(stops, 'time')} in {name}", stops),
        # Rows in reverse, or in any order, are no sign of it.
        *warn("clock_stepped", name, back if back < len(time) / 10 else 0),
    ]
