"""What the names of torch's operators and of kernels mean, in every dialect since 2021."""

from __future__ import annotations

import re
from enum import IntEnum


class Kind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1
    PYTHON = 2
    RUNTIME = 3
    KERNEL = 4
    COMM_KERNEL = 5
    MEMCPY = 6
    MEMSET = 7
    # Copies of host annotations on the GPU's tracks, the profiler's own spans, and the like.
    IGNORED = 255


class Role(IntEnum):
    NONE = 0
    AUTOGRAD = 1
    STEP = 2
    DATA = 3
    FORWARD = 4
    BACKWARD = 5
    OPTIMIZER = 6
    ISSUE = 7
    DETAILS = 8
    BACKEND = 9
    WAIT = 10
    MARK = 11


_ROLES = re.compile(
    r"(?P<STEP>ProfilerStep ?#\d{1,15}$)"
    r"|(?P<DATA>enumerate\(DataLoader\)|(?i:\W*data([ _-]?load(er|ing)?)?\W*$))"
    r"|(?P<OPTIMIZER>Optimizer\.step#|(?i:\W*optimizer([ _.-]step)?\W*$))"
    r"|(?P<FORWARD>DistributedDataParallel\.forward$|FullyShardedDataParallel\.forward$"
    r"|FSDP::(root_)?(pre|post)_forward|(?i:\W*forward\W*$))"
    r"|(?P<BACKWARD>(?i:\W*backward\W*$))"
    r"|(?P<AUTOGRAD>autograd::engine::evaluate_function|\w+Backward\d*$|\S+::AccumulateGrad$)"
    r"|(?P<ISSUE>c10d::(?!check_for_nan))"
    r"|(?P<DETAILS>record_param_comms$)"
    r"|(?P<BACKEND>(nccl|gloo|xccl|mpi):\w)"
    r"|(?P<WAIT>_?c10d_functional::wait_tensor)"
    r"|(?P<MARK>tracecorr::communication#\d{1,15}$)"
)
_COMM_KERNEL = re.compile(r"(?i)\b[nr]ccl|^msccl")
# In order: each is tried on the name in lower case, without underscores.
_OPS = {
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "sendrecv": "send_recv",
    **{op: op for op in ("broadcast", "barrier", "reduce", "gather", "scatter", "send", "recv")},
}
_BITS = {"float": 32, "int": 32, "double": 64, "long": 64, "longint": 64, "half": 16, "short": 16}
_BITS |= dict.fromkeys(("char", "byte", "bool", "signedchar", "unsignedchar"), 8)


def role(name: str) -> Role:
    found = _ROLES.match(name[:200])
    return Role[found.lastgroup] if found and found.lastgroup else Role.NONE


def is_comm_kernel(name: str) -> bool:
    return bool(_COMM_KERNEL.search(name.partition("<")[0].partition("(")[0]))


def operation(name: str) -> str | None:
    plain = name.partition("(")[0].lower().replace("_", "")
    return next((op for word, op in _OPS.items() if word in plain), None)


def element_bytes(dtype: str) -> int | None:
    plain = dtype.lower().removeprefix("c10::").replace(" ", "")
    sized = re.match(r"(?:b?float|u?int)(8|16|32|64)", plain)
    bits = int(sized.group(1)) if sized else _BITS.get(plain)
    return bits and bits // 8
