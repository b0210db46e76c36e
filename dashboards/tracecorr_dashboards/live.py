"""One job's pages. A running job is followed for as long as someone is looking."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from tracecorr.errors import InputError
from tracecorr.model.run import Run
from tracecorr.model.schemas import SCHEMAS
from tracecorr_dashboards.pages import PAGES
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

PERIOD_S = 2.0
# The job may be on this very host, so following it takes at most this share of a core.
MAX_DUTY = 0.2


class Live(Site):
    def __init__(self, run: Run, name: str, reload: Callable[[], Run]) -> None:
        self._show(run)
        self._reload = reload
        self.name, self.titles = name, {each: page.title for each, page in PAGES.items()}
        if self.scene.without_job:  # the other pages would all be empty
            self.titles = {"overview": self.titles["overview"]}
        self._due, self._reading = 0.0, threading.Lock()

    def build(self, page: str, view: View) -> list[Part]:
        return PAGES[page].build(self.scene, view)

    def _show(self, run: Run) -> None:
        self.scene, self.status, self.problem = Scene(run), run.status, None
        stuck = run.status == "hung" and len(run.exits) < len(run.ranks)
        self.follows = run.status == "running" or stuck

    def refresh(self) -> None:
        if not self.follows or time.monotonic() < self._due or not self._reading.acquire(False):
            return
        began = time.monotonic()
        try:
            run = self._reload()
            if self.problem or _size(run) != _size(self.scene.run):
                self._show(run)
                self.version += 1
        except InputError as error:
            self.version += str(error) != self.problem
            self.problem = str(error)
        finally:
            self._due = began + max(PERIOD_S / 2, (time.monotonic() - began) / MAX_DUTY)
            self._reading.release()


def _size(run: Run) -> tuple[object, ...]:
    # A stuck job's counters go on, and redrawing for them would close the stacks being read.
    sampled = "counters", "clock_probes", "stack_samples", "stack_frames"
    ignored = sampled if run.status == "hung" else ()
    return run.status, *(len(getattr(run, name)) for name in SCHEMAS if name not in ignored)
