"""One process to a folder: its regions as Parquet, and the small tables that meet across ranks."""

from __future__ import annotations

from pathlib import Path

import msgspec

from tracecorr.arrays import columns
from tracecorr.arrays.grouping import pick
from tracecorr.model import schemas
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.otf2 import (
    communications,
    definitions,
    dense,
    metrics,
    phases,
    steps,
)
from tracecorr.readers.formats.otf2.timeline import Timeline
from tracecorr.readers.io import stored

# Raise it whenever the result for an archive changes: it is part of the cache's key.
VERSION = 3
TABLES = ("steps", "phases", "communications", "counters", "gpu", "operators")
FACTS = "facts.json"
EVENTS = "events.parquet"


class Facts(msgspec.Struct):
    """`rule` cut the steps, and `counts` says how many each possible rule would give."""

    rank: int
    rule: str
    counts: dict[str, int]
    shares: dict[str, float]
    cut: bool
    gaps: bool
    warnings: list[RunWarning]


class Reduced:
    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self.events = path, folder / EVENTS
        self.facts = msgspec.json.decode((folder / FACTS).read_bytes(), type=Facts)
        self.tables = stored.read_tables(self.events, TABLES)


def reduce(anchor: Path, packed: bytes, rule: str | None, path: Path, folder: Path) -> None:
    """`path` holds the events of the process's driving thread. With no rule, it picks one."""
    defined, ref = definitions.decoded(packed), int(path.stem)
    process = next(each for each in defined.processes if each.locations[0].ref == ref)
    line = Timeline(anchor, process, defined, folder)
    found = communications.read(line, process.rank)
    options = steps.options(line, found.table)
    rule = rule or next(iter(options))
    numbers, spans = steps.recorded(line, options.get(rule, options[steps.NO_STEPS]))

    kind = dense.kinds(line)
    dense.write(folder / EVENTS, line, kind, numbers, spans)
    candidates, shares = phases.candidates(line, rule, numbers, spans)
    counters, warnings = metrics.read(line)
    issued = columns.ints(found.table, "start_ns")
    tables = {
        "steps": columns.table(
            schemas.STEPS, len(numbers), step=numbers, start_ns=spans.start, end_ns=spans.end
        ),
        "phases": candidates,
        "communications": columns.replace(found.table, step=pick(numbers, spans.holding(issued))),
        "counters": counters,
        "gpu": dense.gpu(line, kind, numbers, spans),
        "operators": dense.operators(line, kind, numbers, spans),
    }
    ranked = {name: columns.replace(table, rank=process.rank) for name, table in tables.items()}
    stored.write_tables(folder / EVENTS, ranked)

    off, on = line.pauses()
    amid = ((off > issued[0]) & (on < issued[-1])).sum() if len(issued) else 0
    warnings += [*line.warnings, *found.warnings, *warn("measurement_paused", count=amid)]
    if kind.among("comm_kernel").any():
        warnings += warn("mpi_unseen", "NCCL's kernels name no communicator in OTF2")
    counts = {name: len(bounds[1:]) for name, bounds in options.items()}
    facts = Facts(process.rank, rule, counts, shares, line.cut, found.gaps, warnings)
    (folder / FACTS).write_bytes(msgspec.json.encode(facts))
