"""Names the lines that take longer on one side of a contrast than chance allows.

A sample goes to the innermost frame that stands out, so its callers are left with nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeVar

from tracecorr.analysis.code.contrasts import Contrast
from tracecorr.analysis.code.samples import NOTHING, Tally
from tracecorr.analysis.thresholds import code as limits
from tracecorr.model import frames
from tracecorr.model.frames import Stack
from tracecorr.model.histories import Frame
from tracecorr.model.report import Code

K = TypeVar("K", bound=Hashable)
Function = tuple[str, str]
Seconds = dict[Stack, float]

_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


class Place(NamedTuple):
    """A line, or a function at its costliest line."""

    frame: Frame
    own_s: float
    peers_s: float

    @property
    def extra_s(self) -> float:
        return self.own_s - self.peers_s


def named(contrast: Contrast) -> tuple[tuple[Code, ...], Stack]:
    """The costliest first, and the commonest stack through that one."""
    places = _Search(contrast).places()
    if not places:
        return (), ()
    scale = 1.0 if contrast.in_worker else _to_whole(contrast, places)
    code = tuple(
        Code(
            *each.frame,
            each.peers_s + scale * each.extra_s,
            None if contrast.peers is None else float(each.peers_s),
            contrast.in_worker,
        )
        for each in places
    )
    through = {s: time for s, time in contrast.own.seconds.items() if places[0].frame in s}
    return code, max(through, key=lambda stack: through[stack])


def _to_whole(contrast: Contrast, places: list[Place]) -> float:
    """The records know the extra time better than samples can, if it is all in these places."""
    own_s, peers_s = sum(e.own_s for e in places), sum(e.peers_s for e in places)
    low, high = contrast.own.bounds(own_s, limits.WHOLE_ERRORS)
    least, most = (contrast.peers or NOTHING).bounds(peers_s, limits.WHOLE_ERRORS)
    whole = low - most <= contrast.extra_s <= high - least + 1e-9
    return contrast.extra_s / (own_s - peers_s) if whole else 1


class _Search:
    def __init__(self, contrast: Contrast) -> None:
        self._contrast, rest = contrast, contrast.elsewhere
        least = limits.LOOP_SHARE * sum(rest.seconds.values())
        self._loop_lines = {e for e, s in _under(rest.seconds, _line).items() if s >= least}
        self._loop = {e for e, s in _under(rest.seconds, _function).items() if s >= least}
        # Training code may itself be installed. It then runs the loop, outside any framework.
        common = max(rest.seconds, key=lambda stack: rest.seconds[stack], default=())
        driving = (e.file for e in common if e in self._loop_lines)
        packages = (frames.package(file) for file in driving if not frames.is_plumbing(file))
        self._packages = list(dict.fromkeys([None, *packages]))
        sides = contrast.own, contrast.peers or NOTHING, rest
        self._own, self._peers, self._rest = map(self._telling, sides)

    def places(self) -> list[Place]:
        lines, functions = (self._standing_out(key) for key in (_line, _function))
        seen = {frame for side in (self._own, self._peers) for stack in side for frame in stack}
        eligible = {each for each in seen if each in lines or _function(each) in functions}
        while True:
            places = sorted(self._places(eligible), key=lambda each: -each.extra_s)
            passed = {frame for each in places for frame in self._passed(each, places, eligible)}
            if not passed:
                return places[: limits.MOST_LINES]
            eligible -= passed

    def _telling(self, tally: Tally) -> Seconds:
        """Of each stack, only the frames of the code that is most the user's own."""
        found: Seconds = defaultdict(float)
        for whole, seconds in tally.seconds.items():
            stack = [each for each in whole if each.function not in _COMPREHENSIONS]
            inner = [each for each in stack if each not in self._loop_lines]
            choices = (
                *([e for e in inner if frames.package(e.file) == own] for own in self._packages),
                [each for each in inner if not frames.is_plumbing(each.file)],
                [each for each in stack if not frames.is_plumbing(each.file)],
                stack,
            )
            found[tuple(next(filter(None, choices), ()))] += seconds
        return found

    def _standing_out(self, key: Callable[[Frame], K]) -> set[K]:
        own, peers = _under(self._own, key), _under(self._peers, key)
        return {each for each, s in own.items() if self._stands_out(s, peers.get(each, 0))}

    def _stands_out(self, own_s: float, peers_s: float) -> bool:
        own, peers, _, extra_s, factor, _ = self._contrast
        least_s = limits.NAMED_SHARE * extra_s
        if own_s - peers_s < least_s or round(own.share(own_s) * own.size) < limits.LEAST_SAMPLES:
            return False
        low = own.bounds(own_s, limits.SURE_ERRORS)[0]
        high = (peers or NOTHING).bounds(peers_s, limits.SURE_ERRORS)[1]
        return low >= factor * high and low - high >= least_s / 2

    def _places(self, eligible: set[Frame]) -> Iterator[Place]:
        own, peers = (_innermost(side, eligible) for side in (self._own, self._peers))
        by_function: dict[Function, list[Place]] = defaultdict(list)
        for frame in {**own, **peers}:
            place = Place(frame, own.get(frame, 0), peers.get(frame, 0))
            by_function[_function(frame)].append(place)
        for function, lines in by_function.items():
            top = max(lines, key=lambda each: each.extra_s)
            whole = Place(top.frame, sum(e.own_s for e in lines), sum(e.peers_s for e in lines))
            spread = top.extra_s < limits.ONE_LINE_SHARE * whole.extra_s
            if spread and function not in self._loop and self._stands_out(*whole[1:]):
                yield whole
            else:
                yield from (each for each in lines if self._stands_out(*each[1:]))

    def _passed(self, place: Place, places: list[Place], eligible: set[Frame]) -> set[Frame]:
        """Its frames, if its caller is the better answer: that is named too, or this is a helper
        which other callers use without harm."""
        callers = _callers(self._own, place.frame)
        least_s = limits.HELPER_SHARE * place.extra_s
        slow = {each for each, seconds in callers.items() if seconds >= least_s}
        usual = [
            *_callers(self._peers, place.frame).items(),
            *_callers(self._rest, place.frame).items(),
        ]
        if None in slow or not any(_function(each) in slow for each in eligible):
            return set()
        if sum(seconds for each, seconds in usual if each not in slow) >= least_s:
            return {place.frame}
        others = {_function(each.frame) for each in places} - self._loop - {_function(place.frame)}
        return {e for e in eligible if _function(e) == _function(place.frame) and slow <= others}


def _line(frame: Frame) -> Frame:
    return frame


def _function(frame: Frame) -> Function:
    return frame.file, frame.function


def _under(seconds: Seconds, key: Callable[[Frame], K]) -> dict[K, float]:
    """The time in each line or function, with that in all it calls."""
    found: dict[K, float] = defaultdict(float)
    for stack, time in seconds.items():
        for each in set(map(key, stack)):
            found[each] += time
    return found


def _innermost(seconds: Seconds, eligible: set[Frame]) -> dict[Frame, float]:
    found: dict[Frame, float] = defaultdict(float)
    for stack, time in seconds.items():
        if frame := next((each for each in reversed(stack) if each in eligible), None):
            found[frame] += time
    return found


def _callers(seconds: Seconds, frame: Frame) -> dict[Function | None, float]:
    found: dict[Function | None, float] = defaultdict(float)
    for stack, time in seconds.items():
        if frame in stack:
            above = stack[: stack.index(frame)]
            found[_function(above[-1]) if above else None] += time
    return found
