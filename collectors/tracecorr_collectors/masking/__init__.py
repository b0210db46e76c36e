"""Keeps secrets out of what is stored, shown or sent, by keeping only what is plainly harmless.

`mask` is the one guard. It keeps numbers, and words and paths that read as such, unless they stand
under a secret name; of a URL it keeps the scheme and the host.
"""

from __future__ import annotations

import re
import zlib
from typing import Mapping, Sequence

from . import addresses, names, words

MASK = "***"
MAX_READ = 1 << 16

_PREFIXES = (
    *("NCCL_", "RCCL_", "GLOO_", "UCX_", "FI_", "CUDA_", "CUDNN_", "CUBLAS_", "NVIDIA_", "HIP_"),
    *("ROCR_", "TORCH", "PYTORCH_", "OMP_", "MKL_", "HOROVOD_", "OMPI_COMM_WORLD_", "MASTER_"),
)
_NAMES = {
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "PMI_RANK", "PMI_SIZE"),
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_NNODES"),
    *("SLURM_JOB_PARTITION", "SLURM_CPUS_PER_TASK", "SLURM_RESTART_COUNT"),
}


def mask(text: str, name: str = "") -> str:
    """What is harmless in a text. `name` is the option or variable whose whole value it is."""
    if not names.is_secret(name):
        # A mask changes how its neighbours read. Settling that here makes a second call harmless.
        for _ in range(5):
            before = text
            text = _cover(text, sorted([*names.secret_spans(text), *addresses.secret_spans(text)]))
            text = re.sub(r"\S+", _mask_word, text)
            if text == before:
                return text
    return MASK


def mask_line(text: str, length: int) -> str:
    """The start of a text, on one line. It is cut after masking: half a secret may look plain."""
    start = text[:MAX_READ].split()
    if len(text) > MAX_READ:
        start[-1:] = ["@"]  # the unread rest may end a URL's password
    return mask(" ".join(start))[:length]


def mask_name(name: str) -> str:
    """For a phase or a metric: a checksum keeps masked names apart, and alike on every rank."""
    masked = mask(name)
    if masked == name:
        return name
    return f"{masked} #{zlib.crc32(name.encode(errors='replace')) % 10**6}"


def mask_command(command: Sequence[str]) -> list[str]:
    masked: list[str] = []
    owner = ""  # the name whose values we are among
    for previous, argument in zip(["", *command], command):
        name, equals, value = argument.partition("=")
        secret = re.fullmatch(r"[+~]*[\w.-]+", name) and names.is_secret(name)
        first = previous == owner and names.needs_value(owner)
        if not first and names.end_of_values(owner).match(argument):
            owner = ""
        if owner or (previous in names.LOGIN_OPTIONS and ":" in argument):
            masked.append(MASK)
        elif equals and secret and not re.fullmatch(r"-\w*c", previous):
            masked.append(f"{mask(name)}={mask(value, name)}")
        else:
            masked.append(mask(argument))
        if secret and not equals:
            owner = argument if argument.startswith("-") or not owner else owner
    return masked


def allowed_environment(environment: Mapping[str, object]) -> dict[str, str]:
    return {
        name: mask(str(value), name)
        for name, value in sorted(environment.items())
        if name in _NAMES or name.startswith(_PREFIXES)
    }


def _mask_word(word: re.Match[str]) -> str:
    odd = words.odd_span(word[0])
    return _cover(word[0], [odd]) if odd else word[0]


def _cover(text: str, spans: list[tuple[int, int]]) -> str:
    kept, position = [], -1
    for start, end in spans:
        if start > position:
            kept += [text[max(position, 0) : start], MASK]
        position = max(position, end)
    return "".join(kept) + text[max(position, 0) :]
