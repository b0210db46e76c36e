"""The Python stacks that an agent sampled."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Categorical, Ints
from tracecorr.arrays.grouping import find, order_by, pick
from tracecorr.arrays.intervals import innermost
from tracecorr.infer import phases
from tracecorr.model import schemas
from tracecorr.readers.formats.recorded.device import DeviceTime
from tracecorr.readers.formats.recorded.log import BATCH, Log, Records
from tracecorr.readers.formats.recorded.loop import Training
from tracecorr.readers.formats.recorded.timelines import Timelines
from tracecorr_collectors import records
from tracecorr_collectors.pystacks.writer import ENDS

_WORDS = np.dtype(
    [("time", "<i8"), ("number", "<u4"), ("text", f"S{records.WORDS_WIDTH}"), ("rest", "<u4")]
)
_MIX = np.uint64(0x9E3779B97F4A7C15)
# A sample that claims to stand for more is damaged.
MAX_WEIGHT_NS = 86_400 * 10**9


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
    kept = (stack != NULL) & (taken["b"] > 0) & (taken["b"] < MAX_WEIGHT_NS)
    facts = (taken[name][kept].astype(np.int64) for name in ("time", "ref", "name", "b"))
    time, pid, worker, weight_ns = facts
    return Samples(time, pid, worker, weight_ns, stack[kept]), frames


def of_rank(samples: Samples, agent: Log, log: Log) -> Samples:
    """Another process may have had its pid before it, or after it."""
    pid, started = log.process["pid"], log.process["started_ns"]
    exits = (note.get("time_ns") for note in agent.notes["exited"] if note.get("pid") == pid)
    last = min([log.times[1], *(at for at in exits if type(at) is int and at > started)])
    own = (samples.time >= max(started, log.times[0])) & (samples.time <= last)
    rows = np.flatnonzero(own & (samples.pid == pid % (1 << 32)))
    return Samples(*(each[rows] for each in samples))


def placed(
    samples: Sequence[Sequence[Samples]],
    lines: Timelines,
    gpu: DeviceTime,
    training: Training,
    untimed: Bools,
) -> pa.Table:
    """`samples` has each log's from each agent, and `untimed` a value for each step."""
    owner = np.arange(lines.size).repeat([sum(len(e.time) for e in own) for own in samples])
    if not len(owner):
        return columns.table(schemas.STACK_SAMPLES, 0)
    every = (each for own in samples for each in own)
    time, _, worker, weight_ns, stack = map(np.concatenate, zip(*every, strict=True))
    order = order_by(owner, time)
    time, worker, weight_ns, stack = (each[order] for each in (time, worker, weight_ns, stack))
    place, spans = lines.axis.place(owner, time), training.spans
    reached = gpu.caught_up(place)
    # A rank stays in a phase that it never finished.
    ends = np.append(lines.axis.origin[1:], lines.axis.length)[lines.axis.rank(spans.start)]
    ends = np.where(spans.flags & phases.UNFINISHED > 0, ends, spans.end)
    phase = pick(spans.name.codes, innermost(spans.start, ends, reached), -1)
    step = training.steps.spans.holding(reached)
    known = gpu.used[owner] & ~pick(untimed, step, True)
    return columns.table(
        schemas.STACK_SAMPLES,
        len(owner),
        rank=lines.rank(owner),
        step=pick(training.steps.numbers, step),
        phase=Categorical(phase, spans.name.values),
        worker=worker,
        time_ns=time,
        weight_ns=weight_ns,
        stack=stack,
        gpu_busy=columns.to_arrow(np.where(known, gpu.behind(place), NULL), pa.int32(), len(owner)),
    )


def merged(frames: Sequence[pa.Table]) -> pa.Table:
    """Of several agents, each once and in order of `stack`."""
    table = columns.stacked([columns.table(schemas.STACK_FRAMES, 0), *frames])
    return columns.take(table, np.unique(columns.ints(table, "stack"), return_index=True)[1])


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
