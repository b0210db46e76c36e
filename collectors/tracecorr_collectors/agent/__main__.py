"""The agent's process. It lives as long as some rank on its host does, or a mirror needs it."""

from __future__ import annotations

import array
import contextlib
import json
import os
import selectors
import socket
import time
from typing import Any

from .. import host, records
from ..alarms import Alarms
from ..guard import Guard
from ..recorder import Recorder
from ..settings import Settings
from . import exits, lifeline
from .answering import Answering
from .joining import CONFIG, own_peer
from .mirroring import Mirroring
from .packing import Packing
from .probes import Prober, Reading
from .sharing import Follower, Leader
from .stack_samples import StackSamples
from .watchdog import Watchdog
from .watched import Watched

# Other hosts tell from our log that this one is up, however long its ranks are silent.
HEARTBEAT_S = 1.0
_RIGHTS_SPACE = socket.CMSG_SPACE(4 * max(lifeline.DESCRIPTORS.values()))


class Agent:
    def __init__(self, config: dict[str, Any]) -> None:
        self._recorder = Recorder(Settings(**config["settings"]))
        self._recorder.open_as_agent(config["job"])
        self._selector = selectors.DefaultSelector()
        self._listener = socket.socket(fileno=config["listener"])
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ, self._admit_all)
        # Each rank's process id, and a descriptor of that process.
        self._ranks: dict[socket.socket, tuple[int, int | None]] = {}
        self._recorder.on_stop.append(self._tell_of_stop)
        self._packing = Packing(self._recorder.settings.max_disk)
        self._recorder.on_rotation.append(self._packing.add)
        self._woke_ns = 0
        self._watchdog = None
        if self._recorder.settings.hang_timeout:
            self._watchdog = Watchdog(self._recorder, self._team(config))
        self._host: Any = self._guard("host counters").attempt(self._host_counters)
        self._stacks = None
        if self._recorder.settings.stack_hz:
            guard = Guard(self._recorder, "stacks", warning="stacks_off")
            self._stacks = guard.attempt(StackSamples, self._recorder)
        self._gpus: Any = None
        self._gpu_guard = self._guard("NVML")
        self._answering = Guard(self._recorder, "questions", warning="questions_off").attempt(
            Answering, self._recorder, self._stacks, self._tell
        )
        self._mirroring = None
        if "mirroring" in config and (log := self._recorder.descriptor()) is not None:
            with contextlib.suppress(RuntimeError):  # under a limit on threads
                self._mirroring = Mirroring(self._recorder.settings, self._recorder.path, config)
                self._mirroring.recent.add(log)
                if self._answering is not None:
                    self._mirroring.on_question = self._answering.answer
                    self._answering.pass_on = self._mirroring.pass_on
        self._prober = None
        if "probes" in config:
            link, secret = socket.socket(fileno=config["probes"]), bytes.fromhex(config["secret"])
            peers = [tuple(peer) for peer in config["peers"]]
            self._prober = prober = Prober(link, secret, host.clock_id(), peers, self._record_probe)
            self._selector.register(link, selectors.EVENT_READ, lambda _: prober.receive())

    def serve(self) -> None:
        self._admit_all(self._listener)
        while self._ranks:
            due = self._prober.tick() if self._prober else None
            ready = self._selector.select(HEARTBEAT_S if due is None else min(due, HEARTBEAT_S))
            self._woke_ns = time.monotonic_ns()  # of deaths seen together, none came first
            for key, _ in ready:
                key.data(key.fileobj)
            if self._woke_ns >= self._recorder.next_anchor:
                self._recorder.anchor()
        self._packing.close()
        if self._watchdog is not None:
            self._watchdog.close()
        if self._mirroring is not None:
            self._listener.close()  # a rank that comes now needs an agent of its own
            self._recorder.close()
            self._mirroring.close()

    def _team(self, config: dict[str, Any]) -> Leader | Follower | None:
        alarms, secret = Alarms(self._recorder.settings), bytes.fromhex(config.get("secret", ""))
        if "calls" in config:
            return Leader(socket.socket(fileno=config["calls"]), secret, alarms)
        return Follower(tuple(config["leader"]), secret, alarms) if "leader" in config else None

    def _guard(self, name: str) -> Guard:
        return Guard(self._recorder, name, warning="counters_off")

    def _host_counters(self) -> Any:
        from .host_counters import HostCounters  # the job's own Python may lack psutil

        return HostCounters(self._recorder)

    def _watch_gpu(self, uuid: str) -> None:
        from .gpu_counters import GpuCounters

        self._gpus = self._gpus or GpuCounters(self._recorder, 1 / self._recorder.settings.gpu_hz)
        self._gpus.watch(uuid)

    def _record_probe(self, reading: Reading) -> None:
        clock, ours, theirs, bound = reading
        name = self._recorder.name(clock.hex())
        self._recorder.emit(records.PROBE, ours, theirs, bound, name=name)

    def _admit_all(self, listener: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                self._admit(listener.accept()[0])

    def _admit(self, connection: socket.socket) -> None:
        pid = own_peer(connection)
        if pid is None:
            connection.close()  # another user must not keep us alive
            return
        self._ranks[connection] = pid, exits.handle(pid, connection)
        connection.setblocking(False)
        self._selector.register(connection, selectors.EVENT_READ, self._hear_out)
        if self._recorder.descriptor() is None:
            self._tell_of_stop()
        if self._host is not None:
            self._host.watch(pid)
        if self._watchdog is not None:
            self._watchdog.add(pid, None)

    def _tell_of_stop(self) -> None:
        """Our log has stopped, and only the ranks' logs can still say so."""
        for connection in list(self._ranks):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)

    def _tell(self, pid: int, line: str) -> None:
        for connection, (own, _) in self._ranks.copy().items():
            if own == pid:
                with contextlib.suppress(OSError):
                    connection.send(f"{line}\n".encode(), socket.MSG_NOSIGNAL)

    def _hear_out(self, connection: socket.socket) -> None:
        """To the end, or a rank that said more would seem to have died later."""
        with contextlib.suppress(BlockingIOError):
            while connection in self._ranks:
                self._hear(connection)

    def _hear(self, connection: socket.socket) -> None:
        try:
            said, rights, _, _ = connection.recvmsg(4096, _RIGHTS_SPACE)
        except ConnectionResetError:  # it ended without reading what we told it
            said, rights = b"", []
        pid = self._ranks[connection][0]
        if not said:
            self._part(connection)
        # Descriptors end a message, so they belong to its last line.
        given = array.array("i", rights[0][2]).tolist() if rights else []
        lines = said.decode(errors="replace").splitlines()
        for at, line in enumerate(lines, 1):
            word, _, rest = line.partition(" ")
            own = given if at == len(lines) else []
            if len(own) == lifeline.DESCRIPTORS.get(word, 0):
                self._act(pid, word, rest, own)

    def _act(self, pid: int, word: str, rest: str, given: list[int]) -> None:
        if word == lifeline.UNRECORDED:
            self._recorder.note("unrecorded", pid=pid, time_ns=self._woke_ns)
        if word == lifeline.ROTATED:
            self._packing.add(*given)
            os.close(*given)
        elif word == lifeline.LOG:
            if self._answering is not None:
                self._answering.add(pid, os.dup(*given))
            (self._mirroring.recent.add if self._mirroring else os.close)(*given)
        elif word == lifeline.GPU and self._recorder.settings.gpu_hz:
            self._gpu_guard.attempt(self._watch_gpu, rest)
        elif word == lifeline.STACKS and self._stacks is not None:
            self._stacks.watch(pid, rest, *given)
        elif word == lifeline.THREAD and self._stacks is not None:
            self._stacks.trains_on(pid, int(rest))
        elif self._watchdog is None:
            return
        elif word == lifeline.WATCH:
            self._watchdog.add(pid, Watched(pid, rest, *given))
        elif word == lifeline.UNRECORDED:
            self._watchdog.add(pid, None)
        elif word == lifeline.TIMEOUT:
            self._watchdog.use_timeout(pid, float(rest))
        elif word == lifeline.EXCUSE:
            self._watchdog.excuse(pid, float(rest))
        elif word == lifeline.FAILING:
            self._watchdog.failing()

    def _part(self, connection: socket.socket) -> None:
        pid, handle = self._ranks.pop(connection)
        self._selector.unregister(connection)
        connection.close()
        if all(pid != other for other, _ in self._ranks.values()):
            for each in (self._watchdog, self._stacks, self._answering):
                if each is not None:
                    each.remove(pid)
        if handle is None:
            self._note_exit(pid, None)
        elif self._note_exit(pid, handle):
            os.close(handle)
        else:  # it is winding up
            self._selector.register(handle, selectors.EVENT_READ, lambda _: self._gone(pid, handle))

    def _gone(self, pid: int, handle: int) -> None:
        self._note_exit(pid, handle)
        self._selector.unregister(handle)
        os.close(handle)

    def _note_exit(self, pid: int, handle: int | None) -> bool:
        reaped, status = not host.stat(pid), exits.status(pid, handle)
        ended = reaped or status is not None
        if ended:
            self._recorder.note("exited", pid=pid, status=status, time_ns=self._woke_ns)
        return ended


if __name__ == "__main__":
    Agent(json.loads(os.environ.pop(CONFIG))).serve()
