"""A timeline's events as operations: which tensors, when each rank was ready, when it ended."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracecorr.errors import InputError
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.io.decoding import as_text
from tracecorr.readers.io.stream import Stream
from tracecorr.readers.operations import operation

MAX_BYTES = 1 << 30
MAX_EVENT_CHARS = 1 << 16
# Finding the way past one may take a scan of the whole block.
MAX_DAMAGED = 10_000
MAX_US = 4e15
NEGOTIATE = "NEGOTIATE_"


@dataclass
class Operation:
    """Tensors that were fused make one. `ready` is empty if the response cache served any."""

    op: str
    tensors: list[str]
    ready: dict[int, int] = field(default_factory=dict)
    bytes: int | None = 0
    start: int | None = None
    end: int | None = None


@dataclass
class _Tensor:
    op: str = "unknown"
    ready: dict[int, int] = field(default_factory=dict)
    running: Operation | None = None
    # Open activities inside the operation, which end as it does, without a name.
    depth: int = 0


class Timeline:
    """The files are the parts of one timeline, in order. Their times count from `epoch`."""

    def __init__(self, files: Sequence[Path], epoch: int) -> None:
        self._epoch = epoch
        self.operations: list[Operation] = []
        self.warnings: list[RunWarning] = []
        self._tensors: dict[str, _Tensor] = {}
        self._fusing: Operation | None = None
        for file in files:
            self._names: dict[Any, str] = {}
            damaged = 0
            for event in _events(file, self.warnings):
                try:
                    self._take(event)
                except (KeyError, TypeError, ValueError, AttributeError):
                    damaged += 1
            self.warnings += warn("damaged_records", f"{damaged:,} in {file.name}", damaged)
        for name, tensor in self._tensors.items():
            if tensor.ready:
                self.operations.append(Operation(tensor.op, [name], tensor.ready, None))

    def _take(self, event: dict[str, Any]) -> None:
        phase, name = event["ph"], event.get("name", "")
        if phase == "M" and "name" in event["args"]:
            self._names[event["pid"]] = str(event["args"]["name"])
        if phase not in ("B", "E", "X"):
            return
        if not 0 <= event["ts"] < MAX_US:
            raise ValueError
        time = self._epoch + round(event["ts"] * 1000)
        own = self._names.get(event["pid"], str(event["pid"]))
        tensor = self._tensors.setdefault(own, _Tensor())
        fusing, self._fusing = self._fusing, None
        if phase == "X":
            if len(name) > 6 or not name.isdecimal():
                raise ValueError
            tensor.ready.setdefault(int(name), time)
        elif name.startswith(NEGOTIATE):
            tensor.op, tensor.ready = operation(name.removeprefix(NEGOTIATE)), {}
            tensor.running, tensor.depth = None, 0
        elif tensor.running:
            tensor.depth += 1 if phase == "B" else -1
            if tensor.depth < 0:
                _finish(tensor.running, time, event.get("args") or {})
                tensor.running, tensor.depth = None, 0
        elif phase == "B" and (op := operation(name)) != "unknown":
            tensor.running = self._fusing = self._begin(op, own, tensor.ready, time, fusing)
            tensor.ready = {}

    def _begin(
        self, op: str, name: str, ready: dict[int, int], time: int, fusing: Operation | None
    ) -> Operation:
        """Tensors that begin with no event between them are fused."""
        if fusing is None or fusing.op != op:
            self.operations.append(Operation(op, [name], ready, start=time))
            return self.operations[-1]
        fusing.tensors.append(name)
        same = ready.keys() == fusing.ready.keys()
        fusing.ready = {r: max(at, ready[r]) for r, at in fusing.ready.items()} if same else {}
        return fusing


def _finish(running: Operation, time: int, args: dict[str, Any]) -> None:
    running.end = time
    bits = re.search(r"\d{1,3}", str(args.get("dtype")))
    if bits and "shape" in args and running.bytes is not None:
        size = math.prod(map(int, re.findall(r"\d+", str(args["shape"])))) * int(bits[0]) // 8
        running.bytes = min(running.bytes + size, 1 << 62)
    else:
        running.bytes = None


def _events(path: Path, warnings: list[RunWarning]) -> Iterator[dict[str, Any]]:
    """One at a time: older releases never close the list, and a killed job stops anywhere."""
    decode = json.JSONDecoder(strict=False).raw_decode
    text, damaged = "", 0
    for block in as_text(Stream(path, MAX_BYTES, "record fewer steps")):
        text, at = text + block, 0
        while (start := text.find("{", at)) >= 0:
            try:
                event, at = decode(text, start)
                yield event
            except (ValueError, RecursionError):
                line_end = text.find("},\n", start)
                if line_end < 0 and len(text) - start < MAX_EVENT_CHARS:
                    break
                at, damaged = max(line_end, start) + 1, damaged + 1
            if damaged > MAX_DAMAGED:
                raise InputError(f"{path}: more than {MAX_DAMAGED:,} of its events are not JSON")
        text = text[start:] if start >= 0 else ""
    warnings += warn("damaged_records", f"{damaged:,} in {path.name}", damaged)
    warnings += warn("truncated_file", path.name, bool(text))
