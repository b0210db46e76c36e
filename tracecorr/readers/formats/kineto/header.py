"""What a trace says about itself, with every field checked: any of them may be absent or odd."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracecorr.readers.io import limits
from tracecorr.readers.profiles.facts import Facts, valid_rank, valid_ranks


def facts(path: Path, header: dict[str, Any]) -> Facts:
    info = _typed(header.get("distributedInfo"), dict) or {}
    world_size = valid_rank(info.get("world_size"))
    groups, members = {}, 0
    for config in _typed(info.get("pg_config"), list) or []:
        if isinstance(config, dict):
            ranks: Sequence[int] | None = valid_ranks(config.get("ranks"))
            # torch lists no ranks for a group that holds them all.
            if ranks is None and world_size and config.get("pg_size") == world_size:
                ranks = range(world_size)
            members += len(ranks or ())
            limits.check_members(path, members)
            groups[str(config.get("pg_name"))] = ranks
    devices = _typed(header.get("deviceProperties"), list) or []
    software = {"backend": info.get("backend"), "nccl": info.get("nccl_version")}
    return Facts(
        rank=valid_rank(info.get("rank")),
        world_size=world_size,
        host=_text(header.get("host_name")),
        groups={name: list(ranks) if ranks else None for name, ranks in groups.items()},
        manifest={
            "hardware": {"gpus": [_text(d.get("name")) for d in devices if isinstance(d, dict)]},
            "software": {name: _text(value) for name, value in software.items()},
        },
    )


def base_ns(header: dict[str, Any]) -> int:
    base = header.get("baseTimeNanoseconds")
    base = int(base) if isinstance(base, str) and base.isdecimal() and len(base) < 20 else base
    return int(base) if isinstance(base, int | float) and 0 < base < 4e18 else 0


def _typed(value: Any, kind: type) -> Any:
    return value if isinstance(value, kind) else None


def _text(value: Any) -> str | None:
    return value.encode(errors="replace").decode() if isinstance(value, str) and value else None
