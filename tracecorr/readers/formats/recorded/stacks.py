"""The Python stacks that an agent sampled."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import find, pick
from tracecorr.model import schemas
from tracecorr.readers.formats.recorded.log import BATCH, Records
from tracecorr_collectors import records
from tracecorr_collectors.pystacks.writer import ENDS

_WORDS = np.dtype(
    [("time", "<i8"), ("number", "<u4"), ("text", f"S{records.WORDS_WIDTH}"), ("rest", "<u4")]
)
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Samples(NamedTuple):
    """`worker` is 0 for a rank's training thread."""

    time: Ints
    pid: Ints
    worker: Ints
    weight_ns: Ints
    stack: Ints


def decoded(recorded: Records) -> tuple[Samples, pa.Table]:
    """The samples whose frames are all among these records, and those frames.

    A stack's id is a hash of its frames, so it is the same on every host and at any time.
    """
    numbers, texts = _texts(recorded)
    fields = recorded[records.FRAME].view(BATCH)["shape"].astype(np.int64)
    _, first = np.unique(fields[:, 0], return_index=True)
    number, caller, file, function, line = fields[first].T
    file, function, above = find(numbers, file), find(numbers, function), find(number, caller)
    digests = np.array([*map(_digest, texts), 0], np.uint64)
    own = _mixed(_mixed(digests[file], digests[function]), line.astype(np.uint64))
    named = (file >= 0) & (function >= 0) & (line < 1 << 31)

    ids = np.full(len(number), NULL)
    rows = np.flatnonzero(named & (caller == 0))
    ids[rows] = _as_id(own[rows])
    left = np.flatnonzero(named & (above >= 0))
    for _ in range(2 * ENDS):
        ready = ids[above[left]] != NULL
        if not ready.any():
            break
        rows, left = left[ready], left[~ready]
        ids[rows] = _as_id(_mixed(ids[above[rows]].astype(np.uint64), own[rows]))

    _, rows = np.unique(ids, return_index=True)
    rows, names = rows[ids[rows] != NULL], columns.encoded(texts)
    frames = columns.table(
        schemas.STACK_FRAMES,
        len(rows),
        stack=ids[rows],
        caller=pick(ids, above[rows]),
        file=names.take(file[rows]),
        line=line[rows],
        function=names.take(function[rows]),
    )
    taken = recorded[records.STACK]
    stack = pick(ids, find(number, taken["a"]))
    kept = (stack != NULL) & (taken["b"] > 0)
    facts = (taken[name][kept].astype(np.int64) for name in ("time", "ref", "name", "b"))
    time, pid, worker, weight_ns = facts
    return Samples(time, pid, worker, weight_ns, stack[kept]), frames


def _texts(recorded: Records) -> tuple[Ints, list[str]]:
    pieces: dict[int, bytes] = defaultdict(bytes)
    for number, text in recorded[records.WORDS].view(_WORDS)[["number", "text"]].tolist():
        pieces[number] += text
    numbers = sorted(pieces)
    return np.array(numbers, np.int64), [pieces[each].decode(errors="replace") for each in numbers]


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _mixed(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    value = (one * _MIX + other) * _MIX
    mixed: np.ndarray = value ^ value >> np.uint64(29)
    return mixed


def _as_id(hashes: np.ndarray) -> Ints:
    ids: Ints = (hashes >> np.uint64(1)).astype(np.int64)
    return ids
