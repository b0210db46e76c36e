"""Phases, steps, loss and batches of a PyTorch training loop."""

from __future__ import annotations

import functools
import io
import itertools
import os
from collections.abc import Mapping
from threading import get_ident
from time import monotonic_ns
from types import ModuleType
from typing import Any, Tuple

import torch

from .. import records
from ..guard import Guard
from ..imports import when_imported
from ..loop import Loop
from .gpu.device import Device
from .lengths import Lengths
from .workers import Workers
from .wrapping import (
    Hook,
    around,
    caller,
    engine,
    for_subclasses,
    is_dynamo_compiling,
    patch_function,
)

Args = Tuple[Any, ...]
Begun = Tuple[int, int, int]

# Iterators of other loaders than torch's: the module, and a base class.
ITERATORS = (
    ("grain._src.python.dataset.dataset", "DatasetIterator"),
    ("grain._src.python.data_loader", "DataLoaderIterator"),
)
# Function, then the modules that export it.
SAVERS = (
    ("save", "torch", "torch.serialization"),
    ("save", "torch.distributed.checkpoint", "torch.distributed.checkpoint.state_dict_saver"),
    ("async_save", "torch.distributed.checkpoint", "torch.distributed.checkpoint.state_dict_saver"),
    (
        "save_state_dict",
        "torch.distributed.checkpoint",
        "torch.distributed.checkpoint.state_dict_saver",
    ),
    ("save_file", "safetensors.torch"),
)


def install(loop: Loop, device: Device) -> Training:
    probe = Training(loop, device)
    for name, patch in (
        ("data", probe.patch_loader),
        ("forward", probe.patch_modules),
        ("backward", probe.patch_backward),
        ("optimizer", probe.patch_optimizers),
        ("checkpoint", probe.patch_savers),
        ("lengths", probe.lengths.patch),
    ):
        guard = Guard(loop.recorder, name)
        guard.on_fault = functools.partial(probe.abandon, name)
        guard.attempt(patch, guard)
    return probe


class Training:
    def __init__(self, loop: Loop, device: Device) -> None:
        self._loop, self._device = loop, device
        self.lengths = Lengths(loop)
        guard = Guard(loop.recorder, "lengths", account="within a hook")
        self._record_lengths = guard(lambda now, time, batch: self.lengths.of_batch(time, batch))
        self._workers_guard = Guard(loop.recorder, "loader workers", account="within a hook")
        self._workers = Workers(loop, self._workers_guard)
        self._workers_fetched = self._workers_guard(self._workers.fetched)
        self._iterator = 0
        name = loop.recorder.name
        self._data, self._forward, self._backward = name("data"), name("forward"), name("backward")
        self._optimizer, self._checkpoint = name("optimizer"), name("checkpoint")
        self._loss, self._lr = name("loss"), name("lr")
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._in_optimizer = self._stepped_in_backward = False
        self._fetched = self._batch_seen = self._differentiated = False
        self._entered: Begun | None = None
        self._model: int | None = None
        self._scaled_loss: Any = None
        # The optimizers that have stepped in this step, each with its first parameter.
        self._turns: set[tuple[int, int]] = set()

    def _enter(self, now: int, name: int, flags: int = 0) -> Begun | None:
        loop = self._loop
        if loop.busy or get_ident() != loop.thread:
            return None
        if not loop.steps:
            loop.announce_step()
        if loop.device and (name == self._backward or (name == self._forward and not flags)):
            self._device.lead()
        self._entered = loop.begin(now, name, flags)
        loop.busy = True
        return self._entered

    def _leave(self, now: int, begun: Begun, result: Any = None, returned: bool = True) -> None:
        self._loop.busy = False
        self._loop.end(now, begun)

    def saving(self) -> bool:
        return (
            self._loop.busy and self._entered is not None and self._entered[1] == self._checkpoint
        )

    def abandon(self, phase: str) -> None:
        """A probe that fails inside its phase would otherwise keep all the others out for good."""
        begun = self._entered
        if self._loop.busy and begun and begun[1] == self._loop.recorder.name(phase):
            self._leave(monotonic_ns(), begun)

    # Data

    def patch_loader(self, guard: Guard) -> None:
        loader: Any = torch.utils.data.DataLoader
        iterator: Any = torch.utils.data.dataloader._BaseDataLoaderIter
        self._workers_guard.attempt(
            self._workers.patch, guard(self._before_stop), guard(self._leave)
        )
        loader.__iter__ = around(loader.__iter__, guard(self._before_pass), guard(self._leave))
        before, after = guard(self._before_batch), guard(self._after_batch)

        def patch(kind: Any) -> None:
            if "__next__" in vars(kind):
                kind.__next__ = around(kind.__next__, before, after)

        def patch_family(name: str, module: ModuleType) -> None:
            if hasattr(module, name):
                for_subclasses(getattr(module, name), functools.partial(guard.attempt, patch))

        patch(iterator)
        for module, name in ITERATORS:
            when_imported(module, functools.partial(guard.attempt, patch_family, name))

    def _before_pass(self, now: int, args: Args, kwargs: Any) -> Begun | None:
        return self._enter(now, self._data, records.NEW_PASS)

    def _before_batch(self, now: int, args: Args, kwargs: Any) -> Begun | None:
        self.lengths.next_batch()
        begun = self._enter(now, self._data)
        if begun:
            self._iterator = id(args[0])
        return begun

    def _before_stop(self, now: int, args: Args, kwargs: Any) -> Begun | None:
        return self._enter(now, self._data)

    def _after_batch(self, now: int, begun: Begun, batch: Any, returned: bool) -> None:
        self._leave(now, begun)
        if returned:
            if self._workers.starting:
                self._workers_fetched(self._iterator, begun[0])
            self._fetched = self._batch_seen = True
            self._record_shape(begun[0], batch, records.FROM_LOADER)

    def _record_shape(self, time: int, batch: Any, flags: int) -> None:
        shape = _first_shape(batch)
        if shape:
            self._loop.batch(time, shape, flags)
            if type(batch) is not torch.Tensor:
                self._record_lengths(time, batch)

    # Forward

    def patch_modules(self, guard: Guard) -> None:
        # One wrapper on the base class, before anything is compiled. Global hooks break fullgraph,
        # instance hooks get pickled, and patching a model's class later forces a recompile.
        module: Any = torch.nn.Module
        module.__call__ = self._outermost_only(
            module.__call__, guard(self._before_forward), guard(self._leave)
        )

    def _outermost_only(self, original: Hook, before: Hook, after: Hook) -> Hook:
        loop, costs = self._loop, self._loop.recorder.costs
        timed = around(original, before, after)
        nested_ns = _wrapper_cost_ns()

        @functools.wraps(original)
        def tracecorr_probe(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return original(*args, **kwargs)
            if loop.busy:
                costs["training"] += nested_ns
                return original(*args, **kwargs)
            return timed(*args, **kwargs)

        return tracecorr_probe

    def _before_forward(self, now: int, args: Args, kwargs: Any) -> Begun | None:
        module, differentiable = args[0], torch.is_grad_enabled()
        mode = records.TRAINING_MODE if getattr(module, "training", True) else 0
        training = differentiable and mode
        begun = self._enter(now, self._forward, 0 if training else records.INFERENCE | mode)
        if begun and not training:
            self._batch_seen = False  # that may have been an evaluation batch
        # The first module of a step is the model. Later ones, such as the loss, see no new samples.
        if begun and differentiable and not self._batch_seen and self._model in (None, id(module)):
            self._model = id(module)
            self._batch_seen = self._in_optimizer  # a closure goes over one batch many times
            self._record_shape(now, (*args[1:], kwargs), 0)
        return begun

    # Backward

    def patch_backward(self, guard: Guard) -> None:
        kind = engine()
        kind.run_backward = around(
            kind.run_backward, guard(self._before_backward), guard(self._after_backward)
        )

    def _before_backward(self, now: int, args: Args, kwargs: Any) -> Begun | None:
        # Without this it is torch.autograd.grad, which also differentiates what is no loss.
        accumulates = args[7] if len(args) > 7 else kwargs.get("accumulate_grad")
        if accumulates and not self._loop.recorder.opened:
            self._loop.claim()
        output = _first(args[1] if len(args) > 1 else kwargs.get("tensors"))
        if type(output) is torch.Tensor and output.is_cuda and not self._loop.busy:
            self._device.use(output.device)
        begun = self._enter(now, self._backward)
        if begun:
            self._differentiated = True
            self._device.forward_ended(now)
            # With a larger gradient passed in, as in a pipeline stage, the tensor is not a loss.
            gradient = _first(args[2] if len(args) > 2 else kwargs.get("grad_tensors"))
            if accumulates and (gradient is None or gradient.numel() == 1):
                self._record_loss(now, output)
        return begun

    def _record_loss(self, now: int, tensor: Any) -> None:
        loss, self._scaled_loss = self._scaled_loss, None
        loss = tensor if loss is None else loss
        if not self._loop.record(now, self._loss, loss):
            self._loop.recorder.warn_once("metric_skipped", "loss")

    def _after_backward(self, now: int, begun: Begun, result: Any, returned: bool) -> None:
        self._leave(now, begun)
        self.lengths.next_batch()
        if self._stepped_in_backward:
            self._stepped_in_backward = False
            self._model = None
            if not self._loop.scripted(self._loop.optimizer_stepped, now, False):
                self._loop.optimizer_stepped(now, same_step=False)

    # Optimizer

    def patch_optimizers(self, guard: Guard) -> None:
        before, after = guard(self._before_optimizer), guard(self._after_optimizer)
        base: Any = torch.optim.Optimizer
        hook_step = base.profile_hook_step

        # torch passes each optimizer class's step through this. Unlike step hooks, a wrapper also
        # sees a step that raises or is compiled.
        @functools.wraps(hook_step)
        def profile_hook_step(step: Hook) -> Hook:
            return around(hook_step(step), before, after)

        base.profile_hook_step = staticmethod(profile_hook_step)
        scaler: Any = torch.amp.GradScaler
        scaler.step = around(scaler.step, guard(self._before_scaled_step), after)
        scaler.scale = around(scaler.scale, guard(self._before_scale), after)

    def _before_scale(self, now: int, args: Args, kwargs: Any) -> None:
        loss = args[1] if len(args) > 1 else kwargs.get("outputs")
        self._scaled_loss = loss.detach() if type(loss) is torch.Tensor else None

    def _before_scaled_step(self, now: int, args: Args, kwargs: Any) -> tuple[Begun, Any] | None:
        # A step that the scaler skips never reaches the optimizer, yet it took a step's time.
        return self._before_optimizer(now, args[1:] or (kwargs.get("optimizer"),), kwargs)

    def _before_optimizer(self, now: int, args: Args, kwargs: Any) -> tuple[Begun, Any] | None:
        loop = self._loop
        if self._in_optimizer:
            return None
        if loop.busy:
            self._stepped_in_backward = self._differentiated
            return None
        if not loop.recorder.opened:
            loop.claim()
        loop.thread = get_ident()
        if loop.device:
            self._device.lead()
        self._in_optimizer = True
        return loop.begin(now, self._optimizer), args[0]

    def _after_optimizer(self, now: int, token: tuple[Begun, Any], _: Any, returned: bool) -> None:
        begun, optimizer = token
        self._in_optimizer = False
        self._loop.end(now, begun)
        if not returned:
            return
        groups = getattr(optimizer, "param_groups", None) or [{}]
        # ZeRO steps one optimizer for each part of the model, with the other groups emptied.
        first = optimizer
        for group in groups:
            if group.get("params"):
                first = group["params"][0]
                break
        turn, lr = (id(optimizer), id(first)), groups[0].get("lr")
        if not self._loop.scripted(self._stepped, now, turn, lr):
            self._stepped(now, turn, lr)

    def _stepped(self, now: int, turn: tuple[int, int], lr: Any) -> None:
        # Optimizers that take turns on one batch, as in a GAN, make one step between them.
        same_step = self._loop.steps > 0 and not (self._fetched or turn in self._turns)
        if same_step and self._differentiated:
            same_step = not any(turn[0] == each[0] or turn[1] == each[1] for each in self._turns)
        if not same_step:
            self._turns.clear()
            self._loop.record(now - 1, self._lr, lr)
        self._turns.add(turn)
        self._fetched = self._batch_seen = self._differentiated = False
        self._model = None
        self._loop.optimizer_stepped(now, same_step)

    # Checkpoints

    def patch_savers(self, guard: Guard) -> None:
        before, after = guard(self._before_save), guard(self._leave)

        def patch(name: str, modules: list[str], module: ModuleType) -> None:
            if hasattr(module, name):
                patch_function(module, name, before, after, modules)

        for name, *modules in SAVERS:
            when_imported(modules[0], functools.partial(guard.attempt, patch, name, modules))

    def _before_save(self, now: int, args: Args, kwargs: Any) -> Begun | None:
        # torch saves to a buffer to pickle or send a tensor. Others do it to upload a checkpoint.
        if isinstance(args[1] if len(args) > 1 else kwargs.get("f"), io.BytesIO):
            frame = caller()
            if frame is None or str(frame.f_globals.get("__name__")).startswith("torch."):
                return None
        return self._enter(now, self._checkpoint)


def _first_shape(batch: Any, depth: int = 3) -> tuple[int, ...] | None:
    kind = type(batch)
    if kind is torch.Tensor:
        return (batch.size(0),) if batch.is_nested else tuple(batch.shape)
    if kind is not list and kind is not tuple:
        if isinstance(batch, torch.Tensor):  # a subclass, whose sizes may be symbolic
            return tuple(itertools.takewhile(lambda size: type(size) is int, batch.shape))
        if not isinstance(batch, (tuple, Mapping)):
            return None
        batch = batch.values() if isinstance(batch, Mapping) else batch
    for item in itertools.islice(batch, 8 if depth else 0):
        shape = _first_shape(item, depth - 1)
        if shape:
            return shape
    return None


def _wrapper_cost_ns() -> int:
    """What one more Python frame costs: too little to time on each of a model's many modules."""
    calls = 200
    wrapped = around(lambda *args: None, lambda args, kwargs: None)
    best = float("inf")
    for _ in range(3):
        start = monotonic_ns()
        for _ in range(calls):
            wrapped(None, None)
        best = min(best, monotonic_ns() - start)
    return int(best // calls)


def _first(tensors: Any) -> Any:
    if isinstance(tensors, (tuple, list)):
        return tensors[0] if tensors else None
    return tensors
