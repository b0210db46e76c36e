"""A run that is too long to hold: its report from summaries, and any one window in detail."""

from __future__ import annotations

from bisect import bisect_right

from tracecorr.errors import InputError
from tracecorr.loading import Opened
from tracecorr.model.report import FAILURES
from tracecorr.monitor.alerts import OF_THE_PAST
from tracecorr.monitor.life import Spells
from tracecorr.monitor.windows import Analysis
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View

KEPT_SCENES = 2


class LongRun:
    def __init__(self, opened: Opened, analysis: Analysis, before: LongRun | None = None) -> None:
        """`before` is the same attempt at an earlier time, whose full windows are not read anew."""
        assert analysis.life is not None
        self._opened, self.analysis = opened.for_worker(), analysis
        self.report, self.life, self.windows = analysis.report, analysis.life, analysis.life.windows
        self._scenes: dict[range, Scene] = {}
        if before and before.life.start == self.life.start:
            self._scenes = {
                w: s for w, s in list(before._scenes.items()) if w != before.windows[-1]
            }

    def scene(self, window: range) -> Scene:
        """Its figures are the window's, and its verdict and findings the whole run's."""
        scene = self._scenes.pop(window, None) or Scene(self._opened.window(window))
        self._scenes = {**dict(list(self._scenes.items())[1 - KEPT_SCENES :]), window: scene}
        scene.adopt(self.report, [overlap(window, each) > 0 for each in self.life.spells])
        return scene

    def chosen(self, view: View) -> range:
        """The window that the view's step or steps lie in, or else the one that says most."""
        if (step := view.number("step")) is not None:
            return self.holding(int(step))
        if (steps := view.step_range()) is not None:
            first = max(steps.start, self.windows[0].start)
            return self._most_of([(first, steps.stop - 1)]) or self.holding(steps.start)
        if (step := view.number("window")) is not None:
            return self.holding(int(step))
        if self.report.job.status in ("running", "hung", "failed"):
            return self.windows[-1]
        showing = map(self.showing, range(len(self.report.findings)))
        return next(filter(None, showing), self.windows[-1])

    def holding(self, step: int) -> range:
        window = self.windows[bisect_right(self.windows, step, key=lambda each: each.start) - 1]
        if step in window:
            return window
        held = f"steps {self.windows[0].start}-{self.windows[-1][-1]}"
        dropped = any(each.code == "detail_dropped" for each in self.report.warnings)
        if dropped and 0 <= step < self.windows[0].start:
            raise InputError(
                f"step {step} has lost its detail, to keep to --max-disk; choose from {held}"
            )
        raise InputError(f"the run has no step {step}, only {held}")

    def around(self, steps: range | None) -> range | None:
        """The one window that holds all of these steps, if there is one."""
        if steps is None:
            return None
        last = min(steps.stop, self.windows[-1].stop) - 1
        return next((w for w in self.windows if steps.start in w and last in w), None)

    def showing(self, finding: int) -> range | None:
        """A window that shows it. None if it is in no steps that have their detail."""
        found = self.report.findings[finding]
        if found.kind in FAILURES or (found.steps is None and found.phase == "shutdown"):
            return self.windows[-1]
        if found.steps is None and found.phase in ("startup", "warmup"):
            return self._most_of([(0, 0)])
        spells = self.life.spells[finding]
        # What slows all ranks stands out only beside the steps before it.
        onset = [(first, first) for first, _ in spells if found.kind in OF_THE_PAST]
        return self._most_of(onset) or self._most_of(spells)

    def _most_of(self, spells: Spells) -> range | None:
        spells = spells[:: len(spells) // 100 + 1]
        shares = [overlap(each, spells) for each in self.windows]
        most = max(shares)
        best = [w for w, share in zip(self.windows, shares, strict=True) if share == most]
        return best[len(best) // 2] if most else None


def overlap(steps: range, spells: Spells) -> int:
    return sum(len(range(max(steps.start, a), min(steps.stop, z + 1))) for a, z in spells)
