"""Which findings of a running job are open. Each opens once, and closes when it has passed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from tracecorr.analysis.detectors.large_entries import LargeEntry
from tracecorr.analysis.detectors.rare_steps import UnexplainedSteps
from tracecorr.analysis.thresholds import LARGE_SHARE
from tracecorr.analysis.thresholds.windows import (
    ALERT_SHARE,
    PARTS,
    RECENT_STEPS,
    RECENT_WINDOWS,
    RELAPSE_S,
    SIGHTINGS,
    STANDING_SHARE,
    STANDING_STEPS,
    STEADY,
)
from tracecorr.analysis.trends import rises
from tracecorr.arrays.columns import Floats
from tracecorr.model.report import FAILURES, Finding
from tracecorr.monitor.episodes import Episode, Locate
from tracecorr.monitor.open_findings import Open, alike, is_gone, own_middle_ns, sameness
from tracecorr.monitor.pace import Pace, Rise
from tracecorr.monitor.summary import Sighting, Summary
from tracecorr.reports.code import with_code

# These compare the job with its past, so a window that lies wholly after the change lacks them.
OF_THE_PAST = ("slowdown", "comm_stall")

Tell = Callable[[Literal["opened", "closed"], Finding, str], None]


class _Window(NamedTuple):
    steps: range
    training_s: float
    net_s: float
    sightings: list[Sighting]


class Alerts:
    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self.open: list[Open] = []
        self._windows: deque[_Window] = deque(maxlen=RECENT_WINDOWS)
        # Those that have closed, and the step from which they may open again.
        self._closed: deque[tuple[Finding, int]] = deque(maxlen=RECENT_WINDOWS)
        self._leaks: list[Finding] = []
        # The steps up to which the pace has been looked at, and who holds it up.
        self._paced = self._blamed = 0

    def of_rise(self, rise: Rise, summary: Summary, locate: Locate | None = None) -> bool:
        """Whether a finding in these steps explains why they are slower."""
        extra_ns = rise.recent_ns - rise.usual_ns
        extra_s = extra_ns / 1e9 * len(rise.recent)
        job, middle_ns = summary.report.job, (rise.recent_ns + rise.usual_ns) / 2
        jumps = rises.behind_jump(summary.paces, job.world_size, middle_ns)
        of_all = (Sighting.of(each, job.training_s or 0, summary.steps) for each in jumps)
        for sighting in (*summary.sightings, *of_all):
            loss, finding = sighting.loss, sighting.finding
            # The next timed steps will say more of a rise than that it is unexplained.
            vague = isinstance(loss.evidence, UnexplainedSteps)
            if not loss.spells.ends or finding.kind == "memory" or vague:
                continue
            recent = sum(len(_common(rise.recent, each)) for each in loss.spells.ends)
            each_s = max(loss.lost_s or 0, sighting.part_s) / loss.spells.steps
            lost_s = extra_s if loss.lost_s is None else each_s * recent
            lasts = (
                recent > 1
                and loss.spells.ends[-1][1] >= summary.steps.stop - len(rise.recent) / 3 - 1
            )
            costly = lost_s >= ALERT_SHARE * rise.recent_ns / 1e9 * len(rise.recent)
            # What was there all along explains no rise.
            if lasts and costly and loss.spells.ends[0][0] > summary.steps.start + 1:
                patience = None if finding.kind in OF_THE_PAST or not finding.ranks else SIGHTINGS
                if locate and not any(sighting is each for each in summary.sightings):
                    finding = with_code(finding, locate(loss))
                new = Open.of(finding, rise.recent_ns, extra_ns, patience)
                new.own_passed_ns = own_middle_ns(finding, summary, rise.recent)
                new.hold = self._hold(finding, rise.recent.stop, rise.usual_ns)
                self._open(new, anew=True)
                return True
        return False

    def of_pace(self, pace: Pace, analyse: Callable[[range], Summary]) -> None:
        new, self._paced = max(pace.stop - self._paced, 0), pace.stop
        for each in (each for each in self.open if each.passed_ns):
            each.passed_ns += pace.shift_ns
        if not (recent := pace.recent()):
            return
        first, means = recent
        paced = [each for each in self.open if each.passed_ns]
        for each in paced:
            each.quick = each.quick + new if means.max() < each.passed_ns else 0
        passed = [each for each in paced if each.quick > each.hold]
        if passed and len(paced) > 1:  # the pace does not say which of them has
            summary = analyse(range(first, pace.stop))
            passed = [each for each in paced if is_gone(each, summary)]
            for each in paced:
                each.passed_ns, each.quick = float(means[-1] - each.extra_ns / 2), 0
        for each in passed:
            self._close(each, pace.stop, "steps are quick again")
        if not self._stragglers() and not pace.is_above_its_best():
            self._blamed = first
        elif first >= self._blamed:
            self._of_latest(analyse(range(first, pace.stop)), means)

    def _stragglers(self) -> list[Open]:
        return [each for each in self.open if each.passed_ns and each.finding.kind == "straggler"]

    def _of_latest(self, latest: Summary, means: Floats) -> None:
        """A noisy pace hides a straggler's coming and going, and none shows who it is now."""
        self._blamed = stop = latest.steps.stop
        slow = [each for each in latest.sightings if _holds_up(each, stop)]
        told, step_ns = self._stragglers(), float(means[-1])
        gone = [old for old in told if not any(alike(old.finding, e.finding) for e in slow)]
        for each in slow:
            if any(alike(each.finding, old.finding) for old in self.open):
                continue
            (first, last), spells = each.loss.spells.ends[-1], each.loss.spells
            extra_ns = (each.loss.lost_s or 0) * 1e9 / spells.steps
            new = Open.of(each.finding, step_ns, extra_ns, SIGHTINGS)
            lasts = last - first + 1 >= max(len(latest.steps) / PARTS, RECENT_STEPS)
            if gone and lasts and extra_ns >= max(ALERT_SHARE * step_ns, gone[0].extra_ns / 2):
                self._close(gone.pop(0), stop, "another rank holds the job up now")
                self._open(new)
            elif extra_ns >= LARGE_SHARE * step_ns and spells.steps >= STEADY * len(latest.steps):
                new.hold = self._hold(each.finding, stop, step_ns)
                self._open(new)
            elif extra_ns >= LARGE_SHARE * step_ns and first > latest.steps.start:
                self._blamed = min(self._blamed, first)  # the next look has only steps with it
        for old in (each for each in told if each in self.open):
            unseen = is_gone(old, latest) and latest.report.job.balanced_speedup is not None
            was_unseen, old.unseen = old.unseen, (old.unseen + len(latest.steps)) * unseen
            if old.unseen > old.hold and (was_unseen or means.mean() < old.passed_ns):
                self._close(old, stop, f"it is not in the steps up to {stop - 1}")

    def of_window(self, summary: Summary) -> None:
        seen = [e for e in summary.sightings if e.finding.steps and e.finding.kind != "memory"]
        if self.open:  # they may be the first or last steps of what is open
            seen = [each for each in seen if not isinstance(each.loss.evidence, UnexplainedSteps)]
        training_s, net_s = summary.report.job.training_s or 0, summary.net_s
        self._windows.append(_Window(summary.steps, training_s, net_s, seen))
        for each in (each for each in self.open if not each.finding.code):
            # It may have opened before there were enough samples.
            same = (
                e for e in seen if e.loss.code and sameness(e.finding) == sameness(each.finding)
            )
            if later := next(same, None):
                each.finding = with_code(each.finding, later.loss)
        for each in list(self.open):
            if each.patience is None or each.finding.kind in ("memory", *FAILURES):
                continue
            if any(alike(each.finding, other.finding) for other in seen):
                each.absent = 0
            elif summary.report.job.balanced_speedup is not None:  # or it could not have shown
                each.absent += 1
            if each.absent >= each.patience and each.absent * len(summary.steps) > each.hold:
                why = f"it is not in the steps up to {summary.steps[-1]}"
                self._close(each, summary.steps.stop, why)
        for sighting in seen:
            if found := self._recurring(sighting.finding):
                self._open(found)

    def of_trends(self, slowdowns: Sequence[Open], leaks: Sequence[Finding], step: int) -> None:
        """A leak must be there twice in a row to open, and gone twice to close."""
        for each in slowdowns:
            if self.is_news(each.finding):
                self._open(each, anew=True)
        for each in list(self.open):
            lasts = any(alike(each.finding, leak) for leak in (*leaks, *self._leaks))
            if each.finding.kind == "memory" and not lasts:
                self._close(each, step, "the memory has stopped growing")
        for leak in leaks:
            if any(alike(leak, earlier) for earlier in self._leaks):
                self._open(Open(leak))
        self._leaks = list(leaks)

    def is_news(self, trend: Finding) -> bool:
        """Whether nothing that was told can be this. What stood long before it is another fault."""
        began = _first(trend)
        if any(alike(trend, old) and began < at for old, at in self._closed):
            return False
        standing = max(began * (1 - STANDING_SHARE) - STANDING_STEPS, STANDING_STEPS)
        for old in (each.finding for each in self.open if each.passed_ns):
            same = alike(old, trend)
            if same and old.kind == trend.kind:
                return False
            if _first(old) > standing and (same or old.kind != "inefficiency"):
                return False
        return True

    def of_failure(self, finding: Finding) -> None:
        """A hang that ends in a crash is one failure."""
        if not any(each.finding.kind in FAILURES for each in self.open):
            self._open(Open(finding, patience=None))

    def advanced(self) -> None:
        for each in [each for each in self.open if each.finding.kind in FAILURES]:
            self._close(each, 0, "the job takes steps again")

    def restarted(self) -> None:
        """Steps count from 0 again. What is open stays so until the new attempt shows otherwise."""
        self._windows.clear()
        self._closed.clear()
        self._leaks, self._blamed = [], 0

    def ended(self) -> None:
        for each in [each for each in self.open if each.finding.kind not in FAILURES]:
            self._close(each, 0, "the job has ended")

    def _recurring(self, finding: Finding) -> Open | None:
        """If it is in several of the latest windows, and costs enough since the first of those."""
        # What has slowed all ranks also makes them look inefficient, for as long as it lasts.
        if not finding.ranks and any(
            each.passed_ns and each.patience is None for each in self.open
        ):
            return None
        ended = (at for old, at in self._closed if alike(old, finding) or not finding.ranks)
        since = max(ended, default=0)
        windows = [each for each in self._windows if each.steps.start >= since]
        own = [
            (at, each)
            for at, window in enumerate(windows)
            for each in window.sightings
            if (each.finding.cause, each.finding.ranks) == (finding.cause, finding.ranks)
        ]
        # An earlier sighting may be of another episode, so each is tried as the first.
        for first in sorted({at for at, _ in own})[: 1 - SIGHTINGS]:
            episode = Episode([each for at, each in own if at >= first])
            training_s = sum(each.training_s for each in windows[first:])
            steps = sum(len(each.steps) for each in windows[first:])
            share = _share(episode.sightings, (training_s - episode.part_s) / steps)
            planned = isinstance(episode.worst.loss.evidence, LargeEntry)
            if share < (LARGE_SHARE if planned else ALERT_SHARE):
                continue
            gap = (len(windows) - first) // len({at for at, _ in own if at >= first})
            if gap == 1 and episode.spells.steps > STEADY * steps:
                # As the pace has it: without the cost of timing, once that is known.
                known = [each for each in windows[first:] if each.net_s < each.training_s]
                known = known or windows[first:]
                step_ns = sum(e.net_s for e in known) / sum(len(e.steps) for e in known) * 1e9
                extra_ns = episode.part_s / steps * 1e9
                return Open.of(episode.finding(training_s), step_ns, extra_ns, SIGHTINGS)
            return Open(episode.finding(episode.part_s / share), patience=SIGHTINGS * gap + 1)
        return None

    def _hold(self, finding: Finding, step: int, step_ns: float) -> int:
        gone = min((step - at for old, at in self._closed if alike(old, finding)), default=0)
        return 2 * gone if gone * step_ns < RELAPSE_S * 1e9 else 0

    def _open(self, new: Open, anew: bool = False) -> None:
        """A fault that has slowed the steps `anew` is no other look at one of another kind."""
        known = [e for e in self.open if not anew or e.finding.kind == new.finding.kind]
        if any(alike(new.finding, each.finding) for each in known):
            return
        self.open.append(replace(new))
        self._tell("opened", new.finding, "")

    def _close(self, old: Open, step: int, why: str) -> None:
        self.open.remove(old)
        self._closed.append((old.finding, step))
        self._tell("closed", old.finding, why)


def _share(sightings: Sequence[Sighting], usual_s: float) -> float:
    """Of the time from the end of the first to that of the last, which holds whole periods."""
    first, *later = sightings
    steps = later[-1].loss.spells.ends[-1][1] - first.loss.spells.ends[-1][1]
    lost_s = sum(each.part_s for each in later)
    return lost_s / (lost_s + steps * usual_s or 1)


def _first(finding: Finding) -> int:
    return finding.steps[0] if finding.steps else 0


def _holds_up(sighting: Sighting, stop: int) -> bool:
    """Whether it names ranks that are still slow in the steps just before `stop`."""
    finding, ends = sighting.finding, sighting.loss.spells.ends
    return bool(finding.kind == "straggler" and finding.ranks and ends and ends[-1][1] >= stop - 2)


def _common(steps: range, spell: tuple[int, int]) -> range:
    return range(max(steps.start, spell[0]), min(steps.stop, spell[1] + 1))
