"""Has a running job take one profiler window, over the same steps on all its ranks."""

from __future__ import annotations

import math
import os
import secrets
import time
from collections.abc import Callable, Sequence

from tracecorr.errors import InputError
from tracecorr.model.profiles import Profile, RankProfile
from tracecorr.monitor import asking
from tracecorr.monitor.asking import Answer, Asker, Outcome, RankState
from tracecorr.text.wording import duration, numbered
from tracecorr_collectors.windows import Window

# For an order to reach every agent, and for each rank to look, which it does once a second.
LEAD_S = 3.0
# One for the step under way, and one by which a rank judges how much it can profile.
LEAD_STEPS = 2
# A rank whose step has lasted this long, and so many of its usual ones, is not waited for.
STALLED_S, STALLED_STEPS = 60.0, 10
SAVING_S = 900.0
# A host is given up once it has missed so many questions in a row.
MOST_SILENCES = 2
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.3, 5.0


def take(
    asker: Asker, steps: int, force: bool = False, on_window: Callable[[Window], None] | None = None
) -> Profile:
    """It waits until every rank has said how that went, or can no longer be expected to."""
    hosts = asker.everyone()
    began = time.monotonic()
    fresh = asker.again(hosts)  # the search for hosts may have taken many steps
    lead_s = LEAD_S + 2 * (time.monotonic() - began)
    first = _first_step(asker, asking.ranks(fresh or hosts), lead_s)
    window = first, first + steps
    while True:
        if on_window:
            on_window(window)
        states, outcomes = _await(asker, hosts, window, force)
        # Someone else has asked at the same time, and all ranks take that window.
        other = next((each.instead for each in outcomes.values() if each.instead), None)
        if other is None:
            return _profile(asker, window, hosts, states, outcomes)
        window = other


def _await(
    asker: Asker, hosts: Sequence[Answer], window: Window, force: bool
) -> tuple[dict[int, RankState], dict[int, Outcome]]:
    """The ranks that answered last, and all outcomes so far."""
    order, silences = secrets.randbits(48), 0
    expected = {own.rank for own in asking.ranks(hosts)}
    outcomes: dict[int, Outcome] = {}
    while True:
        answers = asker.again(hosts, window=window, force=force, order=order)
        states = {own.rank: own for own in asking.ranks(answers)}
        for own in states.values():
            outcomes.update((own.rank, each) for each in own.outcomes if each.window == window)
        if any(each.instead for each in outcomes.values()):
            return states, outcomes
        lost = expected - states.keys() - outcomes.keys()
        silences = silences + 1 if lost else 0
        awaited = [s for s in states.values() if s.rank not in outcomes and _may_yet(s, window)]
        if not awaited and (not lost or silences >= MOST_SILENCES or asker.has_ended()):
            return states, outcomes
        left_s = min(((window[1] - s.step) * (s.step_s or 0) for s in awaited), default=0)
        time.sleep(min(max(left_s, SHORTEST_PAUSE_S), LONGEST_PAUSE_S))


def _first_step(asker: Asker, states: Sequence[RankState], lead_s: float) -> int:
    paced = [(own, own.step_s) for own in states if own.step_s]
    if not paced:
        raise InputError(
            f"{asker.folder}: the job has not ended two steps yet, and a window is made of steps. "
            "If it has no optimizer, call tracecorr.step() in its loop"
        )
    if all(_stalled(own) for own, _ in paced):
        long = duration(min(own.in_step_s for own, _ in paced))
        raise InputError(
            f"{asker.folder}: the job has taken no step for {long}. `tracecorr stacks` says where"
        )
    first = max(own.step + math.ceil(lead_s / step_s) for own, step_s in paced) + LEAD_STEPS
    far = [
        own.rank
        for own, step_s in paced
        if (first - own.step - STALLED_STEPS) * step_s > lead_s + STALLED_S
    ]
    if far:
        raise InputError(
            f"{asker.folder}: the ranks count steps differently, so they share no window: step "
            f"{first} is far off for {numbered('rank', far)}"
        )
    return first


def _stalled(own: RankState) -> bool:
    if own.step_s is None:
        return True
    usual_s = max(STALLED_S, STALLED_STEPS * own.step_s)
    return own.in_step_s > usual_s + (SAVING_S if own.phase == "profiler" else 0)


def _may_yet(own: RankState, window: Window) -> bool:
    """A trace is copied to a file server while the rank goes on."""
    return not _stalled(own) and (own.step - window[1]) * (own.step_s or 0) < SAVING_S


def _profile(
    asker: Asker,
    window: Window,
    hosts: Sequence[Answer],
    states: dict[int, RankState],
    outcomes: dict[int, Outcome],
) -> Profile:
    places = {own.rank: answer for answer in hosts for own in answer.ranks}
    names = set(os.listdir(asker.folder))
    # A job that ended meanwhile may still have left its traces.
    left = {file.name.partition("-")[0]: str(file) for file in asker.folder.glob(traces(window))}

    def of(rank: int) -> RankProfile:
        answer, outcome = places.get(rank), outcomes.get(rank)
        if answer is None:
            return RankProfile(rank, None, None, False, None, "it has ended or is out of reach")
        if outcome is None:
            file = None if rank in states else left.get(f"rank{rank}")
            why = _why_silent(asker, states.get(rank))
            return RankProfile(rank, answer.host, file, bool(file), None, why)
        if outcome.file is None:
            return RankProfile(rank, answer.host, None, False, None, outcome.why)
        name = os.path.basename(outcome.file)
        here = name in names
        path = str(asker.folder / name) if here else os.path.join(answer.folder, name)
        first, stop = outcome.steps or window
        whole = [first, stop - 1] if first < stop else None
        return RankProfile(rank, answer.host, path, here, whole, outcome.why)

    return Profile([window[0], window[1] - 1], list(map(of, range(asking.world_size(hosts)))))


def traces(window: Window) -> str:
    """A pattern for the names of a window's traces."""
    return "*.steps-{}-{}.json".format(*window)


def _why_silent(asker: Asker, own: RankState | None) -> str:
    if own is None:
        return "the job ended" if asker.has_ended() else "it ended, restarted or is out of reach"
    if own.step_s is None:
        return "it takes no steps"
    if not _stalled(own):
        return "its trace has not been written"
    return f"it is stuck in step {own.step}; it takes the window if it goes on"
