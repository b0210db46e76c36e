"""One file's samples, by host and GPU."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Floats, Ints
from tracecorr.arrays.grouping import split_by
from tracecorr.errors import InputError
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.nvidia_smi import fields, identity, layout, stamps, values
from tracecorr.readers.formats.nvidia_smi.layout import Header
from tracecorr.readers.formats.nvidia_smi.stamps import SECOND, Known
from tracecorr.readers.io import log_text
from tracecorr.text import wording

MAX_GPUS = 64
NAME_THEM = "give its --query-gpu list as --smi-columns"


class Gpu(NamedTuple):
    """`number` is nvidia-smi's index, or the place in the log if that has none."""

    number: int
    uuid: str | None
    time: Ints
    counters: dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Log:
    path: Path
    host: str | None
    gpus: list[Gpu]
    known: Known
    named_by_option: bool

    @property
    def span(self) -> tuple[int, int]:
        times = np.concatenate([gpu.time for gpu in self.gpus])
        return int(times.min()), int(times.max())


def read(path: Path, titles: list[str] | None, warnings: list[RunWarning]) -> list[Log]:
    """A log for each host that the file names. `titles` replace a missing or home-made header."""
    text = log_text.whole(path)
    lines = layout.lines_of(text)
    sections = [(header, body) for header, body in layout.sections(lines) if len(body)]
    if not sections:
        raise InputError(f"{path}: it has a header but no samples")
    parsed, problems = [], []
    for header, body in sections:
        noted: list[RunWarning] = []
        last = not text.endswith("\n") and body[-1] == lines[-1]
        try:
            parsed.append((_section(path, header, body, titles, last, noted), noted, len(body)))
        except InputError as error:
            problems.append(error)
    if not parsed:
        raise problems[0]
    logs, noted, size = max(parsed, key=lambda each: (each[0][0].known > Known.ORDER, each[2]))
    others = sum(len(body) for _, body in sections) - size
    detail = f"{wording.count(others, 'line')} under other headers in {path.name}"
    warnings += noted + warn("lines_skipped", detail, others)
    return logs


def _section(
    path: Path,
    header: Header | None,
    body: pa.Array,
    titles: list[str] | None,
    unended: bool,
    warnings: list[RunWarning],
) -> list[Log]:
    bare = layout.bare_layout(body)
    given = (
        titles if header is None or (header.home_made and len(titles or ()) == bare.width) else None
    )
    if given and len(given) != bare.width:
        raise InputError(
            f"{path}: it has {bare.width} columns, and --smi-columns names {len(given)}"
        )
    shape = bare._replace(columns=fields.columns_of(given)) if given else header or bare
    if unended and layout.ends_mid_line(body, shape):
        body = body[:-1]
        warnings += warn("truncated_file", path.name)
    table = layout.split(body, shape)
    if not len(table):
        cause = f"no line has the {shape.width} cells that its header names"
        cause += f"; {NAME_THEM}" * shape.home_made
        raise InputError(f"{path}: {cause if len(body) else 'it is cut off in its first sample'}")
    found = shape.columns or values.evident_columns(table)
    if (identity.indices(table, found) == NULL).mean() > 0.5:  # a "gpu" column may hold its model
        found = {name: column for name, column in found.items() if name != fields.INDEX}
    counters, damaged = values.counters(table, found)
    if not counters:
        raise InputError(f"{path}: it has no header, so its columns are not known; {NAME_THEM}")
    if shape.home_made or not shape.columns:
        taken = ", ".join(
            f"{found[name].title} as {name}" for name in sorted(counters) if name in found
        )
        rest = f"; for the rest, {NAME_THEM}" * (len(found) < shape.width)
        code = "columns_inferred" if header else "columns_unnamed"
        warnings += warn(code, f"{path.name} has {taken}{rest}")

    time, known = _times(table, found)
    index = identity.indices(table, found)
    rows = np.flatnonzero(
        (time != NULL) & (index != NULL) & np.isfinite([*counters.values()]).any(axis=0)
    )
    if not len(rows):
        raise InputError(f"{path}: no line holds a value of any counter")
    skipped, spoilt = len(body) - len(rows), int(damaged[rows].sum())
    warnings += warn("lines_skipped", f"{wording.count(skipped, 'line')} in {path.name}", skipped)
    warnings += warn("damaged_records", f"{wording.count(spoilt, 'cell')} in {path.name}", spoilt)
    # A counter that is missing throughout is one that the hardware lacks.
    absent = [np.isnan(value[rows]) for value in counters.values()]
    gaps = max(sum(int(each.sum()) for each in absent if not each.all()) - spoilt, 0)
    warnings += warn("values_missing", f"{gaps:,} in {path.name}", gaps)
    warnings += warn("gpu_lost", path.name, bool(layout.matching(body, "GPU is lost").any()))
    return _logs(
        path, table, found, rows, stamps.Stamps(time, known), counters, bool(given), warnings
    )


def _logs(
    path: Path,
    table: pa.Table,
    found: dict[str, fields.Column],
    rows: Ints,
    stamped: stamps.Stamps,
    counters: dict[str, Floats],
    named_by_option: bool,
    warnings: list[RunWarning],
) -> list[Log]:
    (time, known), index, logs = stamped, identity.indices(table, found), []
    hosts, uuids = (identity.texts(table, found, name) for name in (fields.HOST, fields.UUID))
    for own in split_by(rows, hosts.codes):
        number = index[own] if fields.INDEX in found else identity.unnumbered(table, found, own)
        if number is None:
            number = identity.by_sweep(path, time[own], known, warnings)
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
        logs.append(Log(path, identity.text(hosts, own[0]), gpus, known, named_by_option))
    return logs


def _times(table: pa.Table, found: dict[str, fields.Column]) -> stamps.Stamps:
    parts = [table[str(found[name].place)] for name in (fields.DATE, fields.TIME) if name in found]
    if not parts:
        return stamps.Stamps(np.zeros(len(table), np.int64), Known.ORDER)
    joined = stamps.parse(pc.binary_join_element_wise(*parts, columns.strings([" "])[0]))
    return joined if joined.known or len(parts) == 1 else stamps.parse(parts[-1])
