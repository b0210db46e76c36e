"""What is kept of a rank's dropped steps for the ledger, in case the job is restarted."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.errors import InputError
from tracecorr.model import schemas
from tracecorr.model.run import joined
from tracecorr.readers.formats.recorded.log import Log

Tables = dict[str, pa.Table]

# The first steps hold the warm-up, so each of them is kept.
FIRST_STEPS, MOST_STEPS, MOST_PHASES = 32, 512, 512
# Enough to show a step number that starts again in each epoch.
MOST_NUMBERS = 64
# More are not worth their memory, and a note could claim any number.
MAX_STEPS = 1 << 28


class Outline(msgspec.Struct):
    """Times are on the wall clock. The steps between those that are listed took equally long."""

    start_ns: int = 0
    # Number and end.
    steps: list[tuple[int, int]] = []
    # Checkpoints and evaluations, by name: start and end.
    phases: dict[str, list[tuple[int, int]]] = {}
    # The script's own step numbers, by name: our step, and the value.
    numbers: dict[str, list[tuple[int, float]]] = {}


def completed(log: Log, tables: Tables) -> Tables:
    """The steps, phases and counters of what is left of a log, with those that it has dropped."""
    if not (known := _noted(log)).steps:
        return tables
    listed, ends = np.array(known.steps).T
    numbers = np.arange(listed[0], listed[-1] + 1)
    ends = ends[0] + np.interp(numbers, listed, ends - ends[0]).astype(np.int64)
    starts = np.append(known.start_ns, ends[:-1])

    def part(table: str, size: int, **own: Any) -> Tables:
        return {table: columns.table(schemas.SCHEMAS[table], size, rank=log.rank, **own)}

    parts = [part("steps", len(ends), step=numbers, start_ns=starts, end_ns=ends)]
    for name, spans in known.phases.items():
        (start, end), names = np.array(spans).T, columns.encoded([name] * len(spans))
        parts += [part("phases", len(end), name=names, start_ns=start, end_ns=end, finished=True)]
    for name, logged in known.numbers.items():
        (step, value), names = np.array(logged).T, columns.encoded([name] * len(logged))
        parts += [part("counters", len(step), name=names, step=step.astype(np.int64), value=value)]
    return joined([*parts, _from(tables, known)])


def extended(log: Log, tables: Tables, stop: int) -> dict[str, Any]:
    """Its outline up to that step, as a note's fields. The tables must reach beyond the step."""
    known = _noted(log)
    steps, phases, counters = (_from(tables, known)[n] for n in ("steps", "phases", "counters"))
    number, start, end = columns.ints_of(steps, "step", "start_ns", "end_ns")
    if (own := number < stop).any():
        known.start_ns = known.start_ns or int(start[0])
        listed = [*known.steps, *zip(number[own].tolist(), end[own].tolist(), strict=True)]
        known.steps = listed[:FIRST_STEPS] + _spread(listed[FIRST_STEPS:], MOST_STEPS)
        for row in phases.to_pylist():
            if row["start_ns"] < end[own][-1]:
                known.phases.setdefault(row["name"], []).append((row["start_ns"], row["end_ns"]))
        for row in counters.select(["name", "step", "value"]).to_pylist():
            if row["step"] is not None and row["step"] < stop and np.isfinite(row["value"] or 0):
                known.numbers.setdefault(row["name"], []).append((row["step"], row["value"] or 0))
    known.phases = {name: _fewer(sorted(spans)) for name, spans in known.phases.items()}
    known.numbers = {name: _spread(own, MOST_NUMBERS) for name, own in known.numbers.items()}
    return msgspec.structs.asdict(known)


def _noted(log: Log) -> Outline:
    try:
        found = msgspec.convert(next(reversed(log.notes["outline"]), {}), Outline)
        if found.steps and not 0 <= found.steps[0][0] <= found.steps[-1][0] < MAX_STEPS:
            raise ValueError("no job has such steps")
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{log.path}: the outline of its dropped steps is damaged") from error
    return found


def _from(tables: Tables, known: Outline) -> Tables:
    """The rows that follow the outline."""
    if not known.steps:
        return tables
    step, time = known.steps[-1]
    least = {"steps": ("step", step + 1), "counters": ("step", step + 1)}
    return {
        name: columns.take(tables[name], columns.ints(tables[name], column) >= first)
        for name, (column, first) in {**least, "phases": ("start_ns", time)}.items()
    }


def _spread(rows: list[Any], most: int) -> list[Any]:
    """About so many, evenly by their first field, with the first and the last."""
    if len(rows) <= most:
        return rows
    steps = np.array([row[0] for row in rows])
    places = np.searchsorted(steps, np.linspace(steps[0], steps[-1], most))
    return [rows[at] for at in np.unique(places.clip(0, len(rows) - 1))]


def _fewer(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Neighbours become one as long as both. The last tells what was safe, so it stays."""
    while len(spans) > MOST_PHASES:
        paired = (len(spans) - 1) // 2 * 2
        pairs = zip(spans[:paired:2], spans[1:paired:2], strict=True)
        spans = [(max(c - (b - a), a), max(b, d)) for (a, b), (c, d) in pairs] + spans[paired:]
    return spans
