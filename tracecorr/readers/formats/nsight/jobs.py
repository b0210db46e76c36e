"""Sorts exports into jobs, and numbers each job's ranks. A file may be a rank, a host or a job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.nsight.export import Export
from tracecorr.readers.profiles.facts import numbers_in_path, rank_in_path
from tracecorr.text.wording import MAX_RANK

# Hosts' clocks may differ by this much, where only the ranks' numbers say that they are one job.
SKEW_NS = 600 * 10**9


class Claim(NamedTuple):
    """What an export says of its own ranks."""

    export: Export
    ranks: list[int] | None
    world_size: int | None
    guessed: bool = False


Job = list[Claim]


def jobs(exports: Sequence[Export]) -> list[Job]:
    """In order of time."""
    found: list[Job] = []
    for export in sorted(exports, key=lambda each: each.first_ns):
        claim = _claim(export)
        fitting = [job for job in found if all(_one_job(claim, other) for other in job)]
        if fitting:
            fitting[-1].append(claim)
        else:
            found.append([claim])
    return found


def numbered(job: Job) -> tuple[dict[int, tuple[Export, int]], int, list[RunWarning]]:
    """Each rank's export and its profile there, and the job's size."""
    ranks: dict[int, tuple[Export, int]] = {}
    warnings = []
    for claim in sorted(job, key=lambda c: (c.ranks is None, numbers_in_path(c.export.path))):
        for at, profile in enumerate(claim.export.profiles):
            free = (rank for rank in range(len(ranks) + 1) if rank not in ranks)
            rank = claim.ranks[at] if claim.ranks else next(free)
            ranks[rank] = claim.export, at
            if claim.guessed or not claim.ranks:
                gpu = "" if profile.device is None else f" on GPU {profile.device}"
                who = f"process {profile.pid}{gpu} in {claim.export.path.name}"
                warnings += warn("rank_guessed", f"{who} is rank {rank}")
    world_size = max(max(ranks) + 1, *(claim.world_size or 0 for claim in job))
    if warnings and (told := _by_nccl(list(ranks.values()), world_size)):
        ranks, warnings = dict(zip(told, ranks.values(), strict=True)), []
    return dict(sorted(ranks.items())), world_size, warnings if world_size > 1 else []


def _by_nccl(everyone: Sequence[tuple[Export, int]], world_size: int) -> list[int] | None:
    """A communicator that holds the whole job numbers it, if its making was captured."""
    places = [export.profiles[at].places for export, at in everyone]
    for name, (_, size) in places[0].items():
        ranks = [each[name][0] for each in places if name in each]
        if size == world_size and len(set(ranks)) == len(places) and max(ranks) < size:
            return ranks
    return None


def _claim(export: Export) -> Claim:
    profiles, session, size = export.profiles, export.session, len(export.profiles)
    largest = max((n for p in profiles for _, n in p.places.values()), default=None)
    told = [p.facts.rank for p in profiles if p.facts.rank is not None]
    if len(set(told)) == size:
        launched = session.tasks if size == 1 and session.task == told[0] else None
        return Claim(export, told, largest or launched)

    # The environment is nsys's own, so with several ranks under it, its task is a host.
    task, tasks = session.task, session.tasks
    # A name such as rank8 may be a host's first rank, so for several it gives only the order.
    named = rank_in_path(export.path) if size == 1 else None
    if named is not None and (task is None or tasks == 1):
        task = named
    world_size = max(largest or 0, (tasks or 0) * size)
    if max(((task or 0) + 1) * size, world_size) > MAX_RANK:
        return Claim(export, None, largest)
    ranks = None if task is None else list(range(task * size, (task + 1) * size))
    return Claim(export, ranks, world_size or None, guessed=size > 1)


def _one_job(one: Claim, other: Claim) -> bool:
    a, b = one.export, other.export
    shared = a.session.job.keys() & b.session.job.keys()
    if any(a.session.job[name] != b.session.job[name] for name in shared):
        return False
    gap = max(a.first_ns, b.first_ns) - min(a.last_ns, b.last_ns)
    one_host = a.session.host is not None and a.session.host == b.session.host
    if one.ranks and other.ranks:
        sizes = {each.session.tasks for each in (a, b)} - {None}
        near = gap < 0 if one_host else gap < SKEW_NS
        return near and len(sizes) < 2 and not set(one.ranks) & set(other.ranks)
    # With no numbers, they must have communicated at the same time, and neither be a whole job.
    return (
        gap < 0
        and all(map(_may_have_peers, (one, other)))
        and not (one_host and max(len(a.profiles), len(b.profiles)) > 1)
    )


def _may_have_peers(claim: Claim) -> bool:
    export = claim.export
    whole = claim.ranks is not None and claim.world_size == len(export.profiles)
    communicates = any(len(tables["communications"]) for tables in export.tables)
    return communicates and not whole and export.session.start_ns is not None
