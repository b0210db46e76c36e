"""What gloo and NCCL themselves keep: a sequence number for each group, and a flight recorder."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

GLOO, NCCL = "gloo", "nccl"
_CLASSES = {"ProcessGroupGloo": GLOO, "ProcessGroupNCCL": NCCL}
_DUMPS = {GLOO: "_dump_fr_trace_json", NCCL: "_dump_nccl_trace_json"}
# The field that holds the sequence number. Gloo's counts messages too.
_POSITIONS = {GLOO: "op_id", NCCL: "collective_seq_id"}
# In the order in which they are sought in an entry's name.
_OPS = ("reduce_scatter", "all_reduce", "all_gather", "all_to_all", "broadcast", "reduce")


class Entry(NamedTuple):
    """A collective in a flight recorder. `position` is the sequence number once it was issued."""

    group: str
    backend: str
    position: int
    op: str
    # On a GPU, a collective may be queued and not yet reached.
    reached: bool
    over: bool
    wall_ns: int
    timeout_ns: int


def groups() -> list[Any]:
    """Without one that another thread is still making: torch learns its members last."""
    world = dist.distributed_c10d._world
    return [each for each in list(world.pg_map) if each in world.pg_group_ranks]


def of_group(process_group: Any) -> dict[str, Any] | None:
    """None if anything else serves it, such as a wrapper."""
    if type(process_group) is not dist.ProcessGroup:
        return None
    backends = [process_group._get_backend(device) for device in process_group._device_types]
    known = {_CLASSES.get(type(each).__name__, ""): each for each in backends}
    return known if "" not in known and 0 < len(known) == len(set(map(id, backends))) else None


def positions(backends: dict[str, Any]) -> list[int]:
    return [each._get_sequence_number_for_group() for each in backends.values()]


def position(process_group: Any) -> int:
    """Of all its backends together. It stays 0 in a group that others serve."""
    return sum(positions(of_group(process_group) or {}))


def flight_recorder(backend: str) -> list[Entry]:
    """It is empty if it is off, or if this torch keeps none."""
    dump = getattr(torch._C._distributed_c10d, _DUMPS[backend], None)

    def entry(fields: dict[str, Any]) -> Any:
        return _entry(backend, fields) if "profiling_name" in fields else fields

    # Made small one by one, or their dictionaries would set off a full garbage collection.
    found = json.loads(dump(), object_hook=entry).get("entries", []) if dump else []
    # Of the entries that a batch makes, only the last is kept up to date.
    return list({each[:3]: each for each in found if each is not None}.values())


def _entry(backend: str, fields: dict[str, Any]) -> Entry | None:
    if fields["is_p2p"]:
        return None
    name = fields["profiling_name"].replace("_", "")
    return Entry(
        group=fields["process_group"][0],
        backend=backend,
        position=fields[_POSITIONS[backend]],
        op=next((op for op in _OPS if op.replace("_", "") in name), "unknown"),
        reached=backend == GLOO or fields["state"] != "scheduled",
        over=fields["retired"] if backend == GLOO else fields["state"] == "completed",
        wall_ns=fields["time_created_ns"],
        timeout_ns=fields["timeout_ms"] * 1_000_000,
    )
