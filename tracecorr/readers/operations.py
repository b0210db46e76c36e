"""The operation that a free-form name stands for."""

from __future__ import annotations

import functools
import re

# By a name's letters alone. A "grad_reduce" is more likely an all-reduce than a reduce.
_RULES = {
    "barrier": "barrier",
    "all_reduce": "allreduce",
    "all_gather": "allgather",
    "reduce_scatter": "reducescatter",
    "all_to_all": "alltoall|all2all",
    "broadcast": "broadcast|bcast",
    **{op: f"^(mpi|nccl|dist)?{op}(v|oop)?$" for op in ("reduce", "gather", "scatter")},
}


@functools.lru_cache(4096)
def operation(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name.lower())
    return next((op for op, rule in _RULES.items() if re.search(rule, letters)), "unknown")
