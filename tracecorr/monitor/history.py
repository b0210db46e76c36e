"""A long run's report, from the summaries of its windows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from tracecorr.analysis import thresholds
from tracecorr.analysis.detectors.large_entries import LargeEntry
from tracecorr.analysis.detectors.slowdowns import Slowdown
from tracecorr.analysis.diagnosis import in_order
from tracecorr.analysis.search.pricing import Loss, Spells
from tracecorr.analysis.thresholds.wall_time import WALL_SHARE
from tracecorr.analysis.thresholds.windows import DOUBTFUL_SHARE, TOLD_SHARE
from tracecorr.analysis.trends import lags, levels, rises, spikes
from tracecorr.model.report import Finding, Report, Verdict
from tracecorr.model.warnings import merge, warn
from tracecorr.monitor import life, totals
from tracecorr.monitor.episodes import (
    Episode,
    Locate,
    episodes,
    is_brief,
    with_chores,
    with_edges,
    with_spikes,
    with_trends,
)
from tracecorr.monitor.summary import Sighting, Summary
from tracecorr.reports import findings, verdicts
from tracecorr.text.wording import count, duration, percent

# Replays some steps with some ranks fixed, and gives the speedup.
Replay = Callable[[range, list[int]], float | None]


class Window(NamedTuple):
    steps: range
    training_s: float
    doubt: str | None
    least_visible: float | None

    @classmethod
    def of(cls, summary: Summary) -> Window:
        job, verdict = summary.report.job, summary.report.verdict
        return cls(summary.steps, job.training_s or 0, summary.doubt, verdict.least_visible_loss)


class History:
    """Give it the windows in order. It keeps their findings, and of the rest only the totals."""

    def __init__(self, summaries: Iterable[Summary], earlier: Sequence[Window] = ()) -> None:
        """The first summary may stand for several `earlier` windows."""
        summaries = iter(summaries)
        self._all = first = next(summaries)
        self._windows = list(earlier) or [Window.of(first)]
        self.extend(summaries)

    def extend(self, summaries: Iterable[Summary]) -> None:
        for later in summaries:
            self._add(later)

    @property
    def failure(self) -> str | None:
        return self._all.failure

    def joined(self) -> tuple[Summary, list[Window]]:
        return self._all, self._windows

    def _add(self, later: Summary) -> None:
        known = self._all
        known.sightings.extend(later.sightings)
        known.spikes.extend(later.spikes)
        known.chores.extend(later.chores)
        self._all = replace(
            later,
            steps=range(known.steps.start, later.steps.stop),
            report=totals.added(known.report, later.report),
            sightings=known.sightings,
            spikes=known.spikes,
            chores=known.chores,
            waiting_s=known.waiting_s + later.waiting_s,
            chores_s=known.chores_s + later.chores_s,
            net_s=known.net_s + later.net_s,
            paces=known.paces + later.paces,
            levels=known.levels + later.levels,
            lags=known.lags + later.lags,
        )
        self._windows.append(Window.of(later))

    def report(self, replay: Replay, locate: Locate | None = None) -> Report:
        return self.told(replay, locate)[0]

    def told(self, replay: Replay, locate: Locate | None) -> tuple[Report, list[life.Spells]]:
        """The report, and when each of its findings held."""
        whole = self._all.report
        # A cache that fills for a while looks like a leak in a window, but not in the whole run.
        seen = [each for each in self._all.sightings if each.finding.kind != "memory"]
        training_s = whole.job.training_s or 0
        seen = with_chores(seen, self._all.chores)
        seen = with_trends(seen, rises.detect(self._all.paces, self._world_size))
        seen = list(map(self._with_retries, seen))
        seen = with_edges([each for each in seen if not self._only_quickens(each, seen)])
        known = {each.finding.cause for each in seen if is_brief(each)}
        for loss in spikes.detect(self._all.spikes, self._world_size, training_s, known):
            seen = with_spikes(seen, Sighting.of(loss, training_s, self._all.steps))
        kept = self._worth_telling(episodes(self._with_lags(seen, replay)))
        losses = self._findings(kept, locate)
        found = [*whole.findings, *(finding for finding, _ in losses)]
        doubt = self._doubt()
        lost_s = min(sum(each.part_s for each in kept), training_s)
        if found:
            verdict = Verdict("findings", found[0].summary)
        else:
            verdict = Verdict("cannot_tell", doubt) if doubt else self._healthy()
        priced = any(each.spells.ends and each.lost_s is not None for each in kept)
        costly = round(whole.job.collector_overhead or 0, 3) > thresholds.OVERHEAD_BUDGET
        noted = [each for each in whole.warnings if costly or each.code != "collector_overhead"]
        noted += warn("read_in_windows", count(len(self._windows), "window"))
        report = replace(
            whole,
            verdict=verdict,
            job=replace(whole.job, lost_s=lost_s if priced or not doubt else None),
            findings=found,
            warnings=list(merge(noted)),
            ledger=whole.ledger if training_s else None,
        )
        return report, [*([] for _ in whole.findings), *(spells for _, spells in losses)]

    def _with_retries(self, sighting: Sighting) -> Sighting:
        loss = levels.with_retries(sighting.loss, self._all.levels, self._all.paces)
        if loss is sighting.loss:
            return sighting
        return sighting._replace(loss=loss, finding=findings.finding(loss))

    def _only_quickens(self, sighting: Sighting, seen: list[Sighting]) -> bool:
        """Whether a window started slowly only because that had been the job's pace until then."""
        evidence, start = sighting.loss.evidence, sighting.window.start
        if not isinstance(evidence, Slowdown) or evidence.shape != "slow_start":
            return False
        before = next((each for each in self._windows if each.steps.stop == start), None)
        if not before or before.training_s < len(before.steps) * fmean(evidence.step):
            return False
        alike = (each.finding.steps for each in seen if each.finding.cause == evidence.cause)
        return not any(steps and steps[1] == start - 1 for steps in alike)

    def _with_lags(self, seen: list[Sighting], replay: Replay) -> list[Sighting]:
        """A slight straggler shows in few windows or in none, so the whole run speaks for those."""
        whole, paces = self._all.report, self._all.paces
        slow = self._all.lags.slow((whole.job.step_time_s or 0) * 1e9)
        steps = self._all.lags.training

        def told(rank: int) -> bool:
            own = sum(e.loss.spells.steps for e in seen if rank in e.finding.ranks)
            return own >= TOLD_SHARE * steps

        slow = slow[[not told(whole.ranks[at].rank) for at in slow]]
        numbers = [whole.ranks[at].rank for at in slow]
        # Another rank's delay hides theirs, so they are priced where there is none.
        others = [e for e in seen if e.finding.kind == "straggler" and e.finding.ranks != numbers]
        taken = {each.window for each in others}
        calm = [e for e in self._windows if not e.doubt and e.steps not in taken]
        own = calm or self._windows
        if not numbers or (speedup := replay(own[len(own) // 2].steps, numbers)) is None:
            return seen
        hidden = min(sum(each.loss.spells.steps for each in others) / steps, 1) if calm else 0
        lost_s = (whole.job.training_s or 0) * (1 - hidden) * (1 - 1 / speedup)
        if lost_s < thresholds.STEADY_GAIN * (whole.job.training_s or 0):
            return seen
        span = int(paces.first[0]), int(paces.last[-1])
        evidence = lags.evidence(self._all.lags, slow, whole.ranks, self._bubbles_s > 0)
        loss = Loss(evidence, numbers, Spells(steps, [span], None), lost_s)
        found = Sighting(loss, findings.finding(loss), lost_s, range(span[0], span[1] + 1))
        alike = found.finding.cause, numbers
        return [found, *(e for e in seen if (e.finding.cause, e.finding.ranks) != alike)]

    @property
    def _bubbles_s(self) -> float:
        ledger = self._all.report.ledger
        return sum(e.seconds for e in ledger.entries if e.name == "bubbles") if ledger else 0

    def _whole_s(self, episode: Episode) -> float:
        report = self._all.report
        outside = report.ledger and not episode.spells.ends
        return report.ledger.wall_s if report.ledger and outside else report.job.training_s or 1e-9

    def _worth_telling(self, found: list[Episode]) -> list[Episode]:
        """By the measure of the whole run, as each was only judged by its window's."""
        job = self._all.report.job
        training_s, step_s = job.training_s or 0, job.step_time_s or 0
        least_s = min(thresholds.LOSS_SHARE_OF_RUN * training_s, thresholds.LOSS_STEPS * step_s)

        blamed_s = sum(each.part_s for each in found if each.worst.finding.kind == "straggler")
        waiting_s = max(self._all.waiting_s - blamed_s, 0)

        def matters(episode: Episode) -> bool:
            lost_s = max(episode.lost_s or 0, episode.part_s)
            if not episode.spells.ends:
                return lost_s >= WALL_SHARE * self._whole_s(episode)
            if isinstance(episode.worst.loss.evidence, LargeEntry):
                shared_s = max(lost_s, self._all.chores_s) + waiting_s
                if shared_s < thresholds.LARGE_SHARE * training_s:
                    return False
            if episode.worst.finding.kind == "inefficiency":
                return episode.lost_s is None or lost_s >= thresholds.LOSS_SHARE * training_s
            return episode.lost_s is None or lost_s >= least_s

        def slight_chore(episode: Episode) -> bool:
            slight = episode.part_s < thresholds.LOSS_SHARE * training_s
            return slight and isinstance(episode.worst.loss.evidence, LargeEntry)

        kept = list(filter(matters, found))
        # Losses that are small apart may be large together.
        left = [e for e in found if e.spells.ends and e not in kept and not slight_chore(e)]
        large = sum(each.part_s for each in left) >= thresholds.LARGE_SHARE * training_s
        return [*kept, *left] if large else kept

    def _findings(
        self, kept: list[Episode], locate: Locate | None
    ) -> list[tuple[Finding, life.Spells]]:
        worded: dict[int, Finding] = {}
        in_steps: list[Loss] = []
        others = levels.leaks(self._all.levels, self._all.paces, self._world_size)
        for episode in sorted(kept, key=lambda each: (-(each.lost_s or 0), -each.part_s)):
            loss = Loss(episode.worst.loss.evidence, [], episode.spells, episode.lost_s)
            # A window that saw it has looked for its code already.
            seen = any(each.steps == episode.worst.window for each in self._windows)
            worded[id(loss)] = episode.finding(self._whole_s(episode), None if seen else locate)
            (in_steps if episode.spells.ends else others).append(loss)
        ordered = in_order(in_steps, others)
        return [(worded.get(id(e)) or findings.finding(e), list(e.spells.ends)) for e in ordered]

    @property
    def _world_size(self) -> int:
        return self._all.report.job.world_size

    def _doubt(self) -> str | None:
        doubtful = [each for each in self._windows if each.doubt]
        training_s = self._all.report.job.training_s or 0
        if self._all.report.job.status in ("failed", "hung") and self._all.doubt:
            return self._all.doubt
        steps, _, said, _ = max(doubtful or self._windows, key=lambda each: each.training_s)
        if len(doubtful) == len(self._windows):
            return said
        if (unsure_s := sum(each.training_s for each in doubtful)) > DOUBTFUL_SHARE * training_s:
            return (
                f"No loss was found, but {percent(unsure_s / training_s)} of the training cannot "
                f"be judged. In steps {steps[0]}-{steps[-1]}: {said}"
            )
        for loss in rises.unsteady(self._all.paces):
            if (loss.lost_s or 0) >= thresholds.LOSS_SHARE * training_s:
                assert isinstance(loss.evidence, tuple)
                before, after = map(duration, loss.evidence)
                return (
                    f"No rank or phase stands out, but the pace does not hold: from step "
                    f"{loss.spells.ends[0][0]}, a step went from {before} to {after}."
                )
        if found := rises.quicker(self._all.paces):
            best, usual = map(duration, found)
            return (
                f"No rank stands out, but the pace does not hold: a typical step takes {usual}, "
                f"and for a while each took {best}."
            )
        return None

    def _healthy(self) -> Verdict:
        job = self._all.report.job
        known = sorted(e.least_visible for e in self._windows if e.least_visible is not None)
        least = known[len(known) // 2] if known else thresholds.LARGE_SHARE
        least = min(least, self._all.lags.least_visible((job.step_time_s or 1) * 1e9) or least)
        waiting, bubbles = (
            s / (job.training_s or 1) for s in (self._all.waiting_s, self._bubbles_s)
        )
        return Verdict("healthy", verdicts.holds_up_nobody(waiting, bubbles or None, least), least)
