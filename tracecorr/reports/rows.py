"""Tables as text, for the terminal and the dashboard alike. A dash is what is not known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracecorr.text import wording


class Rows(NamedTuple):
    """The first `words` columns hold text, and the rest figures."""

    headings: list[str]
    rows: list[list[str]]
    words: int = 1

    def first(self, most: int) -> Rows:
        if (more := len(self.rows) - most) <= 0:
            return self
        rest = [f"and {more:,} more", *[""] * (len(self.headings) - 1)]
        return self._replace(rows=[*self.rows[:most], rest])


def known(rows: Sequence[Mapping[str, str]], words: int = 1) -> Rows:
    """From cells by heading, without the columns that hold nothing."""
    kept = [name for name in (rows[0] if rows else ()) if any(row[name] != "-" for row in rows)]
    return Rows(kept, [[row[name] for name in kept] for row in rows], words)


def timed(seconds: float | None) -> str:
    return "-" if seconds is None else wording.duration(seconds)


def sized(size: float | None) -> str:
    return "-" if size is None else wording.size(size)


def money(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{amount:,.2f}" if amount >= 1 or not amount else f"{amount:.3g}"
