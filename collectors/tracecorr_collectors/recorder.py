"""This process's log: when it opens, what it is called, and the names that its records use."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import re
import sys
import threading
from time import monotonic_ns, time_ns
from typing import Any, Callable

from . import host, records
from .masking import mask_name
from .settings import Settings
from .sinks import Sink, open_sink

ANCHOR_PERIOD_NS = 1_000_000_000
MAX_EARLY_RECORDS = 20_000

_pack = records.RECORD.pack


def complain(message: str) -> None:
    """A full pipe that nobody reads must not keep us from ending the job, or ourselves."""
    import select  # every Python process of the job imports this module, and few need that

    with contextlib.suppress(OSError):
        if select.select([], [2], [], 1)[1]:
            os.write(2, f"tracecorr: {message}\n".encode(errors="replace"))


class Recorder:
    """Holds records in memory until the process proves to be a rank, then streams them to a file.

    Launchers, data-loader workers and compile workers never do, and so leave no file.
    """

    opened: bool
    write: Callable[[bytes], None]
    next_anchor: int
    _sink: Sink | None
    _dropped: int

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.software: dict[str, str | None] = {}
        self.before_close: list[Callable[[], object]] = []
        self.on_stop: list[Callable[[], None]] = []
        # Given the log's descriptor, each time that it has a segment to pack.
        self.on_rotation: list[Callable[[int], None]] = []
        self.costs = {"training": 0, "collectives": 0, "profiler": 0, "within a hook": 0}
        self.refs = itertools.count(1)
        self._names: dict[str, int] = {}
        self._lasting_notes: list[bytes] = []
        self._warned: set[tuple[str, str]] = set()
        self._lock = threading.RLock()
        self._reset()
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self.close)

    def emit(
        self,
        kind: int,
        time: int,
        a: int = 0,
        b: int = 0,
        ref: int = 0,
        name: int = 0,
        flags: int = 0,
    ) -> None:
        self.write(_pack(time, a, b, ref, name, flags, kind))

    def note(self, kind: str, **content: Any) -> None:
        self.write(records.note({"note": kind, **content}))

    def warn(self, code: str, detail: str) -> None:
        self._note_in_every_log({"note": "warning", "code": code, "detail": detail})

    def warn_once(self, code: str, detail: str) -> None:
        if (code, detail) not in self._warned:
            self._warned.add((code, detail))
            self.warn(code, detail)

    def name(self, value: str | dict[str, Any], from_job: bool = False) -> int:
        """The number that stands for a name in records. Past the limit it is 0, "unnamed"."""
        key = value if isinstance(value, str) else "\0" + json.dumps(value)
        number = self._names.get(key)
        if number is None:
            with self._lock:
                if len(self._names) >= records.MAX_NAMES:
                    return 0
                number = self._names.setdefault(key, len(self._names) + 1)
                stored = mask_name(key) if from_job else value
                self._note_in_every_log({"note": "name", "id": number, "value": stored})
        return number

    def anchor(self) -> None:
        """Ties the monotonic clock to the wall clock. Due again at `next_anchor`."""
        before, wall, after = monotonic_ns(), time_ns(), monotonic_ns()
        self.next_anchor = after + ANCHOR_PERIOD_NS
        self.emit(records.CLOCK, (before + after) // 2, wall, after - before)

    def open(self, rank: int | None = None) -> None:
        if self.opened:
            return
        if rank is None:
            named = (os.environ.get(name, "") for name in records.RANK_VARIABLES)
            rank = next((int(value) for value in named if value.isdecimal()), 0)
        self._open(f"rank{rank}", rank=rank)

    def open_as_agent(self, job: str) -> None:
        self._open("agent", rank=0, agent_of=job)
        if self._sink is None:  # the ranks note its loss, and an empty log could be a rank's
            with contextlib.suppress(OSError):
                os.unlink(self.path)

    def _open(self, title: str, **identity: Any) -> None:
        self.opened = True
        place = re.sub(r"[^\w.-]", "_", host.name())
        file = f"{title}-{place}-{self.settings.launch}-{os.urandom(4).hex()}"
        self.path = os.path.join(self.settings.folder, file + records.LOG_SUFFIX)
        process = host.describe([] if "agent_of" in identity else sys.argv)
        process["software"].update(self.software)
        process.update(
            identity,
            note="process",
            launch=self.settings.launch,
            collectives=self.settings.collectives,
            started_ns=self._started_ns,
            pid_namespace=host.pid_namespace(),
            dropped=self._dropped,
        )
        # Only now, as a kill between making the file and writing to it leaves an unreadable one.
        try:
            os.makedirs(self.settings.folder, exist_ok=True)
            self._sink = open_sink(self.path, self._stop, self._rotated)
        except OSError as error:
            self._stop(error)
            return
        self.write = self._sink.write
        self.write(records.header() + records.note(process))
        self.write(b"".join(self._lasting_notes))
        self.write(b"".join(self._early))
        self._early.clear()
        self.anchor()
        self._close_when_forked_rank_ends()

    def descriptor(self) -> int | None:
        """Of the log, while it is being written."""
        return None if self._sink is None else self._sink.descriptor()

    def flush(self) -> None:
        if self._sink is not None:
            self._sink.flush()

    def close(self) -> None:
        sink, self._sink = self._sink, None
        if sink is None:
            return
        for callback in self.before_close:
            callback()
        self.anchor()
        raised = hasattr(sys, "last_value")
        self.emit(records.EXIT, monotonic_ns(), flags=records.FAILED if raised else 0)
        self.write = _discard
        with contextlib.suppress(OSError):
            sink.close()

    def leave(self) -> None:
        """Ends the log without `close`'s waits and locks: any thread or handler may call it."""
        sink = self._sink
        if sink is not None:
            self.emit(records.EXIT, monotonic_ns())
            sink.drain()

    def start_over(self) -> None:
        """Ends this log: the process is about to join another job."""
        self.close()
        self._reset()
        self._started_ns = monotonic_ns()

    def _reset(self) -> None:
        self.opened = False
        self.write = self._hold
        self._sink = None
        self._early: list[bytes] = []
        self._dropped = self.next_anchor = 0
        self._started_ns = monotonic_ns() - host.age_ns()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._reset()

    def _hold(self, data: bytes) -> None:
        if len(self._early) < MAX_EARLY_RECORDS:
            self._early.append(data)
        else:
            self._dropped += 1

    def _note_in_every_log(self, content: dict[str, Any]) -> None:
        self._lasting_notes.append(records.note(content))
        if self.opened:
            self.write(self._lasting_notes[-1])

    def _stop(self, error: OSError) -> None:
        self.write = _discard
        complain(f"cannot write {self.path} ({error.strerror}): recording stops, the job runs on")
        for callback in self.on_stop:
            callback()

    def _rotated(self, log: int) -> None:
        for callback in self.on_rotation:
            callback(log)

    def _close_when_forked_rank_ends(self) -> None:
        # multiprocessing leaves a forked child through os._exit, which skips atexit.
        util = sys.modules.get("multiprocessing.util")
        if util is not None:
            util.Finalize(None, self._close_child, exitpriority=-100)

    def _close_child(self) -> None:
        if sys.modules["multiprocessing"].parent_process() is not None:
            self.close()


def _discard(data: bytes) -> None:
    pass
