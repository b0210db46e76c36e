"""A suspect becomes a loss when replay shows that removing it gives time back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.steps import Steps
from tracecorr.analysis.replay.simulator import Change
from tracecorr.arrays.columns import Bools
from tracecorr.model.frames import Stack
from tracecorr.model.report import Code


@dataclass(frozen=True, eq=False)
class Suspect:
    """`fix` removes the cause, and must save `least_share` of the time in the `affected` steps."""

    evidence: object
    fix: Change
    affected: Bools
    least_share: float = thresholds.LOSS_SHARE
    rank_numbers: list[int] = field(default_factory=list)
    # Whether it also counts for what its fix gains once the other suspects are fixed. A slight
    # delay does not, since some jitter is always hidden.
    may_be_hidden: bool = False


@dataclass(frozen=True)
class Spells:
    """The steps affected: how many, each spell's first and last number, and their rhythm."""

    steps: int
    ends: list[tuple[int, int]]
    period: int | None

    @property
    def span(self) -> list[int] | None:
        return [self.ends[0][0], self.ends[-1][1]] if self.ends else None


OUTSIDE_STEPS = Spells(0, [], None)


@dataclass(frozen=True)
class Loss:
    """It has no price where replay is not trusted."""

    evidence: object
    rank_numbers: list[int]
    spells: Spells
    lost_s: float | None = None
    speedup: float | None = None
    # What a fix saves once the other losses are gone, if they hide part of this one.
    unhidden_s: float | None = None
    # The lines behind it, and the commonest stack through the first.
    code: tuple[Code, ...] = ()
    stack: Stack = ()


def least_loss_ns(steps: Steps) -> float:
    """Less than this is not worth anyone's time, however few the steps that it falls in."""
    return min(
        thresholds.LOSS_SHARE_OF_RUN * steps.training_ns, thresholds.LOSS_STEPS * steps.typical_ns
    )


def matters(
    steps: Steps, affected: Bools, lost_ns: float, share: float = thresholds.LOSS_SHARE
) -> bool:
    return bool(lost_ns >= max(least_loss_ns(steps), share * steps.time_in(affected)))


class Prices:
    """What replay says of suspects. Each set of them is replayed once."""

    def __init__(self, job: Attribution) -> None:
        self._job = job
        self._saved: dict[frozenset[Suspect], float] = {frozenset(): 0.0}

    def saving_ns(self, fixed: Sequence[Suspect]) -> float:
        if (key := frozenset(fixed)) not in self._saved:
            steps = np.any([each.affected for each in fixed], axis=0)
            self._saved[key] = max(self._job.replay.saving_ns(fix_of(fixed), steps), 0.0)
        return self._saved[key]

    def kept(self, suspects: Sequence[Suspect]) -> list[Suspect]:
        steps = self._job.graph.steps
        return [
            each
            for each in suspects
            if matters(steps, each.affected, max(self._gains(each, suspects)), each.least_share)
        ]

    def losses(self, suspects: Sequence[Suspect]) -> tuple[list[Loss], float | None]:
        """The losses, worst first, and the nanoseconds that fixing them all would save."""
        if not (kept := self.kept(suspects)):
            return [], 0.0
        gains = {each: self._gains(each, suspects) for each in kept}
        worst = sorted(kept, key=lambda each: gains[each], reverse=True)
        together = self.saving_ns(kept) if self._job.replay.trusted else None
        return [_loss(self._job, each, *gains[each]) for each in worst], together

    def _gains(self, suspect: Suspect, suspects: Sequence[Suspect]) -> tuple[float, float]:
        """From fixing it first, and from fixing it last."""
        alone = self.saving_ns([suspect])
        if not suspect.may_be_hidden:
            return alone, alone
        # Two stragglers hide each other: either one's cost shows only once the other is gone.
        others = [each for each in suspects if each is not suspect]
        return alone, self.saving_ns(suspects) - self.saving_ns(others)


def fix_of(suspects: Sequence[Suspect]) -> Change:
    return sum((each.fix for each in suspects), Change())


def _loss(job: Attribution, suspect: Suspect, alone_ns: float, last_ns: float) -> Loss:
    what = suspect.evidence, suspect.rank_numbers, spells(job.graph.steps, suspect.affected)
    if not job.replay.trusted:
        return Loss(*what)
    unhidden_s = last_ns / 1e9 if last_ns > thresholds.HIDDEN_LOSS_FACTOR * alone_ns else None
    return Loss(*what, alone_ns / 1e9, job.replay.speedup(alone_ns), unhidden_s)


def spells(steps: Steps, affected: Bools) -> Spells:
    """Of all the steps that these stand for."""
    return spells_of(steps, affected[steps.stand_in])


def spells_of(steps: Steps, affected: Bools) -> Spells:
    numbers = steps.numbers[affected]
    # Steps that were profiled or not recorded are no break in a fault.
    opens = np.append(True, np.diff(np.cumsum(steps.training)[affected]) > 1)
    ends = zip(numbers[opens].tolist(), numbers[np.roll(opens, -1)].tolist(), strict=True)
    gaps, counts = np.unique(np.diff(numbers), return_counts=True)
    regular = len(counts) and counts.max() >= thresholds.PERIODIC_SHARE * counts.sum()
    period = int(gaps[counts.argmax()]) if regular else 1
    return Spells(len(numbers), list(ends), period if period > 1 else None)
