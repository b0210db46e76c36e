"""Reads logs of `nvidia-smi --query-gpu` and `nvidia-smi dmon`. docs/formats.md describes them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.infer import log_counters
from tracecorr.model.gpu_log import GpuLog, Known
from tracecorr.model.run import Run, warned
from tracecorr.model.warnings import RunWarning, warn, warn_each
from tracecorr.readers.formats.nvidia_smi import fields, layout, log
from tracecorr.readers.io import log_text
from tracecorr.readers.source import Source


def recognise(path: Path) -> bool:
    return layout.resembles(log_text.head(path))


def read(files: Sequence[Path], source: Source) -> Run:
    logs, warnings, problems = _logs(files, source)
    if not logs:
        raise problems[0]
    warnings += warn_each("unreadable_file", problems)
    return log_counters.alone(logs, source.time_zone, source.gpu_ranks, warnings)


def add(run: Run, files: Sequence[Path], source: Source) -> Run:
    logs, warnings, problems = _logs(files, source)
    if not logs and (source.smi_columns or source.gpu_ranks):
        raise problems[0]
    # The job itself is all there, so a bad log is no reason to doubt the verdict.
    warnings += warn_each("counters_left_out", problems)
    return log_counters.join(warned(run, warnings), logs, source.time_zone, source.gpu_ranks)


def _logs(
    files: Sequence[Path], source: Source
) -> tuple[list[GpuLog], list[RunWarning], list[InputError]]:
    titles = [] if source.smi_columns is None else _titles(source.smi_columns)
    readings, problems = [], []
    for file in files:
        try:
            readings.append(log.read(file, titles))
        except InputError as error:
            problems.append(error)
    logs = [own for each in readings for own in each.logs]
    warnings = [own for each in readings for own in each.warnings]
    if logs and titles and not any(each.used_titles for each in readings):
        warnings += warn("option_unused", "--smi-columns, as the logs' own headers were used")
    local = any(each.known in (Known.TIME_OF_DAY, Known.LOCAL) for each in logs)
    if logs and source.time_zone and not local:
        warnings += warn("option_unused", "--time-zone, as no log has local times")
    return logs, warnings, problems


def _titles(query: str) -> list[str]:
    titles = layout.cells(query.removeprefix("--query-gpu="), ",")
    if not fields.MEASURES.intersection(fields.columns_of(titles)):
        raise InputError(
            f"--smi-columns: {query!r} names no counter that tracecorr reads; "
            "give the --query-gpu list, such as timestamp,index,utilization.gpu,power.draw"
        )
    return titles
