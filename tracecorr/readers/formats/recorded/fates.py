"""What became of one rank: when it advanced, what its agent saw of it, and how it ended."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracecorr.arrays.columns import NULL, Ints
from tracecorr.readers.formats.recorded.device import stuck_at
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors import masking, records

# An end this soon after the wrapper was told to stop is taken to follow from that.
INTERRUPT_REACH_NS = 60 * 10**9

_OF_BACKEND = re.compile(r"gloo|nccl|c10d|^Dist\w*Error|monitoredBarrier", re.IGNORECASE)
_TIMED_OUT = re.compile(r"timed out|timeout|failed to pass monitoredBarrier", re.IGNORECASE)
_PEER_GONE = re.compile(
    r"by peer|broken pipe|socket closed|remote process|RemoteError|was aborted|failed to recv",
    re.IGNORECASE,
)

Frame = tuple[str, int, str]


class Dump(NamedTuple):
    time: int
    # False if it was taken because another rank was failing.
    of_silence: bool
    # The silence had lasted for half of the job's own timeout, and not yet for the user's.
    early: bool
    # A rank was in a checkpoint, which gets longer before it is killed.
    saving: bool
    stopped: bool
    answered: bool
    # The training thread first, and in each the innermost frame first.
    threads: list[list[Frame]]


class Ending(NamedTuple):
    cause: str
    time: int = NULL
    status: int = NULL
    error: str | None = None
    frames: Sequence[Frame] = ()


class Fate:
    """Times are on the host's clock. A rank advances if its host, GPU or writing does."""

    def __init__(self, log: Log, agents: Sequence[Log], interrupted_wall_ns: int | None) -> None:
        self.log = log
        recorded = log.records()
        issues = recorded[records.ISSUE]
        ends = np.concatenate([recorded[records.DONE], recorded[records.AWAIT]])
        failed = ends["flags"] & records.FAILED > 0
        self.step_ends: Ints = recorded[records.STEP]["time"]
        # Unwinding after a signal or an exception ends phases too, but achieves nothing.
        self.achieved = int(np.append(self.step_ends, ends["time"][~failed]).max(initial=NULL))
        phases = recorded[records.END]
        others = (records.BEGIN, records.STEP, records.METRIC, records.BATCH, records.ISSUE)
        local = [agent for agent in agents if agent.process["clock"] == log.process["clock"]]
        writing = [
            note["time_ns"]
            for agent in local
            for note in agent.notes["writing"]
            if any(
                self._is_ours(note.get("time_ns"), {"pid": p}) for p in _listed(note.get("pids"))
            )
        ]
        self.progress: Ints = np.sort(
            np.concatenate(
                [
                    [log.process["started_ns"], *writing],
                    phases["time"][~np.isin(phases["name"], log.gc_names())],
                    ends["time"][~failed],
                    recorded[records.DEVICE]["a"],
                    *(recorded[kind]["time"] for kind in others),
                ]
            )
        )
        self.on_device = bool((issues["flags"] & records.ON_DEVICE).any())
        self._gpu = {kind: recorded[kind] for kind in (records.DEVICE, records.BEHIND)}
        # A GPU with nothing left to do waits in nothing, but only its marks can show that.
        followed = log.version > 1 and len(recorded[records.DEVICE]) > 0
        on_host = issues["ref"][issues["flags"] & records.ON_DEVICE == 0]
        self._pending = not np.isin(on_host, ends["ref"][~failed]).all()
        self._pending |= self.on_device and not followed
        # A call that blocks the host, as NCCL's first does, has yet to get its closing mark.
        self._pending |= not np.isin(issues["ref"][-1:], ends["ref"][~failed]).all()
        queued = issues["time"][issues["flags"] & records.ON_DEVICE > 0].max(initial=NULL)
        # Then its log says what its host has queued, and not what its GPU has entered.
        self.gpu_unread = followed and queued > recorded[records.DEVICE]["time"].max()
        last_begun = [log.name(number) for number in recorded[records.BEGIN]["name"][-1:].tolist()]
        self.in_rendezvous = not log.joined and last_begun == ["process_group_init"]
        self._call_failed = bool((ends["time"][failed] > self.achieved).any())
        self._closed = int(recorded[records.EXIT]["time"].max(initial=NULL))
        anchors = recorded[records.CLOCK][-1:]
        self._interrupted = None
        if interrupted_wall_ns is not None and len(anchors):
            self._interrupted = interrupted_wall_ns - int(anchors["a"][0]) + int(anchors["time"][0])
        self.dumps = sorted(self._dumps(local), key=lambda dump: dump.time)
        exits = [note for agent in local for note in agent.notes["exited"]]
        exits = [note for note in exits if self._is_ours(note.get("time_ns"), note)]
        # Known even where the launcher reaped the rank before the agent could read its status.
        self.gone_ns: int = min((note["time_ns"] for note in exits), default=NULL)
        self.ending = self._ending(exits)

    def gpu_stopped(self, time: int) -> bool:
        """Whether its GPU had work at this time, and was finishing none."""
        return stuck_at(self._gpu, time) is not None

    def pending(self, time: int) -> bool:
        """Whether it may have been waiting in a communication."""
        return self._pending or self.gpu_stopped(time)

    def silence(self) -> Dump | None:
        """The last report of a silence that still lasts."""
        since = self.progress[-1]
        return next((d for d in reversed(self.dumps) if d.of_silence and d.time > since), None)

    def quiet_around(self, time: int) -> tuple[int, int]:
        """The stretch without progress that holds this time, as far as it is known to last."""
        at = max(int(np.searchsorted(self.progress, time, "right")), 1)
        later = [*self.progress[at : at + 1].tolist(), self.ending.time if self.ending else NULL]
        return int(self.progress[at - 1]), min((t for t in later if t >= time), default=time)

    def last_quiet(self) -> tuple[int, int]:
        """The longest stretch without progress since the rank last achieved anything."""
        times = self.progress[self.progress >= self.achieved]
        times = np.append(times, max(times[-1], self.ending.time if self.ending else NULL))
        at = int(np.diff(times).argmax())
        return int(times[at]), int(times[at + 1])

    def _is_ours(self, time: object, about: object) -> bool:
        return (
            isinstance(about, dict)
            and about.get("pid") == self.log.process["pid"]
            and _is_time(time, self.log.process["started_ns"])
        )

    def _dumps(self, agents: Sequence[Log]) -> list[Dump]:
        return [
            Dump(
                note["time_ns"],
                bool(note.get("silence") or note.get("early")),
                bool(note.get("early")),
                bool(note.get("saving")),
                rank.get("state") in ("T", "t"),
                bool(rank.get("answered")),
                [_frames(thread) for thread in _listed(rank.get("threads"))],
            )
            for agent in agents
            for note in agent.notes["stacks"]
            for rank in _listed(note.get("ranks"))
            if self._is_ours(note.get("time_ns"), rank)
        ]

    def _ending(self, exits: Sequence[dict[str, Any]]) -> Ending | None:
        """None if nothing says how the rank ended."""
        time, status = self._closed, NULL
        for note in exits:
            told = note.get("status")
            if type(told) is int and abs(told) < 256:
                time, status = note["time_ns"] if time == NULL else time, told
        if time != NULL:
            signalled = NULL < status < 0 and self._closed == NULL
            ending = Ending("signal" if signalled else "exit", time, status)
        elif self.gone_ns != NULL:
            ending = Ending("vanished", self.gone_ns)
        else:
            return None
        since = max(self.log.process["started_ns"], int(self.step_ends.max(initial=0)))
        for note in self.log.notes["exception"][-1:]:
            # One that the rank handled, to go on or to exit with success, did not end it.
            if _is_time(note.get("time_ns"), since) and status != 0:
                kind, text = note.get("type"), str(note.get("text"))
                cause = self._kind_of(f"{kind}: {text}")
                error = f"{kind}: {masking.mask(text)}".rstrip(": ")
                frames = _frames(note.get("frames"))
                ending = Ending(cause, note["time_ns"], status, error, frames)
        if ending.cause == "exit" and self.log.exit_flags:
            ending = ending._replace(cause="exception")
        if ending.cause != "timeout" and ending.error is None and self._call_failed:
            ending = ending._replace(cause="lost_peer")
        asked = self._interrupted
        if status == -signal.SIGINT or (asked and 0 <= ending.time - asked < INTERRUPT_REACH_NS):
            return ending._replace(cause="interrupted")
        return None if ending.cause == "vanished" else ending

    def _kind_of(self, error: str) -> str:
        if error.startswith("KeyboardInterrupt"):
            return "interrupted"
        of_backend = self._call_failed or self.in_rendezvous or _OF_BACKEND.search(error)
        if of_backend and _PEER_GONE.search(error):
            return "lost_peer"
        if of_backend and _TIMED_OUT.search(error):
            return "timeout"
        return "lost_peer" if self._call_failed else "exception"


def _is_time(value: object, earliest: int) -> bool:
    return isinstance(value, int) and earliest <= value < 1 << 62


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _frames(frames: object) -> list[Frame]:
    return [
        (str(frame[0]), frame[1], str(frame[2]))
        for frame in _listed(frames)
        if len(_listed(frame)) == 3 and isinstance(frame[1], int) and 0 <= frame[1] < 1 << 31
    ]
