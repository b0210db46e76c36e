"""The one place where a user's bytes become text: by the byte-order mark, or else as UTF-8."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import webencodings

# For `errors`: a byte that is no UTF-8 is the Latin-1 letter that an older spreadsheet wrote.
LATIN_1 = "tracecorr-latin-1"


def _as_latin_1(error: Any) -> tuple[str, int]:
    return chr(error.object[error.start]), error.start + 1


codecs.register_error(LATIN_1, _as_latin_1)


def as_text(blocks: Iterable[bytes | bytearray], errors: str = "replace") -> Iterator[str]:
    """`errors` names what Python's codecs do with bytes that are not valid."""
    text: Iterator[str] = webencodings.iter_decode(blocks, webencodings.UTF8, errors)[0]
    return text


def as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """For parsers that take bytes. Content with no mark is left alone, since it may be binary."""
    first = next(blocks, b"")
    blocks = itertools.chain([first], blocks)
    marked = webencodings.decode(first[:3], "ascii")[1].name.startswith("utf")
    return map(str.encode, as_text(blocks)) if marked else blocks
