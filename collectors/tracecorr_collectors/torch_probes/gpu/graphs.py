"""Sees CUDA graphs being captured and replayed."""

from __future__ import annotations

import inspect
import weakref
from threading import get_ident
from time import monotonic_ns
from typing import Any

import torch

from ...guard import Guard
from ...loop import Loop
from ..wrapping import always, around
from .device import Device
from .tapes import Script

# The body of a conditional node may hold no event, and may run any number of times.
BODY_BEGINS = ("begin_capture_to_if_node", "begin_capture_to_while_node")
BODY_ENDS = "end_capture_to_conditional_node"


class Graphs:
    def __init__(self, loop: Loop, guard: Guard, device: Device) -> None:
        self._loop, self._device = loop, device
        self._name = loop.recorder.name("cuda_graph")
        self._capture_name = loop.recorder.name("graph_capture")
        self._capturing: tuple[int, int, int] | None = None
        self._scripts: weakref.WeakKeyDictionary[Any, Script] = weakref.WeakKeyDictionary()
        self._unplayed: weakref.WeakSet[Script] = weakref.WeakSet()
        self._outside_body: list[Script | None] = []
        self._has_nodes = (
            "external" in inspect.signature(torch.cuda.Event.__new__).parameters
            and not torch.version.hip
        )
        self._end_phase = guard(self._end_capture_phase)
        graph: Any = torch.cuda.CUDAGraph
        graph.capture_begin = around(graph.capture_begin, guard(self._prepare), guard(self._begun))
        # Unguarded: a capture must be known to have ended, whatever has become of this probe.
        graph.capture_end = around(graph.capture_end, always, self._ended)
        graph.replay = around(graph.replay, guard(self._before_replay), guard(self._after_replay))
        graph.reset = around(graph.reset, guard(self._drop))
        if hasattr(graph, BODY_ENDS):
            for name in filter(lambda name: hasattr(graph, name), BODY_BEGINS):
                setattr(graph, name, around(getattr(graph, name), always, self._in_body))
            setattr(graph, BODY_ENDS, around(getattr(graph, BODY_ENDS), always, self._out))
        loop.recorder.before_close.append(self._note_unplayed)

    def _prepare(self, now: int, args: Any, kwargs: Any) -> Any:
        for callback in self._device.before_capture:
            callback()
        if self._device.live is None and self._loop.recorder.opened:
            self._device.use(torch.device("cuda", torch.cuda.current_device()))
        if not self._loop.busy and get_ident() == self._loop.thread:
            self._capturing = self._loop.begin(monotonic_ns(), self._capture_name)
        return args[0]

    def _begun(self, now: int, graph: Any, result: Any, returned: bool) -> None:
        if not returned:
            self._end_capture_phase(now)
            return
        device, live = self._device, self._device.live
        self._scripts.pop(graph, None)
        device.captures += 1
        device.capture = None  # two at once cannot be told apart
        if live is None or device.captures > 1 or live.clock.device != torch.cuda.current_device():
            return
        script = Script(self._loop, live.clock, live.current(), now)
        if not self._has_nodes:
            script.untimed = "that needs torch 2.8 or later, on CUDA"
        elif live.sampling:
            script.untimed = (
                "that would slow this job unless CUDA_DEVICE_MAX_CONNECTIONS is above 1"
            )
        device.capture = self._scripts[graph] = script
        self._unplayed.add(script)

    def _ended(self, *_: Any) -> None:
        self._device.capture, self._device.captures = None, max(self._device.captures - 1, 0)
        self._outside_body.clear()
        self._end_phase()

    def _end_capture_phase(self, now: int) -> None:
        begun, self._capturing = self._capturing, None
        if begun is not None:
            self._loop.end(now, begun)

    def _drop(self, now: int, args: Any, kwargs: Any) -> None:
        """A script holds tensors in the graph's memory."""
        self._scripts.pop(args[0], None)

    def _in_body(self, token: Any, result: Any, returned: bool) -> None:
        if returned:
            self._outside_body.append(self._device.capture)
            self._device.capture = None

    def _out(self, *_: Any) -> None:
        if self._outside_body:
            self._device.capture = self._outside_body.pop()

    def _before_replay(self, now: int, args: Any, kwargs: Any) -> Any:
        loop, script = self._loop, self._scripts.get(args[0])
        # Within a phase, as when a model's layers are graphed, the replay is that phase's work.
        of_loop = not loop.busy and get_ident() == loop.thread
        if script is not None:
            script.before_replay()
            self._unplayed.discard(script)
        if not of_loop and (script is None or not script.communicates):
            return None
        if of_loop:
            self._device.lead()
        begun = loop.begin(monotonic_ns(), self._name) if of_loop else None
        return script, begun, monotonic_ns()

    def _after_replay(self, now: int, token: Any, result: Any, returned: bool) -> None:
        script, begun, launched = token
        if returned and script is not None:
            script.replayed(launched, of_loop=begun is not None)
            if script.untimed:
                self._loop.recorder.warn_once("graphs_unseen", script.untimed)
        if begun is not None:
            self._loop.end(monotonic_ns(), begun)

    def _note_unplayed(self) -> None:
        if any(script.communicates for script in self._unplayed):
            self._loop.recorder.warn_once(
                "graphs_unseen", "that needs them to be launched by replay()"
            )
