"""Whose dump each file is. A dump does not say, so its name and its groups must."""

from __future__ import annotations

import re
import statistics
from collections.abc import Mapping
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.flight_recorder.dump import Dump

# More than hosts' and file servers' clocks differ, and less than a job takes to restart.
STALE_NS = 30 * 10**9


def by_rank(dumps: Mapping[Path, Dump]) -> tuple[dict[int, Path], list[RunWarning]]:
    found: dict[int, Path] = {}
    warnings = []
    issued = [dump.work[-1].issued_ns for dump in dumps.values() if dump.work]
    stopped = statistics.median_low(issued) if issued else 0
    for path, dump in sorted(dumps.items(), key=lambda each: _preference(each[1])):
        rank, last = _rank(path, dump), max((work.issued_ns for work in dump.work), default=None)
        if rank is None:
            cause = "its name holds no rank that is in all its groups; end the name with the rank"
            warnings += warn("unreadable_file", f"{path}: {cause}")
        elif last is not None and last <= path.stat().st_mtime_ns < stopped - STALE_NS:
            warnings += warn("other_attempts", f"{path} was written before the others stopped")
        elif _issued(dumps[found.setdefault(rank, path)]) != _issued(dump):
            raise InputError(
                f"{found[rank]} and {path} are both dumps of rank {rank}; name those of one hang"
            )
    return dict(sorted(found.items())), warnings


def _preference(dump: Dump) -> tuple[int, bool]:
    """Of a rank's dumps, the one from amid the hang comes first, and then one with a stack."""
    return sum(work.finished for work in dump.work), not dump.frames


def _issued(dump: Dump) -> list[tuple[str, str, int, int]]:
    """Without states: an operation may be given up between two dumps of one hang."""
    return [(work.group, work.op, work.seq, work.issued_ns) for work in dump.work]


def _rank(path: Path, dump: Dump) -> int | None:
    groups = [set(members) for members in dump.members.values() if members]
    possible = set.intersection(*groups) if groups else None
    if possible and len(possible) == 1:
        return possible.pop()
    named = [
        *re.findall(r"(?i)rank[-_= .]?(\d{1,6})(?!\d)", path.name),
        *re.findall(r"(?<!\d)(\d{1,6})\D*$", path.name),
        *re.findall(r"(?i)^(?:rank[-_= .]?)?(\d{1,6})$", path.parent.name),
    ]
    return next((n for n in map(int, named) if possible is None or n in possible), None)
