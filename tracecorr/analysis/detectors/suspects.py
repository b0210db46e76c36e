"""A suspect becomes a finding when replay shows that removing it gives time back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.steps import Steps
from tracecorr.analysis.replay.simulator import Change
from tracecorr.arrays.columns import Bools
from tracecorr.model.report import Finding
from tracecorr.text import wording

LEAST_SHARE = 0.03
# A loss under both of these is not worth anyone's time, however clear it is.
LEAST_SHARE_OF_RUN = 0.01
LEAST_STEPS_LOST = 3


@dataclass(frozen=True)
class Suspect:
    """`fix` removes the cause, and must save `least_share` of the time in `steps`."""

    finding: Finding
    fix: Change
    steps: Bools
    least_share: float = LEAST_SHARE


def matters(steps: Steps, affected: Bools, lost_ns: float, share: float = LEAST_SHARE) -> bool:
    floor = min(LEAST_SHARE_OF_RUN * steps.training_ns, LEAST_STEPS_LOST * steps.typical_ns)
    return bool(lost_ns >= max(floor, share * steps.duration[affected].sum()))


def priced(job: Attribution, suspects: Sequence[Suspect]) -> tuple[list[Finding], float | None]:
    """The findings, worst first, and the nanoseconds that fixing them all would save."""
    if not suspects:
        return [], 0.0
    replay = job.replay

    def saving(fixed: Sequence[Suspect]) -> float:
        steps = np.any([each.steps for each in fixed], axis=0)
        return max(replay.saving_ns(sum((each.fix for each in fixed), Change()), steps), 0.0)

    together = saving(suspects)
    kept: list[tuple[float, float, Suspect]] = []
    for suspect in suspects:
        alone = last = together if len(suspects) == 1 else saving([suspect])
        maybe_jitter = suspect.least_share > LEAST_SHARE
        if len(suspects) > 1 and suspect.finding.ranks and not maybe_jitter:
            # Two stragglers hide each other: either one's cost shows only once the other is gone.
            last = together - saving([each for each in suspects if each is not suspect])
        if matters(job.graph.steps, suspect.steps, max(alone, last), suspect.least_share):
            kept.append((alone, last, suspect))
    if len(kept) < len(suspects):
        together = saving([suspect for *_, suspect in kept]) if kept else 0.0
    kept.sort(key=lambda each: (-each[0], -each[1]))
    if not replay.trusted:
        return [suspect.finding for *_, suspect in kept], None if kept else 0.0
    findings = []
    for alone, last, suspect in kept:
        hidden = (
            "Another delay hides part of this one. With the others fixed, fixing this saves "
            f"{wording.duration(last / 1e9)}."
        )
        findings.append(
            replace(
                suspect.finding,
                lost_s=alone / 1e9,
                speedup_if_fixed=replay.speedup(alone),
                evidence=suspect.finding.evidence + [hidden] * (last > 1.25 * alone),
            )
        )
    return findings, together


def span(steps: Steps, affected: Bools) -> list[int]:
    return [int(number) for number in steps.numbers[affected][[0, -1]]]


def when(steps: Steps, affected: Bools) -> str:
    """For example "steps 20-35", or "every 10th of steps 9-99"."""
    at, (first, last) = np.flatnonzero(affected), span(steps, affected)
    # Steps that were profiled or not recorded are no break in a fault.
    judged = np.cumsum(steps.steady)[at]
    opens = np.append(True, np.diff(judged) > 1)
    if opens.sum() <= 3:
        ends = zip(steps.numbers[at[opens]], steps.numbers[at[np.roll(opens, -1)]], strict=True)
        ranges = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in ends)
        return f"step{'s' * (len(at) > 1)} {ranges}"
    if every := period(steps, affected):
        return f"one step in every {every} of steps {first}-{last}"
    return f"{len(at):,} of steps {first}-{last}"


def period(steps: Steps, affected: Bools) -> int | None:
    periods, counts = np.unique(np.diff(steps.numbers[affected]), return_counts=True)
    regular = len(counts) and counts.max() >= 0.8 * counts.sum() and periods[counts.argmax()] > 1
    return int(periods[counts.argmax()]) if regular else None
