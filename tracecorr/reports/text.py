from __future__ import annotations

from rich.text import Text

from tracecorr.text.wording import printable


def plain(text: str, style: str = "") -> Text:
    """Names come from traces: neither Rich's markup nor a terminal's escapes may act."""
    return Text(printable(text), style)
