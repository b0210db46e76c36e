"""Keeps secrets out of a run folder, which people attach to bug reports."""

from __future__ import annotations

import re
from typing import Mapping, Sequence

MASK = "***"

_PREFIXES = (
    *("NCCL_", "RCCL_", "GLOO_", "UCX_", "FI_", "CUDA_", "CUDNN_", "CUBLAS_", "NVIDIA_", "HIP_"),
    *("ROCR_", "TORCH", "PYTORCH_", "OMP_", "MKL_", "HOROVOD_", "OMPI_COMM_WORLD_", "MASTER_"),
)
_NAMES = {
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "PMI_RANK", "PMI_SIZE"),
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_NNODES"),
    *("SLURM_JOB_PARTITION", "SLURM_CPUS_PER_TASK", "SLURM_RESTART_COUNT"),
}

# Whole words only: --max-tokens and --tokenizer are settings.
_SECRET_NAME = re.compile(
    r"(?i:secret|passw|passphrase|credential|authoriz|(?:token|key|auth|pass|pwd)(?![a-z]))"
)
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)(["']?\s*[=:]\s*|\s+)""")
_VALUE = re.compile(r""""[^"]*"|'[^']*'|(?:(?:Bearer|Basic)\s+)?[^\s&;,]+""")
_SECRET_VALUE = re.compile(
    r"(?<=://)[^/\s@]+(?=@)"
    r"|\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|eyJ)[\w.-]{16,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?<![\w/-])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{32,}(?![\w/-])"
)


def mask_text(text: str) -> str:
    kept, position = [], 0
    for found in _ASSIGNMENT.finditer(text):
        name, separator = found.groups()
        assigns = not separator.isspace() or name.startswith("-")
        if found.start() >= position and assigns and _SECRET_NAME.search(name):
            value = _VALUE.match(text, found.end())
            if value:
                kept += [text[position : found.end()], MASK]
                position = value.end()
    return _SECRET_VALUE.sub(MASK, "".join(kept) + text[position:])


def mask_command(command: Sequence[str]) -> list[str]:
    masked = []
    for previous, argument in zip(["", *command], command):
        name, equals, _ = argument.partition("=")
        if re.fullmatch(r"-[\w.-]+", previous) and _SECRET_NAME.search(previous):
            masked.append(argument if argument.startswith("--") and not equals else MASK)
        elif equals and re.fullmatch(r"-[\w.-]+", name) and _SECRET_NAME.search(name):
            masked.append(f"{name}={MASK}")
        else:
            masked.append(mask_text(argument))
    return masked


def allowed_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: MASK if _SECRET_NAME.search(name) else mask_text(value)
        for name, value in sorted(environment.items())
        if name in _NAMES or name.startswith(_PREFIXES)
    }
