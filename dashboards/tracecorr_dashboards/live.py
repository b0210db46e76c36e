"""One job's pages. A running job is followed for as long as someone is looking."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from tracecorr.errors import InputError
from tracecorr.model.report import FAILURES, Report
from tracecorr.model.run import Run
from tracecorr.monitor.present import Present
from tracecorr.monitor.windows import Analysis
from tracecorr_dashboards.following import Seen
from tracecorr_dashboards.long_run import LongRun
from tracecorr_dashboards.pages import PAGES, gaps, windows
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

PERIOD_S = 2.0
# The job may be on this very host, so following it takes at most this share of a core.
MAX_DUTY = 0.2


class Live(Site):
    def __init__(self, first: Run | Seen, name: str, look: Callable[[], Seen] | None) -> None:
        """Without `look`, it stays as it is."""
        self.name, self._look = name, look
        self._seen = Seen(None, Present())
        self._job: Scene | LongRun | None = None
        self._show(first if isinstance(first, Seen) else Seen(first, Present()))
        self._due, self._reading = time.monotonic(), threading.Lock()

    @property
    def scene(self) -> Scene:
        """Of a long run, that of the window which its pages open with."""
        assert self._job is not None
        job = self._job
        return job.scene(job.chosen(View())) if isinstance(job, LongRun) else job

    @property
    def analysis(self) -> Analysis:
        job = self._job
        return (
            job.analysis if isinstance(job, LongRun) else Analysis.of(self.scene.run, self.report)
        )

    @property
    def report(self) -> Report:
        assert self._job is not None
        return self._job.report

    def build(self, page: str, view: View) -> list[Part]:
        if time.monotonic() > self._due + 2 * PERIOD_S:  # nobody has been looking
            self.refresh()
        job, present, shown = self._job, self._seen.present, PAGES[page]
        if job is None:
            return [] if self.problem else [gaps.no_ranks()]
        if isinstance(job, Scene):
            job.present = present
            return shown.build(job, view)
        if shown.of_long_run:
            return shown.of_long_run(job, present, view)
        # How a job stands or ended shows only in its last steps.
        of_end = page == "health"
        window = job.windows[-1] if of_end else job.chosen(view)
        scene = job.scene(window)
        scene.present = present
        # Times in an address count from the window's start, so every link must name the window.
        parts = shown.build(scene, replace(view, window=str(window.start)))
        return [windows.last(window) if of_end else windows.bar(job, window, view), *parts]

    def refresh(self) -> None:
        if not (self._look and self.follows) or time.monotonic() < self._due:
            return
        if not self._reading.acquire(blocking=False):
            return
        began, worked = time.monotonic(), time.thread_time()
        try:
            seen = self._look()
            if self.problem or seen.job is not self._seen.job or self._news(seen) != self._news():
                self._show(seen)
                self.version += 1
        except InputError as error:
            self.version += str(error) != self.problem
            self.problem = str(error)
            if self._job is None:  # it ended before it had a rank
                self.status = "unknown"
        finally:
            self._due = began + max(PERIOD_S / 2, (time.thread_time() - worked) / MAX_DUTY)
            self._reading.release()

    def _news(self, seen: Seen | None = None) -> Present:
        """A hang has its own account, and redrawing for the time would disturb its reader."""
        present = (seen or self._seen).present
        return replace(present, overdue=None) if self.status == "hung" else present

    def _show(self, seen: Seen) -> None:
        if seen.job is not self._seen.job:
            self._job = Scene(seen.job) if isinstance(seen.job, Run) else seen.job
        self._seen, self.problem = seen, None
        self.titles = _titles(self._job)
        self.status = _status(self._job.report, seen.present) if self._job else "starting"
        # Last, as a page that is told not to follow keeps what it has for good.
        self.follows = bool(self._look and seen.present.under_way)


def _titles(job: Scene | LongRun | None) -> Mapping[str, str]:
    # Without a job, the other pages would all be empty.
    names = ["overview"] if isinstance(job, Scene) and job.without_job else PAGES
    return {name: PAGES[name].title for name in names}


def _status(report: Report, present: Present) -> str:
    if present.restarting:
        return "restarting"
    stopped = any(each.code == "interrupted" for each in report.warnings)
    if stopped and not any(each.kind in FAILURES for each in report.findings):
        return "stopped"
    return report.job.status
