"""Opens a profiler window over the steps asked for, unless the script is profiling itself.

While no window lies ahead, nothing here runs at a step.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import tempfile
import threading
from time import monotonic, monotonic_ns, process_time
from typing import Any, Callable

import torch
from torch.autograd import profiler

from .. import sinks
from ..guard import Guard
from ..loop import Loop
from ..windows import Window, Windows, note_outcome
from . import cupti
from .gpu.runtime import is_capturing
from .wrapping import always, around

STEP_NAME = "ProfilerStep#{}"
COMMUNICATION_NAME = "tracecorr::communication#{}"
COPY_LIMIT_S = 60
# Stopping and saving hold the GIL, on the thread that started, while peers may be waiting. They
# take up to this many times as long as the host was busy in the window; a real model needs under 2.
STOP_FACTOR = 10
SWITCH_S = 30
THEIRS = "the script's own profiler is on"
STAYS_ATTACHED = "CUPTI would stay attached and slow the rest of the job; --force accepts that"

_autograd: Any = torch.autograd
_cuda: Any = torch.cuda


def begin_range(name: str) -> Any:
    opened = profiler.record_function(name)
    opened.__enter__()  # type: ignore[no-untyped-call]
    return opened


def end_range(opened: Any) -> None:
    if opened is not None:
        opened.__exit__(None, None, None)


class Profiler:
    def __init__(self, loop: Loop, guard: Guard) -> None:
        self._recorder = recorder = loop.recorder
        self._loop, self._guard = loop, guard
        self._name = recorder.name("profiler")
        self._step_hook = guard(self._on_step)
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        # Two profilers at once lose events and crash on export. Every kind starts through these.
        module: Any = profiler
        for name in ("_prepare_profiler", "_enable_profiler"):
            setattr(module, name, around(getattr(module, name), guard(self._give_way)))
        module._disable_profiler = around(module._disable_profiler, always, guard(self._free))
        loop.lifeline.on_window = guard(self._hear)
        guard.on_fault = lambda: self._windows.give_up_asked("its profiler has failed")
        recorder.before_close.append(lambda: guard.attempt(self._finish))

    def _forget(self) -> None:
        self._profile: Any = None
        self._step: Any = None
        self._switching = self._theirs = self._ever_theirs = False
        # Whether a window of ours, or of theirs, has attached CUPTI.
        self._on_gpu = self._theirs_on_gpu = False
        # When a window last ended on the GPU.
        self._stopped_at: float | None = None
        self._busy_s = 0.0
        self._copies: list[threading.Thread] = []
        self._loop.profiling = False
        self._start_over()

    def _start_over(self) -> None:
        self._windows = Windows(self._recorder)
        # The window that is open, the step at which it opened, and the step under way.
        self._window: Window | None = None
        self._first = self._number = 0
        self._step_began: tuple[float, float] | None = None
        self._loop.on_step = self._step_hook if self._windows.left else None

    def _hear(self, now: int, window: Window, force: bool) -> bool:
        """The owner asks for a window. It comes between two steps."""
        step = self._loop.manual_steps or self._loop.steps
        late = f"it heard only at step {step}"
        # Whoever gave way to a window orders it again, and a refusal would hide its trace.
        if window in self._windows.left or window in self._windows.taken:
            return True
        if step >= window[1]:
            note_outcome(self._recorder, window, late)
        elif not force and self._would_attach_for_good():
            note_outcome(self._recorder, window, STAYS_ATTACHED)
        elif self._windows.add(window, self._window):
            self._loop.on_step = self._step_hook
            self._say_shortened(window if step > window[0] else None, late)
        return True

    def _would_attach_for_good(self) -> bool:
        if self._on_gpu or self._theirs_on_gpu or not _cuda.is_initialized():
            return False
        return cupti.stays_attached() and (self._ever_theirs or not cupti.may_detach())

    def _on_step(self, now: int, step: int) -> None:
        """Step `step` is about to begin."""
        end_range(self._step)
        self._step, self._number = None, step
        self._windows.pass_by(step, self._window)
        window = self._windows.at(step)
        last_s = self._last_step_busy_s()
        self._busy_s += last_s
        if window is not None or self._profile is not None:
            self._follow(window, last_s)
        if self._profile is not None:
            self._step = begin_range(STEP_NAME.format(step))
        self._step_began = monotonic(), process_time()
        if not self._windows.left:
            self._loop.on_step = self._step_began = None

    def _last_step_busy_s(self) -> float:
        """torch does not tell how many events it holds, but each one took the host some time."""
        if self._step_began is None:
            return 0.0
        wall, cpu = self._step_began
        return min(monotonic() - wall, process_time() - cpu)

    def _follow(self, window: Window | None, step_s: float) -> None:
        """Stops and starts so as to be in `window`, as far as the job can bear it."""
        due = window if window != self._window else None
        # Starting and stopping wait for the device, which breaks a capture.
        if _cuda.is_initialized() and is_capturing():
            self._say_shortened(due, "a CUDA graph was being captured")
            return
        room_s = self._loop.lifeline.timeout_s / STOP_FACTOR
        too_long = "saving more could outlast the job's own timeout"
        if self._profile is not None and window != self._window:
            self._stop(job_goes_on=True)
        elif self._profile is not None and self._busy_s + step_s > room_s:
            self._say_shortened(window, too_long)
            self._stop(job_goes_on=True)
        if due is not None and step_s > room_s:
            self._say_shortened(due, too_long)
        elif due is not None:
            self._start(due)

    def _say_shortened(self, window: Window | None, reason: str) -> None:
        if window is not None and self._windows.explain(window, reason):
            self._recorder.warn("profile_shortened", "steps {}:{}, as {}".format(*window, reason))

    def _start(self, window: Window) -> None:
        if self._theirs or _autograd._profiler_enabled():
            self._recorder.warn("profiler_gave_way", "steps {}:{}".format(*window))
            self._windows.give_up(window, THEIRS)
            return
        self._window, self._first = window, self._number
        begun = self._loop.begin(monotonic_ns(), self._name)
        self._recorder.anchor()
        stem = os.path.splitext(self._recorder.path)[0]
        self._path = "{}.steps-{}-{}.json".format(stem, *window)
        self._recorder.note("profile_start", time_ns=begun[0], file=os.path.basename(self._path))
        self._on_gpu, self._busy_s = _cuda.is_initialized(), 0.0
        if self._stopped_at is not None:
            cupti.let_settle(self._stopped_at)
        profile = profiler.profile(use_kineto=True, use_device="cuda" if self._on_gpu else None)
        with self._loop.lifeline.excused(SWITCH_S), self._switch():
            profile.__enter__()  # type: ignore[no-untyped-call]
        self._profile, self._loop.profiling = profile, True
        # With this the file also stands alone, for us and for other tools.
        describe: Any = torch.profiler.profile._get_distributed_info
        _autograd._add_metadata_json(
            "distributedInfo", json.dumps(describe(None) or {}, default=str)
        )
        self._loop.end(monotonic_ns(), begun)

    def _stop(self, job_goes_on: bool = False) -> None:
        """`job_goes_on` is false at exit, and when the script's own profiler is about to start."""
        profile, self._profile, self._loop.profiling = self._profile, None, False
        window, self._window = self._window, None
        if profile is None or window is None:
            return
        begun = self._loop.begin(monotonic_ns(), self._name)
        end_range(self._step)
        self._step = None
        busy_s = self._busy_s + self._last_step_busy_s()
        # We wait for the device in torch's stead: before the excuse, as a stuck GPU has none.
        profile.use_device = None
        if self._on_gpu and not is_capturing():
            _cuda.synchronize()
        detach = self._on_gpu and job_goes_on
        if detach and not self._windows.is_followed_by_plan(window) and not self._ever_theirs:
            cupti.ask_to_detach()
        with self._loop.lifeline.excused(SWITCH_S + 2 * STOP_FACTOR * busy_s):
            with self._switch():
                profile.__exit__(None, None, None)
            facts = {"file": os.path.basename(self._path), "steps": (self._first, self._number)}
            why = self._windows.remove(window)
            self._windows.taken.add(window)
            saved = functools.partial(note_outcome, self._recorder, window, why, **facts)
            self._save(profile.kineto_results, saved)
            profile.kineto_results = None  # freeing it takes a while too
        if detach:
            cupti.let_detach()
            if cupti.stays_attached():
                self._recorder.warn("profiler_attached", f"CUDA {torch.version.cuda}")
        self._stopped_at = monotonic() if self._on_gpu else None
        self._loop.end(monotonic_ns(), begun)
        self._recorder.note("profile_end", time_ns=monotonic_ns())

    def _save(self, results: Any, saved: Callable[[], None]) -> None:
        """Straight from C++, uncompressed: Python events or gzip take many times longer."""
        if sinks.is_local(os.path.dirname(self._path)):
            results.save(self._path)
            saved()
            return
        folder = tempfile.mkdtemp(prefix="tracecorr-")
        results.save(os.path.join(folder, "trace.json"))
        copy = threading.Thread(target=_move, args=(folder, self._path, saved), daemon=True)
        self._copies = [*filter(threading.Thread.is_alive, self._copies), copy]
        copy.start()

    def _finish(self) -> None:
        """The process may go on to join another job, whose steps count from 0 again."""
        if self._window is not None:
            self._windows.explain(self._window, "it ended")
        self._stop()
        self._windows.give_up_asked("it ended")
        self._start_over()
        for copy in self._copies:
            copy.join(COPY_LIMIT_S)

    @contextlib.contextmanager
    def _switch(self) -> Any:
        self._switching = True
        try:
            yield
        finally:
            self._switching = False

    def _give_way(self, now: int, args: Any, kwargs: Any) -> None:
        if self._switching:
            return
        self._theirs = self._ever_theirs = True
        self._theirs_on_gpu |= "CUDA" in str(args[1:2])
        if self._profile is not None and self._window is not None:
            self._recorder.warn("profiler_gave_way", "steps {}:{}, part way".format(*self._window))
            self._windows.explain(self._window, THEIRS)
            self._stop()

    def _free(self, now: int, *_: Any) -> None:
        self._theirs = self._theirs and self._switching


def _move(folder: str, path: str, saved: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):  # the reader reports a trace that is missing or cut off
        shutil.copyfile(os.path.join(folder, "trace.json"), path)
    shutil.rmtree(folder, ignore_errors=True)
    saved()
