"""One pass over a process's events: Parquet for them, and the tables that meet across ranks."""

from __future__ import annotations

import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical, Ints
from tracecorr.infer.names import TRAINING
from tracecorr.model import schemas
from tracecorr.model.warnings import warn
from tracecorr.readers.profiles import communications, reduced, totals
from tracecorr.readers.profiles.dense import DenseWriter
from tracecorr.readers.profiles.device import Device
from tracecorr.readers.profiles.events import Catalogue
from tracecorr.readers.profiles.facts import Facts, valid_ranks
from tracecorr.readers.profiles.host import Host
from tracecorr.readers.profiles.launches import OriginFinder
from tracecorr.readers.profiles.spill import Spill
from tracecorr.readers.profiles.vocabulary import Kind
from tracecorr.text.wording import MAX_RANK

# A kernel that waited for a collective may be stamped as starting this long before its end.
HANDOVER_NS = 20_000


def sweep(
    spill: Spill,
    catalogue: Catalogue,
    host: Host,
    facts: Facts,
    path: Path,
    events: Path,
    base: int,
    calls: pa.Table | None = None,
) -> None:
    """Writes `events`, with the tables and the completed `facts` beside it. Times gain `base`.

    `calls` are communications that the reader found on the host, such as MPI's.
    """
    device = Device(host, events.parent, spill.size)
    calls = columns.table(schemas.COMMUNICATIONS, 0) if calls is None else calls
    with closing(device.spill):
        dense = DenseWriter(events, catalogue, host, base)
        tables = _tables(spill, catalogue, host, device, facts, dense, calls)
    facts.first_ns, facts.last_ns = host.first + base, facts.last_ns + base
    facts.numbered = host.numbered
    for name, table in tables.items():
        tables[name] = columns.shifted(table, schemas.TIME_COLUMNS.get(name, ()), base)
    impossible = spill.count - host.kept
    facts.warnings += warn("impossible_times", f"{impossible:,} in {path.name}", impossible)
    facts.warnings += warn("too_many_names", path.name, catalogue.overflowed)
    reduced.save(events, facts, tables)


def _tables(
    spill: Spill,
    catalogue: Catalogue,
    host: Host,
    device: Device,
    facts: Facts,
    dense: DenseWriter,
    calls: pa.Table,
) -> dict[str, pa.Table]:
    details, tracks = list(catalogue.details), list(catalogue.tracks)
    finder, gloo = OriginFinder(), communications.OnHost(host, details, catalogue.names)
    comm, pids, devices = [], set[str](), set[object]()
    facts.last_ns = host.first
    with closing(dense):
        for piece in spill:
            events, origins = piece.events, finder.find(piece)
            kind = events["kind"]
            gpu = piece.fresh & (kind >= Kind.KERNEL)
            device.add(events.compress(gpu), origins.launch[gpu])
            rows = gpu & (kind == Kind.COMM_KERNEL)
            comm.append((events.compress(rows), origins.launch[rows], origins.launch_track[rows]))
            gloo.add(piece)
            dense.add(piece, origins)
            pids.update(str(tracks[at][0]) for at in np.unique(events["track"][kind < Kind.KERNEL]))
            devices.update(tracks[at][0] for at in np.unique(events["track"][kind == Kind.KERNEL]))
            facts.last_ns = int(events["end"].max(initial=facts.last_ns))
    facts.pid = min(pids, default=None)
    facts.warnings += warn("several_devices", count=len(devices) > 1)

    steps, phases = device.reached(host.steps.spans), device.reached(host.phases)
    kernels, launch, track = map(np.concatenate, zip(*comm, strict=True))
    ends = np.append(kernels["end"] - HANDOVER_NS, columns.ints(calls, "await_end_ns"))
    times, last_compute = device.measure(steps, ends)
    last_compute, behind_calls = np.split(last_compute, [len(kernels)])
    found = communications.on_device(kernels, launch, track, host, details, catalogue.names)
    # What follows a kernel can have been waiting for it only since compute last ran.
    found["await_start_ns"] = np.clip(last_compute, kernels["start"], kernels["end"])
    found["await_end_ns"] = kernels["end"]
    streams = [re.search(r"\d{1,18}", str(thread)) for _, thread in tracks]
    found["stream"] = np.array([int(s.group()) if s else 0 for s in streams], np.int64)[
        kernels["track"]
    ]
    # Where there is a GPU, its timeline is the rank's, and gloo's waits are not on it.
    if not len(kernels) and not len(calls):
        found = gloo.columns()
    return {
        "steps": host.steps._replace(spans=steps).table(),
        "phases": columns.table(
            schemas.PHASES,
            len(host.phase),
            step=host.steps.at(host.phases.start),
            name=Categorical(host.phase, TRAINING),
            start_ns=phases.start,
            end_ns=phases.end,
            finished=True,
        ),
        "communications": _in_order(
            _described(found, host, facts), _placed(calls, host, behind_calls)
        ),
        "gpu": totals.gpu(host.steps.numbers, times),
        "operators": dense.operators(),
    }


def _described(found: communications.Columns, host: Host, facts: Facts) -> pa.Table:
    details, rows = found.pop("details")
    launch, mark = found.pop("launch"), found.pop("mark", NULL)
    for each in details:
        if each.group is not None and facts.groups.get(each.group) is None:
            facts.groups[each.group] = valid_ranks(communications.members(each.members))

    def numbers(field: str, limit: int) -> Ints:
        values = (getattr(each, field) for each in details)
        column: Ints = np.array(
            [NULL if v is None or v > limit else v for v in values], np.int64
        ).take(rows)
        return column

    table = columns.table(
        schemas.COMMUNICATIONS,
        len(rows),
        step=host.steps.at(launch),
        op=columns.encoded([each.op or "unknown" for each in details]).take(rows),
        group=columns.encoded([each.group for each in details]).take(rows),
        peer=numbers("peer", MAX_RANK),
        tag=numbers("tag", 1 << 62),
        root=numbers("root", MAX_RANK),
        bytes=numbers("bytes", 1 << 62),
        end_is_bound=False,
        **found,
    )
    return table.append_column("mark", columns.to_arrow(mark, pa.int64(), len(rows)))


def _placed(calls: pa.Table, host: Host, last_compute: Ints) -> pa.Table:
    """A host that waits while its GPU still computes loses nothing."""
    waited = (columns.ints(calls, name) for name in ("await_start_ns", "await_end_ns"))
    calls = columns.replace(
        calls,
        step=host.steps.at(columns.ints(calls, "start_ns")),
        await_start_ns=np.clip(last_compute, *waited),
    )
    return calls.append_column("mark", pa.nulls(len(calls), pa.int64()))


def _in_order(*parts: pa.Table) -> pa.Table:
    table = columns.stacked(parts)
    return columns.take(table, np.argsort(columns.ints(table, "start_ns"), kind="stable"))
