from __future__ import annotations

import sys
from contextlib import ContextDecorator
from typing import Any

# Looked up, not imported: under `tracecorr run` the collector was loaded before the script.
_collector: Any = getattr(sys.modules.get("tracecorr_collectors.startup"), "annotations_api", None)


def _recording() -> bool:
    if _collector is None:
        return False
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return compiler is None or not compiler.is_dynamo_compiling()


def step() -> None:
    """Marks the end of a step. Once a script calls it, optimizers no longer mark steps."""
    if _recording():
        _collector.step()


def log(**metrics: Any) -> None:
    """Records numbers, or one-element tensors, against the current step.

    `lengths` may hold those of a batch's sequences, and `padded_length` what they are padded to.
    """
    if _recording():
        _collector.log(metrics)


class phase(ContextDecorator):
    """Names a stretch of the loop, as a `with` block or a decorator.

    "data", "forward", "backward", "optimizer", "eval" and "checkpoint" count as those phases.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._begun: list[Any] = []

    def __enter__(self) -> None:
        self._begun.append(_collector.begin(self._name) if _recording() else None)

    def __exit__(self, *exception: object) -> None:
        begun = self._begun.pop()
        if begun is not None and _recording():
            _collector.end(begun)
