"""Opens a profiler window over the steps asked for, unless the script is profiling itself."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import threading
from time import monotonic_ns
from typing import Any

import torch
from torch.autograd import profiler

from .. import sinks
from ..guard import Guard
from ..loop import Loop
from .wrapping import around

STEP_NAME = "ProfilerStep#{}"
COMMUNICATION_NAME = "tracecorr::communication#{}"
COPY_LIMIT_S = 60

_autograd: Any = torch.autograd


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
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        # Two profilers at once lose events and crash on export. Every kind starts through these.
        module: Any = profiler
        for name in ("_prepare_profiler", "_enable_profiler"):
            setattr(module, name, around(getattr(module, name), guard(self._give_way), _nothing))
        module._disable_profiler = around(
            module._disable_profiler, lambda *_: True, guard(self._free)
        )
        loop.on_step = guard(self._on_step)
        recorder.before_close.append(lambda: guard.attempt(self._finish))

    def _forget(self) -> None:
        self._profile: Any = None
        self._step: Any = None
        self._switching = self._theirs = False
        self._window: tuple[int, int] | None = None
        self._copies: list[threading.Thread] = []
        self._loop.profiling = False

    def _on_step(self, now: int, step: int) -> None:
        """Step `step` is about to begin."""
        end_range(self._step)
        self._step = None
        windows = self._recorder.settings.profile_steps
        window = next(((first, stop) for first, stop in windows if first <= step < stop), None)
        if window != self._window:
            self._stop()
            self._window = window
            if window is not None:
                self._start(window)
        if self._profile is not None:
            self._step = begin_range(STEP_NAME.format(step))

    def _start(self, window: tuple[int, int]) -> None:
        if self._theirs or _autograd._profiler_enabled():
            self._recorder.warn("profiler_gave_way", "steps {}:{}".format(*window))
            return
        begun = self._loop.begin(monotonic_ns(), self._name)
        self._recorder.anchor()
        stem = os.path.splitext(self._recorder.path)[0]
        self._path = "{}.steps-{}-{}.json".format(stem, *window)
        self._recorder.note("profile_start", time_ns=begun[0], file=os.path.basename(self._path))
        device = "cuda" if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]
        profile = profiler.profile(use_kineto=True, use_device=device)
        with self._switch():
            profile.__enter__()  # type: ignore[no-untyped-call]
        self._profile, self._loop.profiling = profile, True
        # With this the file also stands alone, for us and for other tools.
        describe: Any = torch.profiler.profile._get_distributed_info
        _autograd._add_metadata_json(
            "distributedInfo", json.dumps(describe(None) or {}, default=str)
        )
        self._loop.end(monotonic_ns(), begun)

    def _stop(self) -> None:
        profile, self._profile, self._loop.profiling = self._profile, None, False
        if profile is None:
            return
        begun = self._loop.begin(monotonic_ns(), self._name)
        end_range(self._step)
        self._step = None
        with self._switch():
            profile.__exit__(None, None, None)
        self._save(profile.kineto_results)
        self._loop.end(monotonic_ns(), begun)
        self._recorder.note("profile_end", time_ns=monotonic_ns())

    def _save(self, results: Any) -> None:
        """Straight from C++, uncompressed: Python events or gzip take many times longer."""
        if sinks.is_local(os.path.dirname(self._path)):
            results.save(self._path)
            return
        folder = tempfile.mkdtemp(prefix="tracecorr-")
        results.save(os.path.join(folder, "trace.json"))
        self._copies.append(threading.Thread(target=_move, args=(folder, self._path), daemon=True))
        self._copies[-1].start()

    def _finish(self) -> None:
        self._stop()
        self._window = None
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
        self._theirs = True
        if self._profile is not None and self._window is not None:
            self._recorder.warn("profiler_gave_way", "steps {}:{}, part way".format(*self._window))
            self._stop()

    def _free(self, now: int, *_: Any) -> None:
        self._theirs = self._theirs and self._switching


def _move(folder: str, path: str) -> None:
    with contextlib.suppress(OSError):  # the reader reports a trace that is missing or cut off
        shutil.copyfile(os.path.join(folder, "trace.json"), path)
    shutil.rmtree(folder, ignore_errors=True)


def _nothing(*_: Any) -> None:
    pass
