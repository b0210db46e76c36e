"""How long each phase of train.py takes on this rank, with the faults that were ordered."""

import gc
import io
import tempfile
import time

import torch

SHARES = {"data": 0.1, "forward": 0.3, "backward": 0.5, "optimizer": 0.1}


class Clock:
    """Spends each phase's usual time, and the planted delays."""

    def __init__(self, options, rank):
        self.step = 0
        self.relative_length = 1
        self._device_ms, self._cpu_ms = options.device_ms, options.cpu_ms
        self._delays, self._chores = [], []
        for fault in options.slow:
            slow_rank, phase, ms, *steps = fault.split(":")
            steps = range(*map(int, steps or [options.steps]))
            if int(slow_rank) != rank:
                continue
            if phase in CHORES:
                self._chores.append((CHORES[phase](float(ms)), steps))
            elif phase in SHARES:
                self._delays.append((phase, float(ms), steps))
            else:
                raise ValueError(f"--slow {fault}: no such phase")

    def spend(self, phase, usual=1, planted=1):
        """These parts of the phase's usual and planted time in a step."""
        share = SHARES[phase] * usual
        if phase in ("forward", "backward"):
            share *= self.relative_length
        if self._cpu_ms:
            end = time.thread_time() + share * self._cpu_ms / 1000
            while time.thread_time() < end:
                pass
        extra = sum(ms for at, ms, steps in self._delays if at == phase and self.step in steps)
        if ms := share * self._device_ms + planted * extra:
            time.sleep(ms / 1000)

    def begin_next_step(self):
        self.step += 1
        for chore, steps in self._chores:
            if self.step in steps:
                chore()


def collection(ms):
    """A full garbage collection, over a heap grown until it takes about this long."""
    gc.freeze()  # torch's own objects alone would take longer
    heap = []

    def collect(heap=heap):
        gc.collect()

    count = 50_000
    for _ in range(2):  # a larger heap misses the cache more
        gc.disable()
        heap.extend([heap] * 16 for _ in range(count - len(heap)))
        gc.enable()
        count = int(count * ms / _least_ms(collect))
        del heap[count:]
    return collect


def checkpoint(ms):
    """A save to disk, of a state sized to take about this long."""
    trial = torch.ones(1 << 22)

    def rehearse():
        # Through a buffer, so that it is not taken for one of the job's checkpoints.
        torch.save(trial, buffer := io.BytesIO())
        with tempfile.TemporaryFile() as file:
            file.write(buffer.getbuffer())

    state = torch.ones(int(len(trial) * ms / _least_ms(rehearse)))

    def save():
        with tempfile.TemporaryFile() as file:
            torch.save(state, file)

    return save


def _least_ms(action):
    times = []
    for _ in range(2):
        start = time.thread_time()
        action()
        times.append(time.thread_time() - start)
    return 1000 * min(times)


CHORES = {"gc": collection, "checkpoint": checkpoint}
