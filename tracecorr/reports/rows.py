"""Tables as text, for the terminal and the dashboard alike. A dash is what is not known."""

from __future__ import annotations

from typing import NamedTuple

from tracecorr.text import wording


class Rows(NamedTuple):
    """The first `words` columns hold text, and the rest figures."""

    headings: list[str]
    rows: list[list[str]]
    words: int = 1


def known(headings: list[str], rows: list[list[str]], words: int = 1) -> Rows:
    """Without the columns that hold nothing."""
    kept = [at for at in range(len(headings)) if any(row[at] != "-" for row in rows)]
    return Rows([headings[at] for at in kept], [[row[at] for at in kept] for row in rows], words)


def timed(seconds: float | None) -> str:
    return "-" if seconds is None else wording.duration(seconds)


def sized(size: float | None) -> str:
    return "-" if size is None else wording.size(size)


def money(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{amount:,.2f}" if amount >= 1 or not amount else f"{amount:.3g}"
