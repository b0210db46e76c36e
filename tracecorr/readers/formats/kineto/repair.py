"""Mends the invalid JSON that the profiler writes: it escapes names poorly, or not at all."""

from __future__ import annotations

import json
import re

_KEY_AND_QUOTE = re.compile(r'"[^"\n]{0,200}"\s*:\s*"')
# A quote ends a value only if the next key, or the end of the object, follows it.
_VALUE_END = re.compile(r'"(?=\s*(?:,\s*"[\w %().,/#-]{1,200}"\s*:|\}\s*(?:[,}\]]|$)))')
_BLANK = re.compile(r'("\s*:)\s*(?:-?(?:inf(?:inity)?|nan)\s*)?(?=[,}])', re.IGNORECASE)
_TRAILING_COMMA = re.compile(r",(?=\s*[}\]])")
_ARGS = re.compile(rb',\s*"args"\s*:\s*\{.*', re.DOTALL)


def mended(piece: bytes) -> bytes:
    text = piece.decode(errors="replace")
    parts, position = [], 0
    while opening := _KEY_AND_QUOTE.search(text, position):
        closing = _VALUE_END.search(text, opening.end())
        if closing is None:
            break
        parts += [
            _structure(text[position : opening.end()]),
            _escaped(text[opening.end() : closing.start()]),
        ]
        parts.append('"')
        position = closing.end()
    return "".join([*parts, _structure(text[position:])]).encode()


def without_args(piece: bytes) -> bytes:
    """The last resort: an event's name and times are worth more than its arguments."""
    return mended(_ARGS.sub(b"}", piece))


def _structure(text: str) -> str:
    return _TRAILING_COMMA.sub("", _BLANK.sub(r"\1null", text))


def _escaped(value: str) -> str:
    try:
        json.loads(f'"{value}"').encode()
    except ValueError:
        return json.dumps(value)[1:-1]
    return value
