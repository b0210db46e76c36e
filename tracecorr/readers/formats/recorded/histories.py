"""When each rank advanced, what its agent saw of it, and how its process ended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracecorr.arrays.columns import NULL, Ints
from tracecorr.model.histories import NEVER, Frame, History, ProcessEnd, Raised, StackDump
from tracecorr.readers.formats.recorded.allocator import failed_allocation
from tracecorr.readers.formats.recorded.log import Log, Records
from tracecorr_collectors import masking, records

Note = Mapping[str, Any]


def any_trouble(logs: Sequence[Log]) -> bool:
    """A job that completed without any needs no histories, which cost a pass over its records."""
    failed = any(note.get("status") for log in logs for note in log.notes["exited"])
    return failed or any(log.notes["stacks"] or log.notes["exception"] for log in logs)


def read(ranks: Sequence[Log], agents: Sequence[Log], exits: Mapping[str, Note]) -> list[History]:
    """`exits` has the exit file of each launch that has ended."""
    by_clock: dict[str, dict[str, list[Note]]] = defaultdict(lambda: defaultdict(list))
    for agent in agents:
        for kind, notes in agent.notes.items():
            by_clock[agent.process["clock"]][kind] += notes
    return [
        _history(log, by_clock[log.process["clock"]], exits.get(log.process["launch"], {}))
        for log in ranks
    ]


def _history(log: Log, agents: Mapping[str, list[Note]], launch: Note) -> History:
    recorded, pid = log.records(), log.process["pid"]

    def noted(kind: str) -> list[Note]:
        """An earlier process may have had the same pid."""
        return [note for note in agents[kind] if _since(note, log.process["started_ns"])]

    issues, marks = recorded[records.ISSUE], recorded[records.DEVICE]
    on_gpu = issues["flags"] & records.ON_DEVICE > 0
    ends = np.concatenate([recorded[records.DONE], recorded[records.AWAIT]])
    failed = ends["flags"] & records.FAILED > 0
    achieved = np.append(recorded[records.STEP]["time"], ends["time"][~failed]).max(initial=NULL)
    writes = [note["time_ns"] for note in noted("writing") if pid in _listed(note.get("pids"))]
    # A GPU with nothing left to do waits in nothing, but only its marks can show that.
    followed = log.version > 1 and len(marks) > 0
    # A call that blocks the host, as NCCL's first does, has yet to get its closing mark.
    calls = np.append(issues["ref"][~on_gpu], issues["ref"][-1:])
    returned = np.isin(calls, ends["ref"][~failed]).all()
    last_begun = [log.name(number) for number in recorded[records.BEGIN]["name"][-1:].tolist()]
    unread = followed and issues["time"][on_gpu].max(initial=NULL) > marks["time"].max()
    exits = [note for note in noted("exited") if note.get("pid") == pid]
    return History(
        rank=log.rank,
        clock=log.process["clock"],
        progress=_progress(log, recorded, ends["time"][~failed], writes),
        step_ends=recorded[records.STEP]["time"].copy(),
        unread_steps=int(recorded[records.STEP]["a"][:1].sum()),
        achieved_ns=int(achieved),
        in_call=not returned or (on_gpu.any() and not followed),
        in_rendezvous=not log.joined and last_begun == ["process_group_init"],
        on_gpu=on_gpu.any() or (followed and log.rests),
        gpu_stalls=_gpu_stalls(recorded),
        gpu_unread=unread or (followed and log.rests),
        dumps=[each for each in _dumps(noted("stacks"), pid) if each.time >= log.times[0]],
        unrecorded=any(str(note.get("pid")) == str(pid) for note in agents["unrecorded"]),
        end=_end(log, recorded, exits, launch, (ends["time"][failed] > achieved).any()),
    )


def _progress(log: Log, recorded: Records, call_ends: Ints, writes: list[int]) -> Ints:
    phases, untimed = recorded[records.END], recorded[records.UNTIMED]
    others = (records.BEGIN, records.STEP, records.METRIC, records.BATCH, records.ISSUE)
    times = [
        np.array([log.process["started_ns"], *writes]),
        phases["time"][~np.isin(phases["name"], log.numbers("gc"))],
        call_ends,
        untimed["time"],
        recorded[records.DEVICE]["a"],
        *(recorded[kind]["time"] for kind in others),
    ]
    return np.sort(np.concatenate(times))


def _gpu_stalls(recorded: Records) -> tuple[Ints, Ints]:
    """A note that the GPU is behind holds until the next one, or until the GPU reaches a mark."""
    behind = recorded[records.BEHIND]
    reached = np.append(np.sort(recorded[records.DEVICE]["a"]), NEVER)
    ends = reached[np.searchsorted(reached, behind["time"], "right")]
    ends[:-1] = np.minimum(ends[:-1], behind["time"][1:])
    stalled = behind["a"] != 0
    return behind["time"][stalled], ends[stalled]


def _dumps(notes: Sequence[Note], pid: int) -> list[StackDump]:
    return [
        StackDump(
            time=note["time_ns"],
            of_silence=bool(note.get("silence") or note.get("early")),
            early=bool(note.get("early")),
            saving=bool(note.get("saving")),
            stopped=rank.get("state") in ("T", "t"),
            answered=bool(rank.get("answered")),
            threads=[_frames(thread) for thread in _listed(rank.get("threads"))],
        )
        for note in sorted(notes, key=lambda note: note["time_ns"])
        for rank in _listed(note.get("ranks"))
        if isinstance(rank, dict) and rank.get("pid") == pid
    ]


def _end(
    log: Log, recorded: Records, exits: Sequence[Note], launch: Note, call_failed: bool
) -> ProcessEnd:
    told = [note for note in exits if type(note.get("status")) is int and abs(note["status"]) < 256]
    last_step = int(recorded[records.STEP]["time"].max(initial=log.process["started_ns"]))
    raised = interrupted = None
    for note in log.notes["exception"][-1:]:
        if _since(note, last_step):
            error = f"{note.get('type')}: {masking.mask(str(note.get('text')))}".rstrip(": ")
            frames = _frames(note.get("frames"))
            raised = Raised(note["time_ns"], error, frames, failed_allocation(note))
    for anchor in recorded[records.CLOCK][-1:]:
        if isinstance(wall_ns := launch.get("interrupted_ns"), int):
            interrupted = wall_ns - int(anchor["a"]) + int(anchor["time"])
    return ProcessEnd(
        closed_ns=max(recorded[records.EXIT]["time"].tolist(), default=None),
        closed_failing=bool(log.exit_flags),
        gone_ns=min((note["time_ns"] for note in told or exits), default=None),
        status=told[-1]["status"] if told else None,
        raised=raised,
        call_failed=call_failed,
        has_left=log.has_left,
        interrupted_ns=interrupted,
        killed_for_hanging=launch.get("killed") is True,
    )


def _since(note: Note, earliest: int) -> bool:
    time = note.get("time_ns")
    return isinstance(time, int) and earliest <= time < 1 << 62


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _frames(frames: object) -> list[Frame]:
    return [
        Frame(str(frame[0]), frame[1] or None, str(frame[2]))
        for frame in _listed(frames)
        if len(_listed(frame)) == 3 and isinstance(frame[1], int) and 0 <= frame[1] < 1 << 31
    ]
