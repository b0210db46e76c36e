"""A profiler window that a running job was asked for, in words."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence

from tracecorr.analysis.thresholds import NAMED_PHASE_SHARE
from tracecorr.model.profiles import Profile
from tracecorr.model.report import Difference
from tracecorr.text.wording import duration, numbered, printable, shortened

MOST_FOLDERS, MOST_DIFFERENCES, LONGEST_NAME = 6, 3, 80


def steps(first: int, last: int) -> str:
    return numbered("step", range(first, last + 1))


def lines(profile: Profile) -> list[str]:
    whole = [each.rank for each in profile.ranks if each.trace and not each.problem]
    done = [f"Profiled {steps(*profile.steps)} on {numbered('rank', whole)}."] if whole else []
    return list(map(printable, [*done, *problems(profile), *folders(profile)]))


def problems(profile: Profile) -> list[str]:
    found: dict[tuple[str, str], list[int]] = defaultdict(list)
    for each in profile.ranks:
        if each.problem:
            got = "Perhaps only part of it" if each.trace else "No trace"
            got = f"Only {steps(*each.steps)}" if each.steps else got
            found[got, each.problem].append(each.rank)
    return [f"{got} on {numbered('rank', own)}: {why}." for (got, why), own in found.items()]


def folders(profile: Profile) -> list[str]:
    found: dict[str, list[int]] = defaultdict(list)
    for each in profile.ranks:
        if each.trace:
            there = "" if each.here else f" on {each.host}"
            found[(os.path.dirname(each.trace) or ".") + there].append(each.rank)
    said = [f"Traces of {numbered('rank', own)}: {where}" for where, own in found.items()]
    if len(said) > MOST_FOLDERS:
        return [*said[: MOST_FOLDERS - 1], "The others are in their own hosts' run folders."]
    return said


def slower(profile: Profile, rank: int, found: Sequence[Difference], delay_s: float) -> list[str]:
    """Evidence for a finding that this rank adds so much to a step."""
    when = steps(*profile.steps)
    # Some operator always differs a little, by chance.
    if sum(each.step_s - each.peers_step_s for each in found) <= NAMED_PHASE_SHARE * delay_s:
        return [f"In a profile of {when}, no kernel or operator accounts for rank {rank}'s delay."]
    first, *rest = (
        f"{shortened(each.name, LONGEST_NAME)} takes {duration(each.step_s)} a step on rank "
        f"{rank}, {duration(each.peers_step_s)} on the others."
        for each in found[:MOST_DIFFERENCES]
    )
    return [f"In a profile of {when}, {first}", *(f"Also, {each}" for each in rest)]


def without_kernels(profile: Profile) -> str:
    return (
        f"The profile of {steps(*profile.steps)} holds no GPU kernels. The job's stderr may say "
        "why CUPTI failed, such as missing rights or another profiler."
    )
