"""A trace file to a folder: its events as Parquet, and the small tables that meet across ranks."""

from __future__ import annotations

import re
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from tracecorr.model import columns, schemas
from tracecorr.model.arrays import pick
from tracecorr.model.columns import NULL, Ints, Names
from tracecorr.model.errors import InputError
from tracecorr.model.warnings import warn
from tracecorr.readers.kineto import communications, header
from tracecorr.readers.kineto.dense import DenseWriter
from tracecorr.readers.kineto.device import Device
from tracecorr.readers.kineto.events import EVENT, Packer
from tracecorr.readers.kineto.host import PHASES, Host
from tracecorr.readers.kineto.launches import Linker
from tracecorr.readers.kineto.scanner import CHUNK, Scanner
from tracecorr.readers.kineto.spill import SLICE, Spill
from tracecorr.readers.kineto.vocabulary import Kind

# Raise it whenever the result for a file changes: it is part of the cache's key.
VERSION = 1
TABLES = ("steps", "phases", "communications", "gpu", "operators")
FACTS = "facts.json"
EVENTS = "events.parquet"
# A kernel that waited for a collective may be stamped as starting this long before its end.
HANDOVER_NS = 20_000


def reduce(path: Path, folder: Path, chunk: int = CHUNK, slice_size: int = SLICE) -> None:
    scanner, packer = Scanner(path, chunk), Packer()
    with closing(Spill(folder, EVENT, slice_size)) as spill:
        for parsed in scanner:
            spill.add(packer.pack(parsed))
        spill.drop_impossible()
        host = Host(spill, packer.names)
        if not host.kept:
            cut = any(warning.code == "truncated_file" for warning in scanner.warnings)
            cause = (
                "it is cut off before its first event"
                if cut
                else "it holds no PyTorch operators or GPU kernels"
            )
            raise InputError(f"{path}: {cause}")
        facts, base = header.facts(scanner.header), header.base_ns(scanner.header, host.first)
        device = Device(host, folder, slice_size)
        with closing(device.spill):
            tables = _sweep(
                spill, packer, host, device, facts, DenseWriter(folder / EVENTS, packer, host, base)
            )

    impossible = spill.count - host.kept
    facts.warnings += scanner.warnings
    facts.warnings += warn("impossible_times", f"{impossible:,} in {path.name}", impossible)
    facts.warnings += warn("too_many_names", path.name, packer.overflowed)
    facts.first_ns, facts.last_ns = host.first + base, facts.last_ns + base
    facts.numbered = host.numbered
    (folder / FACTS).write_bytes(msgspec.json.encode(facts))
    for name, table in tables.items():
        table = columns.shifted(table, schemas.TIME_COLUMNS.get(name, ()), base)
        with pa.ipc.new_file(str(folder / f"{name}.arrow"), table.schema) as file:
            file.write_table(table)


def _sweep(
    spill: Spill,
    packer: Packer,
    host: Host,
    device: Device,
    facts: header.Facts,
    dense: DenseWriter,
) -> dict[str, pa.Table]:
    details, tracks = list(packer.details), list(packer.tracks)
    linker, gloo = Linker(), communications.OnHost(host, details, packer.names)
    comm, pids, devices = [], set[str](), set[object]()
    facts.last_ns = host.first
    with closing(dense):
        for piece in spill:
            events, links = piece.events, linker.link(piece)
            kind = events["kind"]
            gpu = piece.fresh & (kind >= Kind.KERNEL)
            device.add(events.compress(gpu), links.launch[gpu])
            rows = gpu & (kind == Kind.COMM_KERNEL)
            comm.append((events.compress(rows), links.launch[rows], links.launch_track[rows]))
            gloo.add(piece)
            dense.add(piece, links)
            pids.update(str(tracks[at][0]) for at in np.unique(events["track"][kind < Kind.KERNEL]))
            devices.update(tracks[at][0] for at in np.unique(events["track"][kind == Kind.KERNEL]))
            facts.last_ns = int(events["end"].max(initial=facts.last_ns))
    facts.pid = min(pids, default=None)
    facts.warnings += warn("several_devices", count=len(devices) > 1)

    steps, phases = device.reached(host.steps), device.reached(host.phases)
    kernels, launch, track = map(np.concatenate, zip(*comm, strict=True))
    times, last_compute = device.measure(steps, kernels["end"] - HANDOVER_NS)
    found = communications.on_device(kernels, launch, track, host, details, packer.names)
    # What follows a kernel can have been waiting for it only since compute last ran.
    found["await_start_ns"] = np.clip(last_compute, kernels["start"], kernels["end"])
    found["await_end_ns"] = kernels["end"]
    streams = [re.search(r"\d{1,18}", str(thread)) for _, thread in tracks]
    found["stream"] = np.array([int(s.group()) if s else 0 for s in streams], np.int64)[
        kernels["track"]
    ]
    # Where there is a GPU, its timeline is the rank's, and gloo's waits are not on it.
    if not len(kernels):
        found = gloo.columns()
    size = len(host.step) + 1 if times else 0
    return {
        "steps": columns.table(
            schemas.STEPS, len(host.step), step=host.step, start_ns=steps.start, end_ns=steps.end
        ),
        "phases": columns.table(
            schemas.PHASES,
            len(host.phase),
            step=pick(host.step, host.steps.holding(host.phases.start)),
            name=Names(host.phase, PHASES),
            start_ns=phases.start,
            end_ns=phases.end,
            finished=True,
        ),
        "communications": _communications(found, host, facts),
        "gpu": columns.table(schemas.GPU, size, step=np.append(host.step, NULL)[:size], **times),
        "operators": dense.totals(),
    }


def _communications(found: communications.Columns, host: Host, facts: header.Facts) -> pa.Table:
    details, rows = found.pop("details")
    launch, mark = found.pop("launch"), found.pop("mark", NULL)
    for each in details:
        if each.group is not None and facts.groups.get(each.group) is None:
            facts.groups[each.group] = header.valid_ranks(communications.members(each.members))

    def numbers(field: str, limit: int) -> Ints:
        values = (getattr(each, field) for each in details)
        column: Ints = np.array(
            [NULL if v is None or v > limit else v for v in values], np.int64
        ).take(rows)
        return column

    table = columns.table(
        schemas.COMMUNICATIONS,
        len(rows),
        step=pick(host.step, host.steps.holding(launch)),
        op=columns.encoded([each.op or "unknown" for each in details]).take(rows),
        group=columns.encoded([each.group for each in details]).take(rows),
        peer=numbers("peer", header.MAX_RANK),
        tag=numbers("tag", 1 << 62),
        bytes=numbers("bytes", 1 << 62),
        end_is_bound=False,
        **found,
    )
    table = table.append_column("mark", columns.to_arrow(mark, pa.int64(), len(rows)))
    return columns.take(table, np.argsort(found["start_ns"], kind="stable"))
