"""One rank's dump, pickled or JSON, reduced to what tells where the rank stands."""

from __future__ import annotations

import io
import math
import pickle
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from tracecorr.errors import InputError
from tracecorr.model.histories import Frame
from tracecorr.readers.io import confined
from tracecorr.readers.io.stream import Stream
from tracecorr.readers.operations import element_bytes, operation
from tracecorr.text.wording import MAX_RANK

# Raise it whenever the result for a file changes: it is part of the cache's key.
VERSION = 3
MAX_BYTES = 1 << 30
_PAIRED = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")


class _Frame(msgspec.Struct):
    filename: str
    line: int
    name: str


class _Entry(msgspec.Struct):
    process_group: tuple[str, str]
    profiling_name: str
    time_created_ns: int
    record_id: int = -1
    pg_id: int = -1
    seq_id: int = 0  # before torch 2.4, the only number
    collective_seq_id: int | None = None
    p2p_seq_id: int = 0
    op_id: int | None = None
    state: str = "scheduled"
    retired: bool = False
    time_discovered_started_ns: int | None = None
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    output_sizes: list[list[int]] = []
    output_dtypes: list[str] = []
    frames: Any = None


class _Status(msgspec.Struct):
    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


class _File(msgspec.Struct):
    entries: list[_Entry] = []
    pg_config: dict[str, dict[str, str]] = {}
    pg_status: dict[int, _Status] = {}


class Work(msgspec.Struct):
    """`peer` is a place in the group. A send's or receive's `seq` means nothing."""

    group: str
    op: str
    seq: int
    peer: int | None
    bytes: int | None
    issued_ns: int
    started: bool
    finished: bool


class Dump(msgspec.Struct):
    work: list[Work]
    # An empty list stands for all ranks.
    members: dict[str, list[int]]
    descriptions: dict[str, str]
    # Each process numbers its groups itself, and gives their status by that number.
    names: dict[int, str]
    completed: dict[int, int]
    # Nothing was overwritten or left out.
    whole: bool
    on_gpu: bool
    # Only with TORCH_NCCL_ENABLE_TIMING is it known which kernels have started.
    timed: bool
    hides_messages: bool
    # Where its oldest unfinished operation was issued.
    frames: list[Frame]


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and a dump holds only data")


def reduce(path: Path, folder: Path) -> None:
    content = Stream(path, MAX_BYTES, "lower TORCH_FR_BUFFER_SIZE").whole()

    def work() -> None:
        (folder / "dump").write_bytes(msgspec.msgpack.encode(_dump(_parsed(content))))

    # A pickle states its own lengths, and may use one list a million times.
    if cause := confined.failure(work, len(content)):
        raise InputError(f"{path}: {cause}")


def load(path: Path, folder: Path) -> Dump:
    return msgspec.msgpack.decode((folder / "dump").read_bytes(), type=Dump)


def _parsed(content: bytearray) -> _File:
    try:
        pickled = content.startswith(b"\x80")
        data = _DataOnly(io.BytesIO(content)).load() if pickled else msgspec.json.decode(content)
        return msgspec.convert(data, _File, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"it is no dump of torch 2.3 or later ({error})") from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"the dump is cut off or damaged ({error})") from error


def _dump(file: _File) -> Dump:
    entries = file.entries
    gloo = [entry for entry in entries if entry.profiling_name.startswith("gloo:")]
    work, frames = [], None
    for entry, state in _with_states(file):
        name = entry.profiling_name.partition(":")[2]
        group, paired = entry.process_group[0], _PAIRED.fullmatch(name)
        op, peer = (paired[1], int(paired[2])) if paired else (operation(name), None)
        seq = entry.seq_id if entry.collective_seq_id is None else entry.collective_seq_id
        # NCCL also retires what timed out, and gloo completes nothing.
        finished = state == "completed" or bool(gloo and entry.retired)
        size = _bytes(entry, op) if state == entry.state and "coalesced" not in name else None
        started = state != "scheduled"
        work.append(Work(group, op, seq, peer, size, entry.time_created_ns, started, finished))
        if frames is None and not finished:
            frames = _frames(entry)
    configs = {name: config for name, config in file.pg_config.items() if name}
    return Dump(
        work=work,
        members={name: _ranks(config) for name, config in configs.items()},
        descriptions=dict(entry.process_group for entry in entries),
        names={entry.pg_id: entry.process_group[0] for entry in entries},
        completed={at: each.last_completed_collective for at, each in file.pg_status.items()},
        whole=bool(entries) and entries[-1].record_id == len(entries) - 1 and not _active(file),
        on_gpu=not gloo,
        timed=any(entry.time_discovered_started_ns for entry in entries),
        hides_messages=any(entry.op_id not in (None, entry.collective_seq_id) for entry in gloo),
        frames=frames or [],
    )


def _active(file: _File) -> bool:
    """Whether it may have been written with only the unfinished entries."""
    done = any(each.last_completed_collective > 0 for each in file.pg_status.values())
    return done and not any(entry.retired or entry.state == "completed" for entry in file.entries)


def _with_states(file: _File) -> list[tuple[_Entry, str]]:
    """The members of a batch never change state; the entry that closes it does."""
    found: dict[int, tuple[_Entry, str]] = {}
    batches: dict[tuple[str, int | None, int], list[int]] = defaultdict(list)
    latest = {entry.pg_id: entry for entry in file.entries}
    for at, entry in enumerate(file.entries):
        batch = batches[entry.process_group[0], entry.collective_seq_id, entry.p2p_seq_id]
        if entry.profiling_name.endswith(":coalesced") and batch:
            collectives = [a for a in batch if not _PAIRED.search(found[a][0].profiling_name)]
            found.update({member: (found[member][0], entry.state) for member in batch})
            for repeated in collectives[1:]:
                del found[repeated]
            batch.clear()
            continue
        status = file.pg_status.get(entry.pg_id, _Status())
        # The status counts messages or collectives, whichever came last.
        passed = (
            _PAIRED.search(entry.profiling_name)
            and status.last_enqueued_collective == latest[entry.pg_id].p2p_seq_id
            and entry.p2p_seq_id <= status.last_completed_collective
            and status.last_completed_collective <= status.last_enqueued_collective
            and not entry.retired
        )
        found[at] = entry, "completed" if passed else entry.state
        batch.append(at)
    return list(found.values())


def _bytes(entry: _Entry, op: str) -> int | None:
    shapes, types = (
        (entry.output_sizes, entry.output_dtypes)
        if op == "all_gather"
        else (entry.input_sizes, entry.input_dtypes)
    )
    widths = [element_bytes(each) or 0 for each in types]
    if not shapes or len(shapes) != len(types) or not all(widths):
        return None
    size = sum(math.prod(s) * width for s, width in zip(shapes, widths, strict=True))
    return size if 0 <= size < 1 << 62 else None


def _frames(entry: _Entry) -> list[Frame]:
    try:
        frames = msgspec.convert(entry.frames, list[_Frame])
    except msgspec.ValidationError:
        return []
    return [Frame(f.filename, f.line, f.name) for f in frames if 0 <= f.line < 1 << 31]


def _ranks(config: dict[str, str]) -> list[int]:
    return [int(n) for n in re.findall(r"\d{1,7}", config.get("ranks", "")) if int(n) < MAX_RANK]
