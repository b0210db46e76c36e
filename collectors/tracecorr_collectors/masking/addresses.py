"""The parts of an address that may be secret: all but its scheme and host."""

from __future__ import annotations

import re
from typing import Iterator

# A password may hold any character, so the last @ before the next URL may still be its end.
_URL = re.compile(r"://(?!(?<=file://)/)((?:(?!://).)*@)?(\S*)", re.DOTALL)
_HOST = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?(?:[/?#]|$)")
_LOGIN = re.compile(r"(?<![^\s=])[\"']?(?:-u[\w.]+:\S+|[\w.-]+:(?!//)[^\s=]+(?=@))")


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where URLs have more than a scheme and a host, and where `user:password@` has no scheme."""
    yield from (found.span() for found in _LOGIN.finditer(text))
    for found in _URL.finditer(text):
        start, login, rest = found.start() + 3, found[1] or "", found[2]
        closers = min(len(rest) - len(rest.rstrip("\"',.;:)]}")), 3)
        end = found.end() - closers
        host = _HOST.match(rest[: len(rest) - closers])
        if host and not re.search(r"[/?#\s]", login):
            if login:
                yield start, start + len(login) - 1
            start += len(login) + host.end()
        if start < end:
            yield start, end
