"""The profiler windows that a rank has yet to take, and its word on how each one went."""

from __future__ import annotations

from typing import Any, Tuple

from .recorder import Recorder

# A half-open range of steps.
Window = Tuple[int, int]

OUTCOME = "profile_outcome"
# Of a window that is asked for while the job runs.
MAX_STEPS, MAX_STEP_NUMBER = 100, 1 << 53


def is_bounded(first: object, stop: object) -> bool:
    if type(first) is not int or type(stop) is not int:
        return False
    return 0 <= first < stop <= min(first + MAX_STEPS, MAX_STEP_NUMBER)


def note_outcome(recorder: Recorder, window: Window, why: str | None, **facts: Any) -> None:
    """`why` says why the rank did not profile all of its steps."""
    recorder.note(OUTCOME, window=window, why=why, **facts)


class Windows:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._planned = {(first, stop) for first, stop in recorder.settings.profile_steps}
        self.left = sorted(self._planned)
        self.taken: set[Window] = set()
        self._reasons: dict[Window, str] = {}

    def add(self, window: Window, begun: Window | None) -> bool:
        """Of two that overlap the earlier stays, in whichever order a rank hears of them."""
        rivals = [each for each in self.left if each[0] < window[1] and window[0] < each[1]]
        if window in rivals:
            return False
        for rival in rivals:
            if rival < window or rival == begun or rival in self._planned:
                self._give_way(window, rival)
                return False
        for rival in rivals:
            self._give_way(rival, window)
        self.left = sorted([*self.left, window])
        return True

    def at(self, step: int) -> Window | None:
        return next((each for each in self.left if each[0] <= step < each[1]), None)

    def is_followed_by_plan(self, window: Window) -> bool:
        return window in self._planned and window != max(self._planned)

    def explain(self, window: Window, reason: str) -> bool:
        """Whether it is the first reason why the window lacks steps."""
        is_first = window not in self._reasons
        self._reasons.setdefault(window, reason)
        return is_first

    def remove(self, window: Window) -> str | None:
        """Gives the reason why it lacks steps, if it does."""
        self.left = [each for each in self.left if each != window]
        return self._reasons.pop(window, None)

    def give_up(self, window: Window, why: str) -> None:
        note_outcome(self._recorder, window, self.remove(window) or why)

    def give_up_asked(self, why: str) -> None:
        for window in set(self.left) - self._planned:
            self.give_up(window, why)

    def pass_by(self, step: int, begun: Window | None) -> None:
        for window in [each for each in self.left if each[1] <= step and each != begun]:
            self.give_up(window, "its count of steps passed the window by")

    def _give_way(self, window: Window, winner: Window) -> None:
        self.remove(window)
        why = "steps {}:{} were asked for too".format(*winner)
        note_outcome(self._recorder, window, why, instead=winner)
