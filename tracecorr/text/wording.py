"""Numbers as a reader wants them: three figures at most, with their unit."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tracecorr.errors import InputError

MAX_RANGES = 6
MAX_RANK = 1 << 20
# Each one's length, and the least duration that it suits, in seconds.
_TIME_UNITS = ("h", 3600, 7200), ("min", 60, 300), ("s", 1, 1), ("ms", 1e-3, 1e-3)


def figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:.{1 if abs(value) >= 9.995 else 2}f}"


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit that suits a duration, and its length in seconds."""
    for unit, length, least in _TIME_UNITS:
        if abs(seconds) >= 0.9995 * least:
            return unit, length
    return "us", 1e-6


def duration(seconds: float) -> str:
    unit, length = time_unit(seconds)
    return f"{figure(seconds / length)} {unit}" if seconds else "0 s"


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.0995 else f"{share:.1%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """For example "rank 2" or "ranks 0-3, 7"."""
    ordered = sorted(map(int, numbers))
    parts = ranges(ordered)
    text = ", ".join(parts[:MAX_RANGES])
    if len(parts) > MAX_RANGES:
        text += f", ... ({len(ordered):,} in all)"
    return f"{noun}{'' if len(ordered) == 1 else 's'} {text}"


def ranges(numbers: Iterable[int]) -> list[str]:
    found: list[list[int]] = []
    for number in sorted(numbers):
        if found and number == found[-1][1] + 1:
            found[-1][1] = number
        else:
            found.append([number, number])
    return [str(a) if a == b else f"{a}-{b}" for a, b in found]


def parse_ranks(text: str) -> list[int]:
    """From a list such as "0-3,7"."""
    found: list[int] = []
    for part in text.split(","):
        given = re.fullmatch(r"([0-9]{1,7})(?:-([0-9]{1,7}))?", part.strip())
        first, last = (int(given[1]), int(given[2] or given[1])) if given else (1, 0)
        if not first <= last < MAX_RANK or len(found) > MAX_RANK:
            raise InputError(f"{text!r} is not a rank or a list of ranks, such as 2 or 0-3,7")
        found += range(first, last + 1)
    return found


def size(number: float) -> str:
    """Of bytes, in powers of ten as networks count them."""
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= length:
            return f"{figure(number / length)} {unit}"
    return f"{number:.0f} B"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else figure(value)


def energy(joules: float) -> str:
    for unit, length in (("MJ", 1e6), ("kJ", 1e3), ("J", 1)):
        if joules >= length:
            return f"{figure(joules / length)} {unit}"
    return f"{figure(joules * 1e3)} mJ"


def bit_rate(bytes_per_s: float) -> str:
    """As links are sold."""
    number, unit = size(8 * bytes_per_s).split()
    return f"{float(number):g} {unit[:-1]}bit/s"


def rate(bytes_per_s: float) -> str:
    return f"{size(bytes_per_s)}/s"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def printable(text: str) -> str:
    """Without what a terminal would act on, or an encoder would refuse."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def operation(op: str) -> str:
    return {"unknown": "collective", "send_recv": "exchange"}.get(op, op.replace("_", "-"))
