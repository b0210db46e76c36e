"""The one place where a user's bytes become text: by the byte-order mark, or else as UTF-8."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import webencodings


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
