"""Wraps torch's functions in a way that torch.compile does not notice."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
from types import CodeType
from typing import Any, Callable, Iterable, Iterator

import torch

from ..guard import Guard

Hook = Callable[..., Any]

is_dynamo_compiling = torch.compiler.is_dynamo_compiling


def _do_nothing(*_: Any) -> None:
    pass


def always(*_: Any) -> bool:
    """The `before` of a probe that acts only after the call."""
    return True


class Gate:
    """While it is shut, the probes behind it cost as little as they can."""

    shut = False


_OPEN = Gate()


def around(original: Hook, before: Hook, after: Hook = _do_nothing, gate: Gate = _OPEN) -> Hook:
    """Calls `before(args, kwargs)` and, unless that gave None, `after(that, result, returned)`."""

    @functools.wraps(original)
    def tracecorr_probe(*args: Any, **kwargs: Any) -> Any:
        # Dynamo folds this test to True, and so sees only the original.
        if is_dynamo_compiling() or gate.shut:
            return original(*args, **kwargs)
        token = before(args, kwargs)
        if token is None:
            return original(*args, **kwargs)
        result, returned = None, False
        try:
            result = original(*args, **kwargs)
            returned = True
            return result
        finally:
            after(token, result, returned)

    return tracecorr_probe


def patch(owner: Any, name: str, before: Hook, after: Hook, gate: Gate = _OPEN) -> None:
    """Puts `around` on a module's function or a class's method, if this torch has it."""
    if name not in vars(owner):
        return
    wrapped = around(getattr(owner, name), before, after, gate)
    try:
        setattr(owner, name, wrapped)
    except TypeError:  # a class written in C, whose dictionary only the collector can reach
        gc.get_referents(vars(owner))[0][name] = wrapped
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def patch_function(
    owner: Any, name: str, before: Hook, after: Hook, modules: Iterable[str]
) -> None:
    """Puts `around` on a function in each module that imported it by name. Its home module must be
    among them, or pickle would no longer find it."""
    original = getattr(owner, name)
    wrapped = around(original, before, after)
    for module in map(sys.modules.get, modules):
        if getattr(module, name, None) is original:
            setattr(module, name, wrapped)


def for_subclasses(base: Any, action: Callable[[Any], object]) -> None:
    """Acts on a class and on all its subclasses, now and to come."""
    inherited = vars(base).get("__init_subclass__")

    def tracecorr_probe(kind: Any, /, **options: Any) -> None:
        if inherited is None:
            super(base, kind).__init_subclass__(**options)
        else:
            inherited.__func__(kind, **options)
        action(kind)

    base.__init_subclass__ = classmethod(tracecorr_probe)
    kinds = [base]
    for kind in kinds:
        kinds += [each for each in kind.__subclasses__() if each not in kinds]
        action(kind)


@functools.lru_cache(maxsize=None)
def engine() -> Any:
    """The class of autograd's engine, through which every kind of backward pass goes."""
    variable: Any = torch.autograd.Variable
    # torch's own class takes no new methods, and its instances hold nothing.
    subclass = type("ImperativeEngine", (type(variable._execution_engine),), {})
    variable._execution_engine = subclass()
    return subclass


def caller() -> Any:
    """Within a hook, the frame that called its probe, or None on a thread of C++'s own."""
    frame: Any = sys._getframe()
    while frame.f_code.co_name != "tracecorr_probe":
        frame = frame.f_back
    return frame.f_back


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_of(frame: Any, module: Any) -> bool:
    return frame is not None and frame.f_globals is vars(module)


def below_backend_select() -> Any:
    """The dispatch keys that are left once a kernel of ours has run."""
    below: Any = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    below.raw_repr()  # the kernels run unguarded, so a torch without it must fail here
    return below


def hide_from_dynamo() -> None:
    """After a graph break Dynamo compiles each Python frame it meets, ours too unless told."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        action, strategy = frames._FrameAction, frames._FrameExecStrategy
        for code in _collector_code():
            frames.set_code_exec_strategy(code, strategy(action.SKIP, action.DEFAULT))
        for code in _nested(Guard.__call__.__code__):
            frames.set_code_exec_strategy(code, strategy(action.SKIP, action.SKIP))
    else:
        for code in _collector_code():
            frames.skip_code(code)


def _collector_code() -> Iterator[CodeType]:
    for name, module in list(sys.modules.items()):
        if name.startswith("tracecorr_collectors."):
            for value in list(vars(module).values()):
                if getattr(value, "__module__", None) == name:
                    for member in vars(value).values() if isinstance(value, type) else [value]:
                        member = getattr(member, "__wrapped__", member)  # as by lru_cache
                        # A decorator's code is shared with the job, and must stay as it is.
                        if getattr(member, "__globals__", None) is vars(module):
                            yield from _nested(member.__code__)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
