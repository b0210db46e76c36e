"""Which attempt to read, when the input holds several."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from tracecorr.errors import InputError
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.text import wording

MAX_LISTED = 4


class Listed(NamedTuple):
    ranks: int | None
    wall_ns: int


def choose(
    attempts: Sequence[Listed], wanted: int | None, default: int, where: Path
) -> tuple[int, list[RunWarning]]:
    """The attempt's number, and a warning that lists the others."""
    chosen = default if wanted is None else wanted
    if not 0 <= chosen < len(attempts):
        held = wording.numbered("attempt", range(len(attempts)))
        raise InputError(f"{where}: there is no attempt {wanted}, only {held}")

    def describe(at: int) -> str:
        when = datetime.fromtimestamp(attempts[at].wall_ns // 10**9 % 2**33, timezone.utc)
        ranks, wall_ns = attempts[at]
        facts = [
            ranks and wording.count(ranks, "rank"),
            wall_ns and f"{when:%Y-%m-%d %H:%M:%S} UTC",
        ]
        return f"{at} ({', '.join(map(str, filter(None, facts))) or 'undated'})"

    others = [at for at in range(len(attempts)) if at != chosen]
    listed = ", ".join(map(describe, others[-MAX_LISTED:]))
    listed += " or an earlier one" * (len(others) > MAX_LISTED)
    detail = f"this is attempt {describe(chosen)}; --attempt selects {listed}"
    return chosen, warn("other_attempts", detail, len(others))
