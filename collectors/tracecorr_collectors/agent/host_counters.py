"""CPU time, run-queue delay and memory of each rank, and the host's network and disk traffic."""

from __future__ import annotations

import contextlib
import time

import psutil

from .. import records
from ..recorder import Recorder
from . import memory, sampling

PERIOD_S = 1.0
# Reading the memory of large workers is dear, so it is done no more often than this share of a
# core allows.
WORKERS_MEMORY_SHARE = 0.01


class _Rank:
    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._workers: dict[int, tuple[psutil.Process, float]] = {}
        self._workers_cpu_s = 0.0

    def read(self) -> dict[str, float]:
        values = {"cpu_s": _cpu_s(self._process), "memory_bytes": self._process.memory_info().rss}
        if (held := memory.held_bytes(self._process.pid)) is not None:
            values["memory_held_bytes"] = held
        with contextlib.suppress(OSError, IndexError):
            values["run_queue_s"] = int(self._proc("schedstat")[1]) / 1e9
        with contextlib.suppress(OSError):
            # psutil's own children() would scan every process of the host.
            values.update(self._read_workers([int(pid) for pid in self._proc("children")]))
        return values

    def read_workers_memory(self) -> dict[str, float]:
        sizes = [memory.unshared_bytes(pid) for pid in list(self._workers)]
        known = [size for size in sizes if size is not None]
        return {"workers_memory_held_bytes": sum(known)} if known else {}

    def _read_workers(self, pids: list[int]) -> dict[str, float]:
        known, self._workers, resident = self._workers, {}, 0
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                worker, before = known.get(pid) or (psutil.Process(pid), 0.0)
                self._workers[pid] = worker, _cpu_s(worker)
                # Summed as it grows, since each epoch may bring new workers.
                self._workers_cpu_s += self._workers[pid][1] - before
                resident += worker.memory_info().rss
        return {"workers_cpu_s": self._workers_cpu_s, "workers_memory_bytes": resident}

    def _proc(self, name: str) -> list[bytes]:
        """A file about the main thread, which is the one that trains and starts the workers."""
        with open(f"/proc/{self._process.pid}/task/{self._process.pid}/{name}", "rb") as file:
            return file.read().split()


class HostCounters:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._ranks: dict[int, _Rank] = {}
        self._limits = memory.Limits()
        sampling.every(recorder, "host counters", lambda: PERIOD_S, self._read)
        sampling.every(recorder, "workers' memory", lambda: PERIOD_S, self._read_workers_memory)

    def watch(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            self._ranks[pid] = _Rank(pid)

    def _read_workers_memory(self) -> None:
        began = time.thread_time()
        for pid, rank in list(self._ranks.items()):
            sampling.record(self._recorder, records.OF_PROCESS, pid, rank.read_workers_memory())
        time.sleep((time.thread_time() - began) / WORKERS_MEMORY_SHARE)

    def _read(self) -> None:
        for pid, rank in list(self._ranks.items()):
            try:
                sampling.record(self._recorder, records.OF_PROCESS, pid, rank.read())
            except psutil.Error:
                del self._ranks[pid]
        links = [link for name, link in psutil.net_io_counters(True).items() if name != "lo"]
        values: dict[str, float] = {
            "network_sent_bytes": sum(link.bytes_sent for link in links),
            "network_received_bytes": sum(link.bytes_recv for link in links),
            **self._limits.read(),
        }
        with contextlib.suppress(OSError, NotImplementedError, ValueError):  # hidden in a sandbox
            if disk := psutil.disk_io_counters():
                values.update(disk_read_bytes=disk.read_bytes, disk_written_bytes=disk.write_bytes)
        sampling.record(self._recorder, records.OF_HOST, 0, values)


def _cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)
