"""An archive's global definitions: its processes, regions, communicators and metrics."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import msgspec

from tracecorr.errors import InputError
from tracecorr.readers.formats.otf2 import files, library
from tracecorr.readers.io import limits

MAX_BYTES = 1 << 30
FILE = "definitions.msgpack"
THREAD, STREAM = 1, 2
# A region's roles.
FUNCTION, DATA_TRANSFER = 1, 30
_PROCESS, _SHARED_MEMORY, _MPI = 1, 1, 4
_COMM_LOCATIONS, _COMM_GROUP, _COMM_SELF, _GLOBAL_MEMBERS = 4, 5, 6, 1
_VALUE_MASK, _RELATIVE = 15, 2
_RECORDS = (
    "ClockProperties String SystemTreeNode SystemTreeNodeDomain LocationGroup Location Region "
    "CallingContext Group Comm InterComm MetricMember MetricClass MetricInstance"
)

Records = dict[str, list[tuple[Any, ...]]]


class Location(msgspec.Struct):
    ref: int
    name: str
    type: int
    events: int


class Process(msgspec.Struct):
    """The first location is the thread that drives it."""

    rank: int
    host: str | None
    locations: list[Location]


class Region(msgspec.Struct):
    name: str
    role: int
    paradigm: int
    flags: int


class Comm(msgspec.Struct):
    """Members are global ranks; none for MPI_COMM_SELF. Only an intercommunicator has `remote`."""

    name: str
    members: list[int]
    remote: list[int] = []
    global_peers: bool = False


class Metric(msgspec.Struct):
    name: str
    scale: float
    relative: bool


class Definitions(msgspec.Struct):
    creator: str
    ticks_per_s: int
    first_tick: int
    wall_ns: int | None
    world_size: int
    has_mpi: bool
    outsiders: int
    processes: list[Process]
    regions: dict[int, Region]
    contexts: dict[int, int]
    comms: dict[int, Comm]
    metrics: dict[int, list[Metric]]


@functools.lru_cache(1)
def decoded(packed: bytes) -> Definitions:
    return msgspec.msgpack.decode(packed, type=Definitions)


def load(anchor: Path, folder: Path) -> bytes:
    return (folder / FILE).read_bytes()


def reduce(anchor: Path, folder: Path) -> None:
    def work(otf2: Any, reader: Any) -> None:
        found: Records = defaultdict(list)

        def collector(record: str) -> Any:
            return lambda _, *row: found[record].append(tuple(getattr(v, "value", v) for v in row))

        callbacks = {record: collector(record) for record in _RECORDS.split()}
        own = otf2.Reader_GetGlobalDefReader(reader)
        handle = library.listen(otf2, "GlobalDef", callbacks)
        otf2.Reader_RegisterGlobalDefCallbacks(reader, own, handle, None)
        # The library takes no notice of a cut, which may by chance look like the file's end.
        expected = otf2.Reader_GetNumberOfGlobalDefinitions(reader)
        if otf2.Reader_ReadAllGlobalDefinitions(reader, own) != expected:
            raise ValueError(f"{path.name} does not hold its {expected:,} definitions")
        resolved = _resolved(found, library.text(otf2.Reader_GetCreator(reader)))
        (folder / FILE).write_bytes(msgspec.msgpack.encode(resolved))

    path = anchor.with_suffix(".def")
    if anchor.suffix != ".otf2":
        raise InputError(f"{anchor}: the name of an OTF2 anchor file must end in .otf2")
    limits.check_size(path, files.size(path) or 0, MAX_BYTES, "record fewer regions or ranks")
    if not files.is_whole(path):
        raise InputError(f"{path}: the archive's definitions are missing, unreadable or cut off")
    if cause := library.isolated(anchor, files.size(path) or 0, work):
        raise InputError(f"{anchor}: {cause}; it or {path.name} may be cut off or damaged")


def _resolved(found: Records, creator: str) -> Definitions:
    names = defaultdict(str, {ref: library.text(value) for ref, value in found["String"]})
    if not found["ClockProperties"] or not found["ClockProperties"][-1][0]:
        raise ValueError("it gives no timer resolution")
    ticks_per_s, first_tick, _, wall_ns = found["ClockProperties"][-1]
    # By type too: EZTrace gives two groups one number.
    groups = {(row[2], row[0]): row for row in found["Group"] if row[3] == _MPI}
    world: list[int] = next(
        (row[5] for (kind, _), row in groups.items() if kind == _COMM_LOCATIONS), []
    )
    processes, outsiders = _processes(found, names, world)
    regions = {row[0]: Region(names[row[1]], *row[4:7]) for row in found["Region"]}
    if not creator and any(region.name == "EZTrace finalize" for region in regions.values()):
        creator = "EZTrace"
    return Definitions(
        creator=creator,
        ticks_per_s=ticks_per_s,
        first_tick=first_tick,
        wall_ns=wall_ns if 0 < wall_ns < 1 << 62 else None,
        world_size=len(world) or len(processes),
        has_mpi=bool(world),
        outsiders=outsiders,
        processes=processes,
        regions=regions,
        contexts={row[0]: row[1] for row in found["CallingContext"]},
        comms=_comms(found, names, groups, len(world)),
        metrics=_metrics(found, names),
    )


def _processes(
    found: Records, names: dict[int, str], world: list[int]
) -> tuple[list[Process], int]:
    groups = {row[0]: row for row in found["LocationGroup"]}
    drivers = {ref: rank for rank, ref in enumerate(world)}
    owned: dict[int, list[Location]] = defaultdict(list)
    for ref, name, kind, events, group in found["Location"]:
        # An accelerator's context is a group of its own, which names the process that made it.
        if group in groups and groups[group][2] != _PROCESS and groups[group][4] in groups:
            group = groups[group][4]
        owned[group].append(Location(ref, names[name], kind, events))

    nodes = {row[0]: row for row in found["SystemTreeNode"]}
    hosts = {node for node, domain in found["SystemTreeNodeDomain"] if domain == _SHARED_MEMORY}
    hosts |= {ref for ref, row in nodes.items() if names[row[2]].lower() in ("node", "host")}

    def host(node: int | None) -> str | None:
        for _ in nodes:  # not `while`, since a damaged tree may be a ring
            if node not in nodes:
                break
            if node in hosts:
                return names[nodes[node][1]] or None
            node = nodes[node][3]
        return None

    processes: list[Process] = []
    for group, own in sorted(owned.items()):
        own.sort(key=lambda each: (each.ref not in drivers, each.type != THREAD, each.ref))
        if own[0].ref in drivers if world else own[0].type == THREAD:
            rank = drivers.get(own[0].ref, len(processes))
            processes.append(
                Process(rank, host(groups[group][3]) if group in groups else None, own)
            )
    return sorted(processes, key=lambda each: each.rank), len(owned) - len(processes)


def _comms(
    found: Records, names: dict[int, str], groups: dict[tuple[int, int], Any], world_size: int
) -> dict[int, Comm]:
    known = {
        ref: row
        for (kind, ref), row in groups.items()
        if kind == _COMM_GROUP and row[5] and max(row[5]) < world_size
    }
    uses = Counter(names[row[1]] for row in found["Comm"] + found["InterComm"])
    comms = {}
    for record, width in (("Comm", 1), ("InterComm", 2)):
        for ref, name, *rest in found[record]:
            title = names[name]
            title = title if title and uses[title] == 1 else f"{title or 'comm'}#{ref}"
            if all(side in known for side in rest[:width]):
                own, remote = known[rest[0]], known[rest[1]][5] if width == 2 else []
                comms[ref] = Comm(title, own[5], remote, bool(own[4] & _GLOBAL_MEMBERS))
            elif (_COMM_SELF, rest[0]) in groups:
                comms[ref] = Comm(title, [])
    return comms


def _metrics(found: Records, names: dict[int, str]) -> dict[int, list[Metric]]:
    members = {
        ref: Metric(
            names[name],
            (10.0 if decimal else 2.0) ** max(min(exponent, 99), -99),
            mode & _VALUE_MASK == _RELATIVE,
        )
        for ref, name, _, _, mode, _, decimal, exponent, _ in found["MetricMember"]
    }
    classes = {
        ref: [members[each] for each in own]
        for ref, own, *_ in found["MetricClass"]
        if set(own) <= members.keys()
    }
    return classes | {ref: classes[of] for ref, of, *_ in found["MetricInstance"] if of in classes}
