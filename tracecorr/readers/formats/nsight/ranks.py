"""Which ranks each export holds. A file may be a rank, a host or a job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tracecorr.infer.attempts import Recording
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.nsight.reduce import Process
from tracecorr.readers.profiles.facts import numbers_in_path, rank_in_path
from tracecorr.text.wording import MAX_RANK

Export = list[Process]


class Claim(NamedTuple):
    """What an export says of its own ranks."""

    export: Export
    ranks: list[int] | None
    world_size: int | None
    guessed: bool = False


def recording(export: Export) -> Recording[Claim]:
    claim, session, size = _claim(export), export[0].facts.session, len(export)
    whole = claim.ranks is not None and claim.world_size == size
    communicates = any(len(process.tables["communications"]) for process in export)
    return Recording(
        claim,
        min(process.facts.first_ns for process in export),
        ranks=claim.ranks or (),
        size=size,
        name=export[0].path.name,
        end_ns=max(process.facts.last_ns for process in export),
        host=session.host,
        labels=session.job if session.tasks is None else {**session.job, "tasks": session.tasks},
        may_have_peers=communicates and not whole and session.start_ns is not None,
    )


def numbered(job: Sequence[Claim]) -> tuple[dict[int, Process], int, list[RunWarning]]:
    """The ranks by their numbers, and the job's size."""
    ranks: dict[int, Process] = {}
    warnings = []
    for claim in sorted(job, key=lambda c: (c.ranks is None, numbers_in_path(c.export[0].path))):
        for at, process in enumerate(claim.export):
            free = (rank for rank in range(len(ranks) + 1) if rank not in ranks)
            rank = claim.ranks[at] if claim.ranks else next(free)
            ranks[rank] = process
            if claim.guessed or not claim.ranks:
                profile = process.facts
                gpu = "" if profile.device is None else f" on GPU {profile.device}"
                who = f"process {profile.process_id}{gpu} in {process.path.name}"
                warnings += warn("rank_guessed", f"{who} is rank {rank}")
    world_size = max(max(ranks) + 1, *(claim.world_size or 0 for claim in job))
    if warnings and (told := _by_nccl(list(ranks.values()), world_size)):
        ranks, warnings = dict(zip(told, ranks.values(), strict=True)), []
    return dict(sorted(ranks.items())), world_size, warnings if world_size > 1 else []


def _by_nccl(everyone: Sequence[Process], world_size: int) -> list[int] | None:
    """A communicator that holds the whole job numbers it, if its making was captured."""
    places = [each.facts.places for each in everyone]
    for name, (_, size) in places[0].items():
        ranks = [each[name][0] for each in places if name in each]
        if size == world_size and len(set(ranks)) == len(places) and max(ranks) < size:
            return ranks
    return None


def _claim(export: Export) -> Claim:
    profiles = [process.facts for process in export]
    session, size = profiles[0].session, len(profiles)
    largest = max((n for p in profiles for _, n in p.places.values()), default=None)
    told = [p.rank for p in profiles if p.rank is not None]
    if len(set(told)) == size:
        launched = session.tasks if size == 1 and session.task == told[0] else None
        return Claim(export, told, largest or launched)

    # The environment is nsys's own, so with several ranks under it, its task is a host.
    task, tasks = session.task, session.tasks
    # A name such as rank8 may be a host's first rank, so for several it gives only the order.
    named = rank_in_path(export[0].path) if size == 1 else None
    if named is not None and (task is None or tasks == 1):
        task = named
    world_size = max(largest or 0, (tasks or 0) * size)
    if max(((task or 0) + 1) * size, world_size) > MAX_RANK:
        return Claim(export, None, largest)
    ranks = None if task is None else list(range(task * size, (task + 1) * size))
    return Claim(export, ranks, world_size or None, guessed=size > 1)
