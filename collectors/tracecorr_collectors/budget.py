"""How many steps can be timed within `--max-overhead`."""

from __future__ import annotations

from .recorder import Recorder

# The first span is timed in full, so that a short job loses nothing.
SPAN_NS = 60_000_000_000
LONGEST_PERIOD = 64
# Communications may have this much of the budget even if other probes use it all up.
LEAST_SHARE = 0.5
# Our own timing misses what a timed step costs the job in cold caches, so sampling aims lower.
MARGIN = 0.6
# A shorter period must fit this well, or ranks would go back and forth at different times.
EASE = 0.7


class Budget:
    """One step in `period` is timed. That is due for review at `next_review`."""

    def __init__(self, recorder: Recorder, now: int) -> None:
        self._costs, self._share = recorder.costs, recorder.settings.max_overhead / 100
        self.period, self._felt = 1, 0.0
        self._begin(now)

    def review(self, now: int, timed: float, avoidable: float, felt: float = 1) -> None:
        """Since the last review, this share of the steps was timed, and this share of what
        communications cost would not have been spent in an untimed step. The job feels this share
        of our hooks' time."""
        # The most so far: once one rank's steps are untimed, it is the others that the job feels.
        self._felt = max(self._felt, felt)
        span = (now - self._since) / (self._felt or 1e-9)
        training = (self._costs["training"] - self._training) / span
        communications = (self._costs["collectives"] - self._communications) / span
        fixed = training + communications * (1 - avoidable)
        room = max(self._share - fixed, LEAST_SHARE * self._share)
        in_full, period = communications * avoidable / timed, 1
        while period < LONGEST_PERIOD:
            limit = room * (MARGIN if period > 1 else 1) * (EASE if period < self.period else 1)
            if in_full / period <= limit:
                break
            period *= 2
        self.period = period
        self._begin(now)

    def _begin(self, now: int) -> None:
        self._since, self.next_review = now, now + SPAN_NS
        self._training, self._communications = self._costs["training"], self._costs["collectives"]
