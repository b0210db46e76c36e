"""A finding that spans windows is one finding."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

from tracecorr.analysis.detectors.large_entries import LargeEntry
from tracecorr.analysis.detectors.outside_steps import LongEntry
from tracecorr.analysis.detectors.rare_steps import UnexplainedSteps
from tracecorr.analysis.detectors.slowdowns import Slowdown
from tracecorr.analysis.detectors.stalls import Stall
from tracecorr.analysis.search.changes import BRIEF
from tracecorr.analysis.search.pricing import Loss, Spells
from tracecorr.analysis.search.slow_transfers import SlowTransfers
from tracecorr.analysis.thresholds import EXPLAINED_SHARE
from tracecorr.analysis.thresholds.windows import ALIKE_FACTOR, APART_FACTOR, TOLD_SHARE
from tracecorr.model.report import Finding
from tracecorr.monitor.archive.recalled import type_of
from tracecorr.monitor.summary import Sighting
from tracecorr.reports import findings
from tracecorr.reports.causes import OF_TRANSFERS
from tracecorr.reports.code import with_code

# Gives a loss its code, from more steps than the window that saw it.
Locate = Callable[[Loss], Loss]

# What a window may see behind slower compute, and a trend cannot.
_OF_COMPUTE = ("gpu_throttling", "cpu_contention", "allocator_retries")


class Episode:
    """The sightings of one kind of loss, with one cause, on the same ranks."""

    def __init__(self, sightings: Sequence[Sighting]) -> None:
        self.sightings = sightings
        self.worst = max(sightings, key=lambda each: (each.part_s, each.loss.spells.steps))
        # The costliest window may have had too few samples to name any code.
        self.located = next((e for e in (self.worst, *sightings) if e.loss.code), self.worst).loss
        prices = [each.loss.lost_s for each in sightings if each.loss.lost_s is not None]
        self.lost_s = sum(prices) if prices else None
        self.part_s = sum(each.part_s for each in sightings)
        self.spells = _joined([each.loss.spells for each in sightings])

    def finding(self, whole_s: float, locate: Locate | None = None) -> Finding:
        """`whole_s` is the training time, or the wall time for a loss outside the steps."""
        evidence, lost_s = self.worst.loss.evidence, self.lost_s
        if isinstance(evidence, LargeEntry):
            spent = sum(_spent_s(each) for each in self.sightings)
            evidence = replace(evidence, share=spent / whole_s)
        elif isinstance(evidence, LongEntry):
            evidence = replace(evidence, wall_s=whole_s)
        elif isinstance(evidence, Slowdown) and len(self.spells.ends) > 1:
            evidence = evidence if is_brief(self.worst) else _in_spells(evidence)
        speedup = None if lost_s is None else whole_s / max(whole_s - lost_s, 1e-9)
        loss = Loss(evidence, self.worst.loss.rank_numbers, self.spells, lost_s, speedup)
        lines, (first, last) = self.worst.finding.evidence, self.spells.span or (0, 0)
        if len(self.sightings) > 1 and self.worst.window[-1] - self.worst.window[0] < last - first:
            window = self.worst.window
            where = f"The figures are from steps {window[0]}-{window[-1]}, where it cost most."
            lines = [*lines, where]
        located = locate(loss) if locate and not self.located.code else self.located
        return with_code(replace(findings.finding(loss), evidence=lines), located)


def episodes(sightings: Iterable[Sighting]) -> list[Episode]:
    alike: dict[tuple[object, bool], list[Sighting]] = defaultdict(list)
    for each in map(_in_mid_run, sightings):
        alike[_kind(each), is_brief(each)].append(each)
    for (kind, brief), own in list(alike.items()):
        # Slow steps that come by chance fall into spells in some windows, and not in others.
        if brief and (lasting := alike.get((kind, False))) and _as_slow(own, lasting):
            lasting += alike.pop((kind, brief))
            lasting.sort(key=lambda each: each.window.start)
    return list(map(Episode, alike.values()))


def is_brief(sighting: Sighting) -> bool:
    """Whether all ranks were slow in single steps, which is another fault than a lasting rise."""
    evidence = sighting.loss.evidence
    return isinstance(evidence, Slowdown) and evidence.shape in BRIEF


def with_chores(sightings: Sequence[Sighting], chores: Sequence[Sighting]) -> list[Sighting]:
    """Windows differ in how many checkpoints they hold, and only some have enough for a finding."""
    large = any(isinstance(each.loss.evidence, LargeEntry) for each in sightings)
    return [*sightings, *(chores if large else ())]


def with_trends(sightings: Sequence[Sighting], trends: Iterable[Loss]) -> list[Sighting]:
    """A window takes a slowdown that began before it for the usual, or for an inefficiency. The
    trend then takes the place of what the windows made of it."""
    found = list(sightings)
    for trend in trends:
        cause = findings.finding(trend).cause
        related = [each for each in found if _is_part(each, trend, cause)]
        own = [e for e in related if issubclass(type_of(e.loss.evidence), Slowdown | SlowTransfers)]
        if sum(each.part_s for each in own) >= TOLD_SHARE * (trend.lost_s or 0) and (
            len(own) == 1 or all(type(each.loss.evidence) is not Slowdown for each in own)
        ):
            continue
        loss = _as_at_onset(trend, own)
        steps = range(loss.spells.ends[0][0], loss.spells.ends[-1][1] + 1)
        found = [each for each in found if not any(each is other for other in related)]
        found += _beneath(related, found)
        found.append(Sighting(loss, findings.finding(loss), loss.lost_s or 0, steps))
    return found


def with_edges(sightings: Sequence[Sighting]) -> list[Sighting]:
    """A window of a sampled run may hold too little of a fault to explain it. The next one does."""
    found = [each for each in sightings if type_of(each.loss.evidence) is not UnexplainedSteps]
    lasting = [each for each in found if each.finding.kind != "inefficiency"]

    def holding(*steps: int) -> Iterator[Sighting]:
        for each in lasting:
            if any(first <= at <= last for first, last in each.loss.spells.ends for at in steps):
                yield each

    for edge in (each for each in sightings if type_of(each.loss.evidence) is UnexplainedSteps):
        (first, _), (_, last) = edge.loss.spells.ends[0], edge.loss.spells.ends[-1]
        solid = 2 * edge.loss.spells.steps > last - first + 1
        others = [e for e in holding(first - 1, last + 1) if solid and e.window != edge.window]
        if not others:
            found.append(edge)
        elif others[0] not in holding((first + last) // 2):  # or a trend has counted them
            loss = replace(others[0].loss, spells=edge.loss.spells, lost_s=edge.loss.lost_s)
            found.append(edge._replace(loss=loss, finding=others[0].finding))
    return found


def with_spikes(sightings: Sequence[Sighting], spikes: Sighting) -> list[Sighting]:
    """A lone spike is a large share of a short window, which takes it for an inefficiency."""
    steps = [first for first, _ in spikes.loss.spells.ends]
    each_s = spikes.part_s / len(steps)

    def is_theirs(other: Sighting) -> bool:
        within = bisect_left(steps, other.window.stop) - bisect_left(steps, other.window.start)
        alike = not other.explains_spikes and other.finding.cause == spikes.finding.cause
        return alike and within * each_s >= EXPLAINED_SHARE * other.part_s

    return [spikes, *(each for each in sightings if not is_theirs(each))]


def _kind(sighting: Sighting) -> object:
    found, evidence = sighting.finding, type_of(sighting.loss.evidence)
    outside = None if found.steps else found.phase
    return found.kind, found.cause, tuple(found.ranks), evidence, outside


def _as_slow(one: Sequence[Sighting], other: Sequence[Sighting]) -> bool:
    """Whether they cost a step about the same, and no window has told them apart."""
    less, more = sorted(fmean(_step_s(each.loss) for each in own) for own in (one, other))
    together = {each.window for each in one} & {each.window for each in other}
    return more < ALIKE_FACTOR * less and not together


def _is_part(sighting: Sighting, trend: Loss, cause: str) -> bool:
    found = sighting.finding
    if found.kind == "straggler" or not found.steps:
        return False
    if is_brief(sighting) and _step_s(sighting.loss) > APART_FACTOR * _step_s(trend):
        return False
    first, last = found.steps
    same = found.cause in (OF_TRANSFERS if cause == "network" else (cause, *_OF_COMPUTE))
    return same and any(first <= end and start <= last for start, end in trend.spells.ends)


def _beneath(replaced: Sequence[Sighting], others: Sequence[Sighting]) -> Iterator[Sighting]:
    """An inefficiency that the job has without a trend goes on beneath it, at its usual price."""
    usual = {_kind(e): e for e in others if e.finding.kind == "inefficiency" and e.finding.steps}
    for each in replaced:
        if (like := usual.get(_kind(each))) and like.loss.lost_s:
            scale = each.loss.spells.steps / like.loss.spells.steps
            loss = replace(like.loss, spells=each.loss.spells, lost_s=like.loss.lost_s * scale)
            yield like._replace(loss=loss, part_s=like.part_s * scale)


def _step_s(loss: Loss) -> float:
    return (loss.lost_s or 0) / loss.spells.steps


def _as_at_onset(trend: Loss, own: Sequence[Sighting]) -> Loss:
    """The window in which it began has seen its counters and hosts, and the very step."""
    if not own or getattr(trend.evidence, "shape", "") in ("creep", "slow_start"):
        return trend
    first, ((began, ended), *later) = own[0].loss, trend.spells.ends
    if began not in own[0].window or first.spells.ends[-1][1] < min(ended, own[0].window[-1]) - 1:
        return trend
    evidence = first.evidence
    if isinstance(evidence, Slowdown) and isinstance(trend.evidence, Slowdown):
        evidence = replace(trend.evidence, cause=evidence.cause, signs=evidence.signs)
    elif type_of(evidence) is not Stall:
        return trend
    spells = replace(trend.spells, ends=[(min(first.spells.ends[-1][0], ended), ended), *later])
    trend = replace(trend, code=first.code, stack=first.stack)
    return replace(trend, evidence=evidence, rank_numbers=first.rank_numbers, spells=spells)


def _in_mid_run(sighting: Sighting) -> Sighting:
    """A later window that starts slowly only holds the end of a spell."""
    evidence = sighting.loss.evidence
    if isinstance(evidence, Slowdown) and evidence.shape == "slow_start" and sighting.window[0] > 1:
        loss = replace(sighting.loss, evidence=_in_spells(evidence))
        return sighting._replace(loss=loss, finding=findings.finding(loss))
    return sighting


def _in_spells(evidence: Slowdown) -> Slowdown:
    return replace(evidence, shape="spells")


def _spent_s(sighting: Sighting) -> float:
    evidence = sighting.loss.evidence
    return evidence.each_s * sighting.loss.spells.steps if isinstance(evidence, LargeEntry) else 0


def _joined(parts: Sequence[Spells]) -> Spells:
    ends: list[tuple[int, int]] = []
    for first, last in sorted(each for part in parts for each in part.ends):
        if ends and first <= ends[-1][1] + 1:
            ends[-1] = ends[-1][0], max(last, ends[-1][1])
        else:
            ends.append((first, last))
    gaps = {later[0] - one[0] for one, later in pairwise(ends)}
    regular = len(gaps) == 1 and all(first == last for first, last in ends)
    periods = {part.period for part in parts} if not regular else gaps
    return Spells(
        sum(part.steps for part in parts), ends, periods.pop() if len(periods) == 1 else None
    )
