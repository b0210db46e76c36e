"""Which rank ran on each GPU of a log. A wrong answer would mislead, so doubt gives none."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tracecorr.arrays import columns
from tracecorr.errors import InputError
from tracecorr.model.gpu_log import GpuLog, Unplaced
from tracecorr.model.run import Run, event_blocks, gpu_names
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.text import wording

# A rank for each of the log's GPUs, in order; None for one that the job does not use.
Owners = list[int | None]
UNUSED = "x"


def numbered(logs: Sequence[GpuLog], text: str | None) -> list[Owners]:
    """With no job, GPUs are numbered through all the logs, unless the user numbers them."""
    if text is None:
        counter = itertools.count()
        return [[next(counter) for _ in log.gpus] for log in logs]
    found = given(text, logs, None)
    if left := [log for log in logs if log not in found]:
        raise InputError(f"--gpu-ranks: it gives no ranks for {left[0].path}")
    if all(rank is None for owners in found.values() for rank in owners):
        raise InputError(f"--gpu-ranks: {text!r} leaves no GPU")
    return [found[log] for log in logs]


def given(text: str, logs: Sequence[GpuLog], world_size: int | None) -> dict[GpuLog, Owners]:
    """From "4-7", "x,x,0,1" or "node1.csv=0-3;node2.csv=4-7"."""
    found: dict[GpuLog, Owners] = {}
    for part in text.strip("; ").split(";"):
        name, _, listed = (each.strip() for each in part.rpartition("="))
        own = [log for log in logs if not name or _is_called(log, name)]
        if len(own) != 1:
            example = ";".join(f"{_name(log, logs)}=RANKS" for log in logs[:3])
            cause = f"{name!r} names {len(own)} of the logs" if name else "there are several logs"
            raise InputError(f"--gpu-ranks: {cause}; write {example!r}")
        log, owners = own[0], _listed(listed)
        ranks = [rank for rank in owners if rank is not None]
        if len(owners) != len(log.gpus):
            gpus = wording.numbered("GPU", (gpu.number for gpu in log.gpus))
            raise InputError(
                f"--gpu-ranks: {log.path} holds {gpus}, and {listed!r} lists {len(owners)}; "
                f"give a rank for each, or {UNUSED} for one that the job does not use"
            )
        if len(set(ranks)) < len(ranks) or log in found:
            raise InputError(f"--gpu-ranks: {text!r} gives a rank or a log twice")
        if world_size is not None and max(ranks, default=0) >= world_size:
            raise InputError(
                f"--gpu-ranks: the job's ranks end at {world_size - 1}, not {max(ranks)}"
            )
        found[log] = owners
    return found


def _listed(text: str) -> Owners:
    owners: Owners = []
    for part in text.split(","):
        try:
            owners += [None] if part.strip().lower() == UNUSED else wording.parse_ranks(part)
        except InputError as error:
            raise InputError(
                f"--gpu-ranks: {text!r} is not a list such as 4-7 or x,x,1,0"
            ) from error
    return owners


def _is_called(log: GpuLog, name: str) -> bool:
    path = Path(os.path.abspath(log.path))
    ends = f"/{path}".endswith(f"/{name}") or Path(os.path.abspath(name)) == path
    return ends or name in (log.host, path.stem)


def _name(log: GpuLog, logs: Sequence[GpuLog]) -> str:
    names = filter(None, (log.host, log.path.name, str(log.path)))
    return next((n for n in names if sum(_is_called(each, n) for each in logs) == 1), str(log.path))


def inferred(run: Run, log: GpuLog, logs: Sequence[GpuLog], warnings: list[RunWarning]) -> Owners:
    ranks = run.ranks.to_pylist()
    by_uuid = {row["gpu"]: row["rank"] for row in ranks if row["gpu"]}
    if by_uuid and all(gpu.uuid for gpu in log.gpus):
        if not any(gpu.uuid in by_uuid for gpu in log.gpus):
            raise Unplaced("by their UUIDs, its GPUs are not the job's")
        return [by_uuid.get(gpu.uuid) for gpu in log.gpus]

    size, key = len(log.gpus), f"{_name(log, logs)}=" * (len(logs) > 1)
    each = f"a rank or {UNUSED} for each of its {wording.count(size, 'GPU')}"
    hint = f"give --gpu-ranks {key}RANKS, {each}"
    local = _ranks_beside(run, log)
    if not local:
        raise Unplaced(f"it is not known which host it is from; {hint}")
    device = {_device(run, rank): rank for rank in local}
    # CUDA numbers only the GPUs that a process may see, so its numbers are nvidia-smi's only if
    # it saw them all. Ranks that each see one GPU all call it 0.
    seen = len(gpu_names(run))
    distinct = len(device) == len(local) and all(at is not None and at < size for at in device)
    complete = [gpu.number for gpu in log.gpus] == list(range(size)) and size in (len(local), seen)
    if size == run.world_size == 1:
        owners: Owners = [local[0]]
    elif distinct and complete:
        owners = [device.get(at) for at in range(size)]
    else:
        raise Unplaced(f"it is not known which rank ran on which GPU; {hint}")
    listed = ",".join(UNUSED if rank is None else str(rank) for rank in owners)
    warnings += warn("gpu_ranks_inferred", f"{log.path.name}={listed}")
    return owners


def _ranks_beside(run: Run, log: GpuLog) -> list[int]:
    """Those on the log's host, which a column, the file's name or its folder's may give."""
    hosts: dict[str, list[int]] = {}
    for row in run.ranks.to_pylist():
        hosts.setdefault(row["host"] or "", []).append(row["rank"])
    path = Path(os.path.abspath(log.path))
    for text in [log.host] if log.host else [path.name, path.parent.name]:
        named = [
            host
            for host in hosts
            if host
            and re.search(
                rf"(?i)(?<![a-z0-9]){re.escape(host.split('.')[0])}(?![a-z0-9]|-\d)", text
            )
        ]
        if len(named) == 1:
            return hosts[named[0]]
    alone = len(hosts) == 1 and len(run.ranks) == run.world_size and ("" in hosts or not log.host)
    return next(iter(hosts.values())) if alone else []


def _device(run: Run, rank: int) -> int | None:
    """CUDA's number for the GPU of the rank's first kernels, if there is just one."""
    for block in event_blocks(run, rank):
        table = block.read()
        tracks = columns.categorical(table, "track")
        codes = tracks.codes[columns.categorical(table, "kind").among("kernel", "comm_kernel")]
        if devices := {tracks.values[code].split("/")[0] for code in set(codes.tolist())}:
            only = devices.pop()
            return int(only) if only.isdecimal() and not devices else None
    return None
