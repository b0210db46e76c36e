"""The limits that several readers share. docs/formats.md lists them all."""

from __future__ import annotations

from pathlib import Path

from tracecorr.errors import InputError

# Real traces shrink 10 to 25 times.
MAX_EXPANSION = 250
EXPANSION_GRACE = 64 << 20
# For files that are streamed, where only time is at stake.
MAX_STREAMED_BYTES = 256 << 30
# A few bytes can name a group of a million ranks.
MAX_MEMBERS = 1 << 23


def check_size(path: Path, size: int, most: int, advice: str) -> None:
    if size > most:
        shown = f"{most >> 30} GiB" if most >> 30 else f"{most >> 20} MiB"
        raise InputError(f"{path}: it is over {shown}; {advice}")


def check_expansion(path: Path, expanded: int, stored: int) -> None:
    if expanded > max(EXPANSION_GRACE, MAX_EXPANSION * stored):
        raise InputError(
            f"{path}: it expands more than {MAX_EXPANSION} times; if it is sound, "
            "give it uncompressed"
        )


def check_members(path: Path, members: int) -> None:
    if members > MAX_MEMBERS:
        raise InputError(f"{path}: the job's groups have more than {MAX_MEMBERS:,} members in all")
