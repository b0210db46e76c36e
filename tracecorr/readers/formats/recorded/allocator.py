"""What a rank noted of its CUDA allocator: the counters, and an allocation that failed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.model import schemas
from tracecorr.model.gpu_memory import Batches, FailedAllocation
from tracecorr.readers.formats.recorded.log import Records
from tracecorr.readers.formats.recorded.timelines import Timelines
from tracecorr_collectors import records
from tracecorr_collectors.failures import OUT_OF_MEMORY

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SIZE = rf"(\d{{1,12}}(?:\.\d+)?) ({'|'.join(_UNITS)})"
# The caching allocator's words, and then those of the cudaMallocAsync backend.
_FIGURES = {
    "request": ("Tried to allocate {}", "Requested size: {}", "Requested ?: {}"),
    "capacity": ("total capacity of {}", "Device limit ?: {}"),
    "free": ("of which {} is free", r"Free \(according to CUDA\): {}"),
    "allowed": ("{} allowed;",),
    "allocated": ("{} is allocated by PyTorch", "Currently allocated ?: {}"),
    "cached": ("{} is reserved by PyTorch but unallocated",),
}

_Whole = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_Shape = Annotated[tuple[_Whole, ...], msgspec.Meta(max_length=16)]


class _Sizes(msgspec.Struct):
    current: _Shape = ()
    last: _Shape = ()
    largest: _Shape = ()
    mean: _Whole = 0


class _Memory(msgspec.Struct):
    message: str
    steps: _Whole | None = None
    batches: _Whole = 0
    allocated: list[tuple[_Whole, _Whole]] = []
    shapes: _Sizes = msgspec.field(default_factory=_Sizes)
    lengths: _Sizes = msgspec.field(default_factory=_Sizes)


def counters(lines: Timelines, recorded: Records) -> pa.Table:
    samples = recorded[records.SAMPLE]
    return columns.table(
        schemas.COUNTERS,
        len(samples),
        rank=lines.rank(lines.owner(samples)),
        name=lines.names(samples),
        time_ns=lines.time(samples["time"]),
        value=samples["a"].view("<f8"),
        logged=False,
    )


def failed_allocation(exception: Mapping[str, Any]) -> FailedAllocation | None:
    """From an exception's note. An older one has only the start of the message."""
    try:
        noted = msgspec.convert(exception.get("memory"), _Memory)
    except msgspec.ValidationError:
        noted = _Memory(str(exception.get("text")))
    if not re.search(OUT_OF_MEMORY, noted.message):
        return None
    sizes = {name: _size(noted.message, phrases) for name, phrases in _FIGURES.items()}
    return FailedAllocation(
        **sizes,
        others=_others(noted.message, (sizes["allocated"] or 0) + (sizes["cached"] or 0)),
        steps=noted.steps,
        batches=noted.batches,
        levels=sorted(noted.allocated),
        shapes=Batches(*msgspec.structs.astuple(noted.shapes)),
        lengths=Batches(*msgspec.structs.astuple(noted.lengths)),
    )


def _size(message: str, phrases: tuple[str, ...]) -> float | None:
    matches = (re.search(phrase.format(_SIZE), message) for phrase in phrases)
    return next((float(each[1]) * _UNITS[each[2]] for each in matches if each), None)


def _others(message: str, reserved: float) -> list[tuple[int, float]]:
    found = re.findall(rf"Process (\d{{1,10}}) has {_SIZE} memory in use", message)
    held = sorted(((int(pid), float(n) * _UNITS[unit]) for pid, n, unit in found), key=_bytes)
    # In a container torch does not know its own pid, and lists itself like any other.
    if "this process has" not in message:
        own = next((each for each in held if each[1] >= 0.99 * reserved), None)
        held = [each for each in held if each is not own]
    return held[::-1]


def _bytes(process: tuple[int, float]) -> float:
    return process[1]
