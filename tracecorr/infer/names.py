"""What people's own names for phases and steps mean. Nothing fixes them, so these are the habits.

A name is read in one of two ways. To cut a timeline by it, the whole name must say so: `phase_of`
and `step_mark`. To explain time that already has the name, one word will do: `meaning` and
`mentions_step`.
"""

from __future__ import annotations

import re
from functools import lru_cache

# The phases of a training step, in their order.
TRAINING = ("data", "forward", "backward", "optimizer")

_FORWARD, _BACKWARD, _OPTIMIZER = "forward|fwd", "backward|bwd|backprop", "optimizer|optim"
_STEP = "step|timestep|iteration|iter|batch|minibatch"
# The first that fits decides.
_MEANINGS = {
    "gc": "gc|garbage",
    "evaluation": "eval|evaluate|evaluation|validate|validation|val",
    "forward": _FORWARD,
    "backward": _BACKWARD,
    "compute": f"{_OPTIMIZER}|recompute|activation",
    "checkpoint": "checkpoint|checkpointing|ckpt|save",
    "data_loading": "data|dataloader|dataload|loader|loading|load|input|fetch",
    "unnamed compute": "compute|computation|train|layer|attention|attn|mlp|matmul|gemm|conv|loss",
}
_PHASE = re.compile(
    r"(?i)\W*(?:train(?:ing)?[ _./:-]|model[ _.])?(?:"
    r"(?P<data>data(?:[ _-]?(?:load(?:er|ing)?|fetch))?|batch-generator"
    r"|(?:get|load|next|fetch)[ _-]?(?:batch|data))"
    rf"|(?P<forward>(?:{_FORWARD})(?:[ _-](?:pass|step|compute))?)"
    rf"|(?P<backward>(?:loss\.)?(?:{_BACKWARD})(?:[ _-](?:pass|step|compute))?)"
    rf"|(?P<optimizer>(?:{_OPTIMIZER}|opt)(?:[ _.-](?:step|update))?)"
    r")(?:[ _#:-]*\d+)?\W*"
)
_STEP_MARK = re.compile(
    r"(?i)\W*(?:\[pl\]\[profile\])?(?:run[ _])?(?:profiler|global|train(?:ing)?|time)?[ _./:-]?"
    rf"(?:{_STEP})(?:[ _#:=(\[-]*(?P<number>\d{{1,15}})(?:/\d+)?)?\W*"
)
# Longer names are kernels' and templates', and would only slow the patterns down.
_LONGEST = 200


def phase_of(name: str) -> str | None:
    """The one of TRAINING that a name such as "get_batch" or "fwd 3" stands for."""
    found = _PHASE.fullmatch(name[:_LONGEST])
    return found.lastgroup if found else None


def step_mark(name: str) -> int | None:
    """7 for "iteration 7", -1 for "train_step", and None for a name that is no step's."""
    found = _STEP_MARK.fullmatch(name[:_LONGEST])
    return int(found["number"] or -1) if found else None


def is_ambiguous(step_name: str) -> bool:
    """A bare "step" may be the optimizer's, and a bare "batch" its loading."""
    return bool(re.fullmatch(r"(?i)\W*(step|batch)\W*", step_name))


@lru_cache(4096)
def meaning(name: str) -> str:
    """The kind of work that a phase of this name holds, or "unknown"."""
    words = _words(name) | {phase_of(name)}
    return next((kind for kind, own in _MEANINGS.items() if words & set(own.split("|"))), "unknown")


def mentions_step(function: str) -> bool:
    """By the function's own name: not its class, its template or its parameters."""
    own = re.sub(r"<.*>", "", function.partition("(")[0]).rpartition(":")[2]
    return not own.endswith("__") and bool(_words(own) & {*_STEP.split("|"), "cycle"})


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))
