"""Sorts recordings into attempts, and chooses one. A restart or a reused folder leaves several."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Generic, TypeVar

from tracecorr.errors import InputError
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.text import wording

T = TypeVar("T")

MAX_LISTED = 4
# Hosts' clocks may differ by this much, where only the ranks' numbers say that they are one job.
SKEW_NS = 600 * 10**9


@dataclass
class Recording(Generic[T]):
    """Who made a file, and when by the wall clock. `size` counts its ranks, or is 0 if unknown."""

    content: T
    start_ns: int
    # What all attempts at one job have in common, and no other job has.
    job: Hashable = None
    ranks: Sequence[int] = ()
    size: int = 1
    # An attempt that got further is chosen before a later one.
    progress: tuple[bool, ...] = ()
    # To tell the user what was read.
    name: str = ""
    # With no `job`, these say which ran together. `labels` are such as a scheduler's job id.
    end_ns: int = 0
    host: str | None = None
    labels: Mapping[str, object] = field(default_factory=dict)
    may_have_peers: bool = True


def choose(
    recordings: Iterable[Recording[T]], wanted: int | None, where: Path, fullest: bool = False
) -> tuple[list[T], list[RunWarning]]:
    """One attempt, and a warning that lists the others. By default the latest, or the `fullest`."""
    attempts = group(recordings)
    sizes = [sum(each.size for each in attempt) for attempt in attempts]

    def merit(at: int) -> tuple[object, ...]:
        return max(each.progress for each in attempts[at]), sizes[at] if fullest else 0, at

    def describe(at: int) -> str:
        facts = [wording.count(sizes[at], "rank")] if sizes[at] else []
        if wall_ns := _started(attempts[at]):
            when = datetime.fromtimestamp(wall_ns // 10**9 % 2**33, timezone.utc)
            facts.append(f"{when:%Y-%m-%d %H:%M:%S} UTC")
        return f"{at} ({', '.join(facts) or 'undated'})"

    chosen = max(range(len(attempts)), key=merit) if wanted is None else wanted
    if not 0 <= chosen < len(attempts):
        held = wording.numbered("attempt", range(len(attempts)))
        raise InputError(f"{where}: there is no attempt {wanted}, only {held}")
    own, others = attempts[chosen], [at for at in range(len(attempts)) if at != chosen]
    detail = f"this is attempt {describe(chosen)}; --attempt selects "
    detail += ", ".join(map(describe, others[-MAX_LISTED:]))
    if len(others) > MAX_LISTED:
        detail += " or an earlier one"
    if own[0].name:
        more = f" and {len(own) - 1} more" if len(own) > 1 else ""
        detail += f"; it was read from {own[0].name}{more}"
    return [each.content for each in own], warn("other_attempts", detail, len(others))


def group(recordings: Iterable[Recording[T]]) -> list[list[Recording[T]]]:
    """The attempts, in order of time."""
    by_job: dict[Hashable, list[Recording[T]]] = defaultdict(list)
    for each in sorted(recordings, key=lambda each: each.start_ns):
        by_job[each.job].append(each)
    found = _by_overlap(by_job.pop(None, []))
    found += [attempt for own in by_job.values() for attempt in _by_restart(own)]
    return sorted(found, key=_started)


def _started(attempt: Sequence[Recording[Any]]) -> int:
    return min(each.start_ns for each in attempt)


def _by_restart(job: Sequence[Recording[T]]) -> list[list[Recording[T]]]:
    """Each rank's second process belongs to the second attempt, whatever the clocks say."""
    by_rank: dict[Hashable, list[Recording[T]]] = defaultdict(list)
    for each in job:
        by_rank[tuple(each.ranks)].append(each)
    most = max(by_rank.values(), key=len)
    found: list[dict[Hashable, Recording[T]]] = [{} for _ in most]
    for rank, processes in by_rank.items():
        for at, process in enumerate(processes):
            if len(processes) < len(most):  # only the clocks can say which attempt it missed
                free = (n for n in range(len(found)) if rank not in found[n])
                at = min(free, key=lambda n: abs(most[n].start_ns - process.start_ns))
            found[at][rank] = process
    return [list(attempt.values()) for attempt in found]


def _by_overlap(recordings: Sequence[Recording[T]]) -> list[list[Recording[T]]]:
    found: list[list[Recording[T]]] = []
    for each in recordings:
        fitting = [own for own in found if all(_ran_together(each, other) for other in own)]
        if fitting:
            fitting[-1].append(each)
        else:
            found.append([each])
    return found


def _ran_together(a: Recording[Any], b: Recording[Any]) -> bool:
    if any(a.labels[name] != b.labels[name] for name in a.labels.keys() & b.labels.keys()):
        return False
    gap = max(a.start_ns, b.start_ns) - min(a.end_ns, b.end_ns)
    one_host = a.host is not None and a.host == b.host
    if a.ranks and b.ranks:
        return gap < (0 if one_host else SKEW_NS) and set(a.ranks).isdisjoint(b.ranks)
    # With no numbers, they must have communicated at the same time, and neither be a whole job.
    whole_host = one_host and max(a.size, b.size) > 1
    return gap < 0 and a.may_have_peers and b.may_have_peers and not whole_host
