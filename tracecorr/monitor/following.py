"""Follows a running job. Each look reads only its latest steps, so the cost stays the same."""

from __future__ import annotations

import copy
import os
import shlex
import time
from dataclasses import replace
from functools import partial

import numpy as np

from tracecorr.analysis.thresholds.windows import (
    ALERT_SHARE,
    LIVE_WINDOW_S,
    LIVE_WINDOW_STEPS,
    RECENT_STEPS,
    TREND_WINDOWS,
    WINDOW_BYTES,
)
from tracecorr.analysis.trends import levels, rises
from tracecorr.analysis.trends.levels import Levels
from tracecorr.analysis.trends.paces import STEPS, Paces
from tracecorr.errors import InputError
from tracecorr.loading import Opened
from tracecorr.model.report import FAILURES, Finding
from tracecorr.model.run import Status
from tracecorr.monitor import news
from tracecorr.monitor.alerts import Alerts
from tracecorr.monitor.auto_profile import AutoProfile, could_explain
from tracecorr.monitor.episodes import Locate
from tracecorr.monitor.locating import located
from tracecorr.monitor.open_findings import Open
from tracecorr.monitor.outlets import Outlet
from tracecorr.monitor.pace import Pace
from tracecorr.monitor.summary import Sighting, summarise
from tracecorr.monitor.windows import analysed, steps_a_timed_one, steps_a_window, still_logging
from tracecorr.readers.formats.recorded import histories, launches
from tracecorr.readers.formats.recorded.liveness import RECENT_NS
from tracecorr.readers.formats.recorded.recording import Recording
from tracecorr.readers.source import Source
from tracecorr.reports import failures, findings


class _Attempt:
    """What has been seen of the attempt that is being followed."""

    def __init__(self, name: object, first: int) -> None:
        self.name, self.pace = name, Pace()
        # The rank whose step ends give the pace.
        self.lead: int | None = None
        # The first step that is in no window yet, and the first that no rise has been sought in.
        self.next_window = self.next_look = first
        self.windows = 0
        self.trends: tuple[Paces, Levels] | None = None
        self.trouble: object = None
        # The steps that it had taken when it last hung or crashed.
        self.failed_at: int | None = None


class Follower:
    """With a `launch`, it waits for a job that this launch is part of."""

    def __init__(
        self, source: Source, outlet: Outlet, launch: str | None = None, auto_profile: bool = False
    ) -> None:
        self._source, self._outlet, self._launch = replace(source, may_fork=False), outlet, launch
        self._name = str(source.paths[0])
        self.alerts = Alerts(self._tell)
        self.opened: Opened | None = None
        self._attempt: _Attempt | None = None
        self._progress: news.Progress | None = None
        self._status: Status = "running"
        # A host that is cut off from the others speaks only of its own ranks.
        self._leads = True
        self._auto_profile = AutoProfile(source.paths[0], self._add) if auto_profile else None

    def open(self) -> None:
        """Raises InputError while there is nothing to read."""
        opened = self.opened.again() if self.opened else Opened(self._source)
        if opened.recording is None:
            raise InputError(f"{self._name}: only a folder of `tracecorr run` can be followed")
        self.opened = opened

    def is_starting(self) -> bool:
        """Whether a job has been launched that has no rank yet."""
        return any(map(launches.is_under_way, self._source.paths))

    def review(self) -> None:
        """Tells of a job that is over."""
        for finding in analysed(replace(self._source, may_fork=True)).report.findings:
            self._tell("opened", finding, "")

    def look(self) -> None:
        self.open()
        opened = self.opened
        assert opened and opened.recording
        recording = opened.recording
        if self._launch and self._launch not in recording.launches:
            return
        name = recording.ranks[0].job or recording.ranks[0].process["wall_ns"]
        if self._attempt is None or self._attempt.name != name:
            # A quick restart may have come between two looks.
            if self._attempt and (last := recording.of_job(str(self._attempt.name))):
                before = copy.copy(opened)
                before.recording = last
                self._check_health(before, last, self._attempt)
            self.alerts.restarted()
            took_over, self._attempt = not self._attempt, _Attempt(name, recording.steps.start)
            if took_over and any(each.finding.kind in FAILURES for each in self.alerts.open):
                self._attempt.failed_at = recording.steps.stop
        told = self._told()
        if opened.divisible:
            self._follow_steps(opened, recording, self._attempt)
        self._check_health(opened, recording, self._attempt)
        if self._auto_profile and self._leads and self._can_profile():
            self._auto_profile.look(self.alerts.open)
        if told != self._told():
            self._report()

    @property
    def is_over(self) -> bool:
        """A job that has failed may yet be restarted, until its launchers have ended."""
        recording = self.opened and self.opened.recording
        if not recording or recording.status == "running":
            return False
        silent_ns = time.time_ns() - max(log.last_wall_ns for log in recording.logs)
        return recording.launchers_ended or silent_ns > RECENT_NS

    def finish(self) -> None:
        self._status = "unknown" if self._status == "running" else self._status
        self.alerts.ended()
        self._report()

    def _follow_steps(self, opened: Opened, recording: Recording, attempt: _Attempt) -> None:
        logs, most = still_logging(recording), steps_a_window(recording)
        lead = logs[0]
        if attempt.lead != lead.rank:  # another host has another clock
            attempt.lead, attempt.pace = lead.rank, Pace()
        # The partners of a step's last operations may lie in the next.
        ready = min(min(log.steps.stop for log in logs) - 1, lead.timed_stop())
        if ready <= attempt.pace.stop:
            return
        if attempt.failed_at is None or ready > attempt.failed_at + 1:
            self.alerts.advanced()
            self._status = recording.status
        # What is too far behind is skipped, as by a monitor that starts late or is slow.
        attempt.next_window = max(attempt.next_window, ready - 2 * most, recording.first_kept_step)
        new = range(max(attempt.pace.stop, attempt.next_window), ready)
        (numbers, ends), period = lead.step_ends(new), steps_a_timed_one(recording)
        timed = ~lead.untimed(new) if period > 1 else np.ones(len(ends), bool)
        attempt.pace.add(numbers, ends, timed, period)
        self.alerts.of_pace(attempt.pace, lambda steps: summarise(opened.window(steps[-most:])))
        if ready >= attempt.next_look and (rise := attempt.pace.rise()):
            onset, each_side = rise.recent.start, max(most, 2 * RECENT_STEPS)
            first = max(rise.usual.start, onset - each_side, recording.first_kept_step)
            steps = range(first, min(ready, onset + each_side))
            rise = rise._replace(recent=range(onset, steps.stop))
            locate = partial(located, opened, steps, len(steps))
            if first < onset and self.alerts.of_rise(rise, summarise(opened.window(steps)), locate):
                attempt.pace.start_over()
            attempt.next_look = ready + len(rise.recent) // RECENT_STEPS
        steps = range(attempt.next_window, min(ready, attempt.next_window + most))
        seconds = min(LIVE_WINDOW_S[0] * max(attempt.windows, 1), LIVE_WINDOW_S[1])
        if len(steps) > LIVE_WINDOW_STEPS * period and (
            len(steps) == most or np.ptp(lead.step_ends(steps)[1]) >= seconds * 1e9
        ):
            self._add_window(opened, attempt, steps)

    def _add_window(self, opened: Opened, attempt: _Attempt, steps: range) -> None:
        run = opened.window(steps)
        summary = summarise(run)
        attempt.next_window, attempt.windows = steps.stop, attempt.windows + 1
        paces, held = summary.paces, summary.levels
        if attempt.trends:
            paces, held = attempt.trends[0] + paces, attempt.trends[1] + held
        attempt.trends = paces, held
        self._progress = news.progress(self._name, run, summary.report) or self._progress
        self._report()
        self.alerts.of_window(summary)
        if attempt.windows % TREND_WINDOWS == 0:
            leaks = map(findings.finding, levels.leaks(held, paces, run.world_size))
            kept = range(opened.recording.first_kept_step if opened.recording else 0, steps.stop)
            lasting = _lasting(paces, run.world_size)
            if any(self.alerts.is_news(each.finding) for each in lasting):
                locate = partial(located, opened, kept, len(steps))
                lasting = _lasting(paces, run.world_size, locate)
            self.alerts.of_trends(lasting, list(leaks), steps.stop)

    def _check_health(self, opened: Opened, recording: Recording, attempt: _Attempt) -> None:
        """Only when the watchdog or a launcher has said something new."""
        logs = [*recording.ranks, *recording.agents]
        said = [sum(len(log.notes[kind]) for log in logs) for kind in ("stacks", "exited")]
        if attempt.trouble == (trouble := (recording.status, said)):
            return
        attempt.trouble, self._status = trouble, recording.status
        if recording.status == "failed" or histories.any_trouble(logs):
            stop = min(log.steps.stop for log in still_logging(recording))
            last = range(max(stop - 2, 0), recording.steps.stop)
            if opened.divisible or recording.size < WINDOW_BYTES:
                run = opened.window(last if opened.divisible else None)
                self._status = run.status
                if found := failures.findings(run):
                    attempt.failed_at = recording.steps.stop
                    self.alerts.of_failure(found[0])

    def _told(self) -> object:
        return self._status, [each.finding for each in self.alerts.open]

    def _report(self) -> None:
        if self._progress and self._leads:
            found = [each.finding for each in self.alerts.open]
            self._outlet.progress(replace(self._progress, status=self._status, open_findings=found))

    def _can_profile(self) -> bool:
        recording = self.opened and self.opened.recording
        if not recording or recording.status != "running":
            return False
        return "torch" in recording.ranks[0].process["software"]

    def _add(self, told: Open, evidence: list[str]) -> None:
        told.finding = replace(told.finding, evidence=[*told.finding.evidence, *evidence])
        self._tell("updated", told.finding, " ".join(evidence))

    def _tell(self, event: news.Event, finding: Finding, why: str) -> None:
        if event == "opened" and could_explain(finding) and self._can_profile():
            command = shlex.join(["tracecorr", "profile", os.path.abspath(self._name)])
            why = f"For its kernels and operators: {command}"
        recording = self.opened and self.opened.recording
        own = {log.rank for log in recording.ranks} if recording else set()
        if self._leads or own.intersection(finding.ranks):
            self._outlet.alert(news.alert(self._name, event, finding, why))


def _lasting(paces: Paces, world_size: int, locate: Locate | None = None) -> list[Open]:
    """The slow rises that go on to the present."""
    found = []
    for loss in rises.detect(paces, world_size):
        (first, last), lost_s = loss.spells.ends[-1], loss.lost_s or 0
        since = paces.first >= first
        counts = paces.sums[STEPS][since]
        time_s, steps = paces.durations()[since] @ counts / 1e9, counts.sum()
        if last == paces.last[-1] and len(loss.spells.ends) == 1 and lost_s >= ALERT_SHARE * time_s:
            loss = locate(loss) if locate else loss
            finding = Sighting.of(loss, float(time_s), range(first, last + 1)).finding
            found.append(Open.of(finding, time_s / steps * 1e9, lost_s / steps * 1e9, None))
    return found
