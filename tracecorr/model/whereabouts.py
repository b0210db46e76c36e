"""Where the ranks of a running job are. `Whereabouts` has the fields of `stacks --json`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from tracecorr.model.histories import Frame
from tracecorr.model.studies import SCHEMA


class Sample(NamedTuple):
    """`stack` has the innermost frame last, and is empty if only the phase is known."""

    age_s: float
    of_worker: bool
    phase: str | None
    stack: tuple[Frame, ...]


class Glimpse(NamedTuple):
    """One rank's last few seconds. `still_s` is since a step or a phase last began or ended."""

    rank: int
    host: str
    step: int
    still_s: float
    stopped: bool
    samples: Sequence[Sample]


@dataclass(frozen=True)
class Line:
    file: str
    line: int | None
    function: str
    own: bool


@dataclass(frozen=True)
class Spot:
    """`frames` are those that most of its samples share, the innermost first."""

    share: float
    phase: str | None
    frames: list[Line]


@dataclass(frozen=True)
class RankGroup:
    ranks: list[int]
    hosts: list[str]
    # The lowest and the highest that is under way.
    steps: list[int]
    still_s: float
    stopped: bool
    places: list[Spot]
    # Null unless the ranks wait for data.
    workers: list[Spot] | None


@dataclass(frozen=True)
class Whereabouts:
    world_size: int
    # The samples are from the last `span_s`. Every rank's newest is at most `age_s` old.
    span_s: float
    age_s: float | None
    groups: list[RankGroup]
    unseen_ranks: list[int]
    unsampled_ranks: list[int]

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self)}
