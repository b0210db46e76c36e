"""What a source saw of each rank's last moments. Whether that is a hang or a crash is judged later.

Times are on the rank's own clock.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tracecorr.arrays.columns import NULL, Ints
from tracecorr.model.gpu_memory import FailedAllocation

# Later than any time.
NEVER = -(NULL + 1)


class Frame(NamedTuple):
    file: str
    line: int | None
    function: str


class StackDump(NamedTuple):
    """What a watchdog saw of a rank."""

    time: int
    # False if it was taken because another rank was failing.
    of_silence: bool
    # The silence had lasted for half of the job's own timeout, and not yet for the user's.
    early: bool
    # A rank was in a checkpoint, which gets longer before it is killed.
    saving: bool
    stopped: bool
    answered: bool
    # The training thread first, and in each the innermost frame first.
    threads: list[list[Frame]]


class Raised(NamedTuple):
    time: int
    error: str
    frames: list[Frame]
    allocation: FailedAllocation | None = None


class ProcessEnd(NamedTuple):
    """None stands for whatever was not seen."""

    # When the rank closed its own log, and whether it was failing as it did.
    closed_ns: int | None
    closed_failing: bool
    # When its process was found gone, which is known even where its status could not be read.
    gone_ns: int | None
    status: int | None
    # The last exception since its last step.
    raised: Raised | None
    # A communication failed, and nothing was achieved after it.
    call_failed: bool
    # It had left its job in good order.
    has_left: bool
    # When its launcher was told to stop, and whether the launcher ended the job for hanging.
    interrupted_ns: int | None
    killed_for_hanging: bool


@dataclass(frozen=True, eq=False)
class History:
    """A rank that was watched as it ran."""

    rank: int
    clock: str
    # Every moment at which its host, its GPU or its writing advanced, in order.
    progress: Ints
    step_ends: Ints
    # Its last finished step or communication. Unwinding ends phases too, but achieves nothing.
    achieved_ns: int
    # A communication that its host began is not known to have ended.
    in_call: bool
    in_rendezvous: bool
    on_gpu: bool
    # The starts and ends of the times when its GPU had work, and finished none.
    gpu_stalls: tuple[Ints, Ints]
    # Its host has queued communications of which its GPU's progress was not read.
    gpu_unread: bool
    dumps: list[StackDump]
    # Its log stopped while it ran, as on a full disk.
    unrecorded: bool
    end: ProcessEnd
    # Those before the part of its log that was read.
    unread_steps: int = 0

    @property
    def last_seen_ns(self) -> int:
        seen = [self.end.closed_ns, self.end.gone_ns, *(dump.time for dump in self.dumps)]
        return max([int(self.progress[-1]), *filter(None, seen)])


class Buffers(NamedTuple):
    """The elements that a rank gave to a collective, and those that it made room for."""

    sent: int
    expected: int | None
    dtype: str | None


class Snapshot(NamedTuple):
    """A rank that was seen once, as by a flight recorder."""

    rank: int
    last_issued_ns: int | None
    # Its host has issued communications that are unfinished, and its GPU may have begun some.
    queued: bool
    entered: bool
    # Its GPU's oldest operation was finished by half of those who take part in it, or more.
    overtaken: bool
    frames: list[Frame]
    # Of the collectives that some rank has not finished, by their group and number.
    buffers: Mapping[tuple[str, int], Buffers]
    # An operation that failed, or that still waits, may look like one that finished.
    hides_failures: bool
