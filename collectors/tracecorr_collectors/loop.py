"""The training loop as any framework shows it: phases, steps and metrics."""

from __future__ import annotations

import gc
import numbers
import os
import sys
from threading import get_ident
from time import monotonic_ns
from typing import Any, Callable, Protocol

from . import records
from .agent.lifeline import FAILING, Lifeline
from .failures import Failures
from .guard import Guard
from .masking import mask_name
from .past import Past
from .recorder import Recorder
from .records import BEGIN, END

# Young collections come by the hundred and explain nothing.
MIN_GC_NS = 100_000
MAX_SEQUENCES = 4096

_pack = records.RECORD.pack


class Script(Protocol):
    """What is to happen at each replay of the CUDA graph that is being captured."""

    began: int

    def later(self, action: Callable[..., object], time: int, *args: Any) -> None: ...
    def phase(self, start: int, end: int, name: int, flags: int) -> None: ...


class Device(Protocol):
    def mark(self, time: int) -> None: ...
    def copy(self, time: int, name: int, tensor: Any, flags: int) -> bool: ...
    def step_ended(self, time: int) -> None: ...
    def step_begins(self, step: int) -> None: ...
    def script(self) -> Script | None: ...


class Sampler(Protocol):
    step_ended: Callable[..., None]
    step_begins: Callable[..., None]


class Loop:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._gc = recorder.name("gc")
        self._gc_start, self._moved = 0, False
        # Called with the number of the step that is about to begin.
        self.on_step: Callable[[int], object] | None = None
        self.profiling = False
        # Set once the rank is known to train on a GPU.
        self.device: Device | None = None
        self.sampler: Sampler | None = None
        self.lifeline = Lifeline(recorder, lambda: self.thread)
        self.failures = Failures(recorder, lambda: self.lifeline.say(FAILING), lambda: self.past)
        self._batch: tuple[tuple[int, ...], int] | None = None
        self._batch_after_time = b""
        self.reset()
        os.register_at_fork(after_in_child=self.reset)
        gc.callbacks.append(self._on_gc)

    def reset(self) -> None:
        # Phases of other threads, such as a prefetcher's, do not hold the loop up.
        self.thread = get_ident()
        # Set inside a phase that owns all that happens in it, such as backward's recomputation.
        self.busy = False
        self.steps = 0
        self.manual_steps = 0
        self.past = Past()
        self._announced = -1
        self._optimizers_so_far = self._optimizers_a_step = 0

    def claim(self, rank: int | None = None, alone: bool = True) -> None:
        """The calling thread trains, so this process is a rank, `alone` or of a job."""
        if not self.recorder.opened and not _is_loader_worker():
            self.thread = get_ident()
            self.recorder.open(rank)
            self.failures.watch_exit()
            if alone:
                self.lifeline.join(self.recorder.settings.launch)

    def joined(
        self, rank: int, size: int, job: str | None, software: dict[str, str | None]
    ) -> None:
        self.recorder.note("joined", rank=rank, world_size=size, job=job, software=software)

    def scripted(self, action: Callable[..., object], now: int, *args: Any) -> bool:
        """True if a CUDA graph is being captured. The action then happens at each replay."""
        script = None if self.device is None else self.device.script()
        if script is not None:
            script.later(action, now, *args)
        return script is not None

    def record(self, now: int, name: int, value: Any, flags: int = 0) -> bool:
        """False if the value is no number, or cannot be read without waiting."""
        number = host_number(value)
        if number is not None:
            if self.device is None or not self.scripted(self.metric, now, name, number, flags):
                self.metric(now, name, number, flags)
            return True
        return self.device is not None and self.device.copy(now, name, value, flags)

    def begin(self, now: int, name: int, flags: int = 0) -> tuple[int, int, int]:
        if self.device is None or self._marked(now) is None:
            self.recorder.write(_pack(now, 0, 0, 0, name, flags, BEGIN))
        return now, name, flags

    def end(self, now: int, begun: tuple[int, int, int]) -> None:
        start, name, flags = begun
        script = None if self.device is None else self._marked(now)
        if script is not None and start >= script.began:
            script.phase(start, now, name, flags)
        else:
            self.recorder.write(_pack(now, start, 0, 0, name, flags, END))

    def _marked(self, now: int) -> Script | None:
        if self.device is None:
            return None
        self._moved = True
        self.device.mark(now)
        return self.device.script()

    def optimizer_stepped(self, now: int, same_step: bool) -> None:
        """With `same_step`, another optimizer has moved the end of the last step."""
        self.steps += not same_step
        self._step(now, self.steps - 1, 0)
        if not same_step:
            self._optimizers_a_step, self._optimizers_so_far = self._optimizers_so_far, 0
        self._optimizers_so_far += 1
        if self._optimizers_so_far >= self._optimizers_a_step:
            self.announce_step()

    def announce_step(self) -> None:
        step = self.manual_steps or self.steps
        if self.device is not None:
            self.device.step_begins(step)
        if self.on_step is not None and step != self._announced and self.recorder.opened:
            self._announced = step
            self.on_step(step)
        if self.sampler is not None:
            self.sampler.step_begins(step)

    def note_sampling(self, period: int, why: str, one_queue: bool = False) -> None:
        """From now on, one step in so many is timed."""
        self.recorder.note("sampling", period=period, one_queue=one_queue)
        self.recorder.warn_once("steps_sampled", why)

    def manual_step(self, now: int) -> None:
        self.claim()
        script = self._marked(now)
        if script is None:
            self._manual_step(now)
        else:
            script.later(self._manual_step, now)

    def _manual_step(self, now: int) -> None:
        self.manual_steps += 1
        self._step(now, self.manual_steps - 1, records.MANUAL)
        self.announce_step()

    def metric(self, now: int, name: int, value: float, flags: int = 0) -> None:
        self.recorder.write(
            records.METRIC_RECORD.pack(now, value, 0, 0, name, flags, records.METRIC)
        )

    def batch(self, now: int, shape: tuple[int, ...], flags: int) -> None:
        if self.device is not None and self.scripted(self.batch, now, shape, flags):
            return
        self.past.shapes.saw(shape)
        if (shape, flags) != self._batch:
            sizes = [min(size, 0xFFFFFFFF) for size in shape[: records.BATCH_DIMENSIONS]]
            padding = [0] * (records.BATCH_DIMENSIONS - len(sizes))
            record = records.BATCH_RECORD.pack(
                0, *sizes, *padding, len(sizes), flags, records.BATCH
            )
            self._batch, self._batch_after_time = (shape, flags), record[8:]
        self.recorder.write(now.to_bytes(8, "little") + self._batch_after_time)

    def lengths(self, now: int, lengths: list[int], padded: int, source: int) -> None:
        if not 0 < len(lengths) <= MAX_SEQUENCES or not 0 <= min(lengths) <= max(lengths) <= padded:
            return
        self.past.lengths.saw((padded,))
        values, width = [padded, len(lengths), *lengths], records.BATCH_DIMENSIONS
        pieces = []
        for first in range(0, len(values), width):
            own = values[first : first + width]
            flags = source if first else source | records.OPENS
            filled = (*own, *[0] * (width - len(own)))
            pieces.append(records.BATCH_RECORD.pack(now, *filled, len(own), flags, records.LENGTHS))
        self.recorder.write(b"".join(pieces))

    def _step(self, now: int, index: int, flags: int) -> None:
        recorder, costs = self.recorder, self.recorder.costs
        recorder.write(
            _pack(now, index, 0, 0, 0, flags, records.STEP)
            + _pack(now, costs["training"], costs["collectives"], 0, 0, 0, records.COST)
        )
        self.past.step_ended(self.manual_steps or self.steps)
        if self.sampler is not None:
            self.sampler.step_ended(now)
        if now >= recorder.next_anchor:
            recorder.anchor()
        if now >= self.lifeline.next_check:
            self.lifeline.check()
        if self.device is not None:
            self.device.step_ended(now)

    def _on_gc(self, phase: str, info: dict[str, Any]) -> None:
        # No Guard: Python itself keeps a GC callback's exception from the job.
        now, device = monotonic_ns(), self.device
        # A full collection lasts long, and costs only what the GPU's queue does not hide. Only the
        # first since the loop moved is marked, or a hung rank that collects would seem to advance.
        if device is not None and info["generation"] == 2 and self._moved:
            self._moved = phase == "start"
            if device.script() is None:
                device.mark(now)
        if phase == "start":
            self._gc_start = now
        elif now - self._gc_start >= MIN_GC_NS and self.recorder.opened:
            self.recorder.emit(records.END, now, self._gc_start, info["generation"], 0, self._gc)


def _is_loader_worker() -> bool:
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return worker_info is not None and worker_info() is not None


class Annotations:
    """What `tracecorr.step`, `phase` and `log` call.

    The job may import another tracecorr release than the one that wraps it, so the four attributes
    set here keep their names and arguments for good.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._skipped: set[str] = set()
        guard = Guard(loop.recorder, "annotations")
        self.step = guard(loop.manual_step)
        self.begin = guard(self._begin)
        self.end = guard(loop.end)
        self.log = guard(self._log)

    def _begin(self, now: int, name: str) -> tuple[int, int, int] | None:
        loop = self._loop
        if get_ident() != loop.thread:
            return None
        return loop.begin(now, loop.recorder.name(str(name), from_job=True))

    def _log(self, now: int, values: dict[str, Any]) -> None:
        recorder = self._loop.recorder
        if lengths := host_lengths(values.get("lengths")):
            values = dict(values)
            del values["lengths"]
            padded = host_number(values.pop("padded_length", None)) or 0
            self._loop.lengths(
                now, lengths, int(padded) if 0 < padded < 1 << 31 else max(lengths), records.OF_LOG
            )
        for name, value in values.items():
            number = recorder.name(name, from_job=True)
            recorded = self._loop.record(now, number, value, records.MANUAL)
            if not recorded and name not in self._skipped and len(self._skipped) < 100:
                self._skipped.add(name)
                recorder.warn("metric_skipped", mask_name(name))


def host_lengths(value: Any) -> list[int] | None:
    """From a list, an array or a CPU tensor of whole numbers."""
    torch = sys.modules.get("torch")
    on_host = torch is not None and type(value) is torch.Tensor and value.is_cpu
    if (on_host or type(value).__module__ == "numpy") and getattr(value, "ndim", 0) == 1:
        value = value[: MAX_SEQUENCES + 1].tolist()
    if type(value) not in (list, tuple):
        return None
    whole = all(isinstance(each, numbers.Integral) for each in value)
    return [int(each) for each in value] if whole else None


def host_number(value: Any) -> float | None:
    """The value of a number or a one-element CPU tensor. Reading any other tensor would wait."""
    kind = type(value)
    if kind is float:
        return value  # type: ignore[no-any-return]
    torch = sys.modules.get("torch")
    # By exact type: reading a subclass such as DTensor may even issue a collective.
    if torch is not None and (kind is torch.Tensor or kind is torch.nn.Parameter):
        if not (value.is_cpu and value.numel() == 1):
            return None
        if torch._C._len_torch_dispatch_stack():
            with torch._C._DisableTorchDispatch():  # or the job's own tracer would see this read
                value = value.item()
        else:
            value = value.item()
    elif not isinstance(value, (int, float)) and kind.__module__ != "numpy":
        return None
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
