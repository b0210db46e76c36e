"""One file's samples, by host and GPU."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Floats, Ints
from tracecorr.arrays.grouping import split_by
from tracecorr.errors import InputError
from tracecorr.model.counters import CLOCK_EVENTS
from tracecorr.model.gpu_log import SECOND, Gpu, GpuLog, Known
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.nvidia_smi import fields, identity, layout, stamps, values
from tracecorr.readers.formats.nvidia_smi.layout import Header
from tracecorr.readers.io import log_text
from tracecorr.text import wording

MAX_GPUS = 64
NAME_THEM = "give its --query-gpu list as --smi-columns"


class Reading(NamedTuple):
    """A log for each host that the file names."""

    logs: list[GpuLog]
    warnings: list[RunWarning]
    lines: int
    used_titles: bool


def read(path: Path, titles: list[str]) -> Reading:
    """Reads the longest query that has times. `titles` replace a missing or home-made header."""
    text = log_text.whole(path)
    sections = layout.sections(text)
    readings, problems = [], []
    for header, lines in sections:
        try:
            unended = text.endswith(lines[-1])
            readings.append(_section(path, header, lines, titles, unended))
        except InputError as error:
            problems.append(error)
    if not readings:
        raise problems[0] if problems else InputError(f"{path}: it has a header but no samples")
    best = max(readings, key=lambda each: (each.logs[0].known > Known.ORDER, each.lines))
    others = sum(len(lines) for _, lines in sections) - best.lines
    detail = f"{wording.count(others, 'line')} under other headers in {path.name}"
    return best._replace(warnings=best.warnings + warn("lines_skipped", detail, others))


def _section(
    path: Path, header: Header | None, lines: list[str], titles: list[str], unended: bool
) -> Reading:
    bare = layout.bare_layout(lines)
    if titles and not header and len(titles) != bare.width:
        raise InputError(
            f"{path}: it has {bare.width} columns, and --smi-columns names {len(titles)}"
        )
    titled = len(titles) == bare.width and (not header or header.home_made)
    shape = bare._replace(columns=fields.columns_of(titles)) if titled else header or bare
    cut_off = unended and layout.ends_mid_line(lines, shape)
    body = lines[:-1] if cut_off else lines
    warnings = warn("truncated_file", path.name, cut_off)
    warnings += warn("gpu_lost", path.name, any("GPU is lost" in line for line in body))
    table, found = _table(path, body, shape, warnings)
    counters, damaged = values.counters(table, found)
    if not counters:
        raise InputError(f"{path}: it has no header, so its columns are not known; {NAME_THEM}")

    (time, known), index = _times(table), identity.indices(table)
    valued = np.isfinite([*counters.values()]).any(axis=0)
    rows = np.flatnonzero((time != NULL) & (index != NULL) & valued)
    if not len(rows):
        raise InputError(f"{path}: no line holds a value of any counter")
    warnings += _losses(path, counters, rows, len(body) - len(rows), int(damaged[rows].sum()))
    logs = []
    hosts, uuids = identity.texts(table, fields.HOST), identity.texts(table, fields.UUID)
    for own in split_by(rows, hosts.codes):
        number = identity.numbers(path, table, own, time if known else None, warnings)
        gpus = []
        for each in split_by(np.flatnonzero(number >= 0), number):
            at = own[each]
            times = time[at] if known else np.arange(len(at)) * SECOND
            if known in (Known.INTERVALS, Known.TIME_OF_DAY):
                times = stamps.across_midnight(times, int(time[rows[0]]))
            sampled = {name: value[at] for name, value in counters.items()}
            gpus.append(Gpu(int(number[each[0]]), identity.text(uuids, at[0]), times, sampled))
        if len(gpus) > MAX_GPUS:
            raise InputError(f"{path}: it numbers more than {MAX_GPUS} GPUs; {NAME_THEM}")
        logs.append(GpuLog(path, identity.text(hosts, own[0]), gpus, known))
    return Reading(logs, warnings, len(lines), titled)


def _table(
    path: Path, lines: list[str], shape: Header, warnings: list[RunWarning]
) -> tuple[pa.Table, dict[str, fields.Column]]:
    """The cells of the columns that we know, named by their meaning."""
    if not lines:
        raise InputError(f"{path}: it is cut off in its first sample")
    table = layout.split(lines, shape)
    if not len(table):
        hint = f"; {NAME_THEM}" if shape.home_made else ""
        raise InputError(f"{path}: no line has the {shape.width} cells that its header names{hint}")
    found = shape.columns or values.evident_columns(table)
    table = table.select([each.place for each in found.values()]).rename_columns(list(found))
    if fields.INDEX in found and (identity.indices(table) == NULL).mean() > 0.5:
        table = table.drop_columns(fields.INDEX)  # a "gpu" column may hold its model
    if shape.home_made or not shape.columns:
        measures = sorted(found.keys() & {*fields.QUANTITIES, CLOCK_EVENTS})
        taken = ", ".join(f"{found[name].title} as {name}" for name in measures)
        rest = f"; for the rest, {NAME_THEM}" if table.num_columns < shape.width else ""
        code = "columns_inferred" if shape.home_made else "columns_unnamed"
        warnings += warn(code, f"{path.name} has {taken}{rest}")
    return table, found


def _times(table: pa.Table) -> tuple[Ints, Known]:
    parts = [table[name] for name in (fields.DATE, fields.TIME) if name in table.column_names]
    if not parts:
        return np.zeros(len(table), np.int64), Known.ORDER
    time, known = stamps.parse(pc.binary_join_element_wise(*parts, columns.strings([" "])[0]))
    return (time, known) if known or len(parts) == 1 else stamps.parse(parts[-1])


def _losses(
    path: Path, counters: dict[str, Floats], rows: Ints, skipped: int, damaged: int
) -> list[RunWarning]:
    # A counter that is missing throughout is one that the hardware lacks.
    absent = [np.isnan(value[rows]) for value in counters.values()]
    gaps = max(sum(int(each.sum()) for each in absent if not each.all()) - damaged, 0)
    return [
        *warn("lines_skipped", f"{wording.count(skipped, 'line')} in {path.name}", skipped),
        *warn("damaged_records", f"{wording.count(damaged, 'cell')} in {path.name}", damaged),
        *warn("values_missing", f"{gaps:,} in {path.name}", gaps),
    ]
