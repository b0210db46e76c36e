"""The findings of windows to their stored form, in a bounded number, and back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from tracecorr.analysis.detectors.large_entries import LargeEntry
from tracecorr.analysis.detectors.outside_steps import LongEntry
from tracecorr.analysis.detectors.slowdowns import Growth, Slowdown
from tracecorr.analysis.search.changes import Shape
from tracecorr.analysis.search.pricing import Loss, Spells
from tracecorr.monitor.archive import form
from tracecorr.monitor.archive.recalled import Recalled
from tracecorr.monitor.episodes import Episode, episodes
from tracecorr.monitor.summary import Sighting
from tracecorr.reports.code import with_code
from tracecorr.reports.findings.description import when

# Each finding keeps this many, or fewer if there would be more than that in all.
MOST_OF_A_FINDING, MOST_SIGHTINGS = 64, 2048
MOST_SPELLS = 128


def stored(sightings: Iterable[Sighting]) -> list[form.Sighting]:
    # Only the whole run says whether memory leaks.
    found = episodes(each for each in sightings if each.finding.kind != "memory")
    most = int(np.clip(MOST_SIGHTINGS // max(len(found), 1), 1, MOST_OF_A_FINDING))
    kept = (_stored(run) for each in found for run in _in_runs(each.sightings, most))
    return sorted(kept, key=lambda each: each.window)


def recalled(found: form.Sighting, world_size: int) -> Sighting:
    spells, finding = Spells(found.steps, found.spells, found.period), found.finding
    evidence = _evidence(found, world_size)
    loss = Loss(evidence, finding.ranks, spells, found.lost_s, finding.speedup_if_fixed)
    loss = replace(loss, code=tuple(finding.code))
    window = range(found.window[0], found.window[1] + 1)
    return Sighting(loss, replace(finding, steps=spells.span), found.part_s, window)


def _in_runs(sightings: Sequence[Sighting], most: int) -> Iterator[Episode]:
    """Those that lie closest together become one."""
    spans = np.array([each.loss.spells.span or [0, 0] for each in sightings])
    runs, edges = [[each] for each in sightings], spans.tolist()
    while len(runs) > most:
        at = min(range(len(runs) - 1), key=lambda at: edges[at + 1][1] - edges[at][0])
        runs[at] += runs.pop(at + 1)
        edges[at][1] = edges.pop(at + 1)[1]
    return map(Episode, runs)


def _stored(run: Episode) -> form.Sighting:
    worst, spells = run.worst, run.spells
    evidence = worst.loss.evidence
    if isinstance(evidence, Recalled):
        pattern, words = evidence.pattern, evidence.when
    else:
        pattern = type(evidence).__name__
        words = when(worst.loss.spells) if worst.loss.spells.ends else ""
    return form.Sighting(
        finding=with_code(worst.finding, run.located),
        window=(worst.window[0], worst.window[-1]),
        pattern=pattern,
        when=words,
        steps=spells.steps,
        spells=_fewer(spells.ends),
        period=spells.period,
        lost_s=run.lost_s,
        part_s=run.part_s,
        **_figures(evidence, run),
    )


def _figures(evidence: object, run: Episode) -> dict[str, Any]:
    if isinstance(evidence, Slowdown):
        phases, signs = (
            {name: (each.before, each.after) for name, each in own.items()}
            for own in (evidence.phases, evidence.signs)
        )
        step = evidence.step.before, evidence.step.after
        return {"slowdown": form.Slowdown(evidence.shape, step, phases, signs, evidence.ranks)}
    if isinstance(evidence, LargeEntry):
        losses = [each.loss for each in run.sightings]
        spent_s = sum(getattr(e.evidence, "each_s", 0) * e.spells.steps for e in losses)
        each_s = spent_s / max(run.spells.steps, 1)
        return {"chore": form.Chore(evidence.name, evidence.label, each_s, evidence.ranks)}
    if isinstance(evidence, LongEntry):
        return {"outside": form.Outside(evidence.step_s, evidence.phases)}
    return {}


def _evidence(found: form.Sighting, world_size: int) -> object:
    """The shares of the whole run are filled in when it is worded."""
    if (slow := found.slowdown) and (shapes := [s for s in get_args(Shape) if s == slow.shape]):
        phases, signs = (
            {name: Growth(*each) for name, each in own.items()}
            for own in (slow.phases_s, slow.signs)
        )
        cause, step = found.finding.cause, Growth(*slow.step_s)
        return Slowdown(shapes[0], cause, phases, step, signs, slow.ranks, world_size)
    if chore := found.chore:
        return LargeEntry(chore.entry, chore.phase, 0, chore.each_s, chore.ranks)
    if outside := found.outside:
        return LongEntry(found.finding.cause, 1, outside.step_s, outside.phases_s)
    return Recalled(found.finding, found.pattern, found.when)


def _fewer(spells: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The shortest gaps are closed."""
    if len(spells) <= MOST_SPELLS:
        return spells
    first, last = np.array(spells).T
    gaps = np.sort(np.argsort(last[:-1] - first[1:], kind="stable")[: MOST_SPELLS - 1])
    firsts, lasts = np.append(first[0], first[gaps + 1]), np.append(last[gaps], last[-1])
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))
