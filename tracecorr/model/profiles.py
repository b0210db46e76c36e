"""How a profiler window went that a running job was asked for, as in `profile --json`."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from tracecorr.model.studies import SCHEMA


@dataclass(frozen=True)
class RankProfile:
    rank: int
    host: str | None
    # Its path on that host, unless it is `here`, in the folder that was asked.
    trace: str | None
    here: bool
    # The first and the last whole step in the trace.
    steps: list[int] | None
    # Why it lacks some of the window's steps, or all.
    problem: str | None


@dataclass(frozen=True)
class Profile:
    steps: list[int]
    ranks: list[RankProfile]

    @property
    def window(self) -> tuple[int, int]:
        return self.steps[0], self.steps[1] + 1

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self)}
