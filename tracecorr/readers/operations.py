"""The operation that a name stands for, and the size of its elements."""

from __future__ import annotations

import functools
import re

# By a name's letters alone, the longer before those that they contain.
SPELLINGS = {
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "all2all": "all_to_all",
    "sendrecv": "send_recv",
    "bcast": "broadcast",
    **{op: op for op in ("broadcast", "barrier", "reduce", "gather", "scatter", "send", "recv")},
}
_PLAIN = re.compile(r"(?:mpi|nccl|dist)?(reduce|gather|scatter)(?:v|oop)?")
_VAGUE = ("reduce", "gather", "scatter", "send", "recv", "send_recv")
_BITS = {"float": 32, "int": 32, "double": 64, "long": 64, "longint": 64, "half": 16, "short": 16}
_BITS |= dict.fromkeys(("char", "byte", "bool", "signedchar", "unsignedchar"), 8)
_BITS |= {"complexfloat": 64, "complexdouble": 128}


def of_call(name: str) -> str | None:
    """For a library's own function or kernel, whose words can be taken at face value."""
    letters = _letters(name.partition("(")[0])
    return next((op for word, op in SPELLINGS.items() if word in letters), None)


def of_mpi(name: str) -> str | None:
    """Only MPI has scans; elsewhere the word is as likely a kernel's that computes."""
    return "scan" if name.lower().endswith("scan") else of_call(name)


@functools.lru_cache(4096)
def operation(name: str) -> str:
    """For a collective under any name. A "grad_reduce" is more likely an all-reduce."""
    letters = _letters(name)
    if plain := _PLAIN.fullmatch(letters):
        return plain[1]
    sure = (op for word, op in SPELLINGS.items() if word in letters and op not in _VAGUE)
    return "barrier" if "barrier" in letters else next(sure, "unknown")


def element_bytes(dtype: str) -> int | None:
    plain = dtype.lower().removeprefix("c10::").replace(" ", "")
    sized = re.match(r"(?:b?float|u?int)(8|16|32|64)", plain)
    bits = int(sized[1]) if sized else _BITS.get(plain)
    return bits and bits // 8


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
