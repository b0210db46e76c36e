"""Wraps torch's functions in a way that torch.compile does not notice."""

from __future__ import annotations

import functools
import sys
from types import CodeType
from typing import Any, Callable, Iterator

import torch

from ..guard import Guard

Hook = Callable[..., Any]

is_dynamo_compiling = torch.compiler.is_dynamo_compiling


def around(original: Hook, before: Hook, after: Hook) -> Hook:
    """Calls `before(args, kwargs)` and, unless that gave None, `after(that, result, returned)`."""

    @functools.wraps(original)
    def tracecorr_probe(*args: Any, **kwargs: Any) -> Any:
        # Dynamo folds this test to True, and so sees only the original.
        if is_dynamo_compiling():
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


def replace(name: str, original: Hook, replacement: Hook, *modules: str) -> None:
    """Rebinds a function wherever it was imported by name. Its home module must be among them,
    or pickle would no longer find it."""
    for module in map(sys.modules.get, modules):
        if getattr(module, name, None) is original:
            setattr(module, name, replacement)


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
                        # A decorator's code is shared with the job, and must stay as it is.
                        if getattr(member, "__globals__", None) is vars(module):
                            yield from _nested(member.__code__)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
