"""Quantities as people type them. What could mean two things is refused."""

from __future__ import annotations

import re

from tracecorr.errors import InputError
from tracecorr.text.wording import parse_ranks

_QUANTITY = re.compile(r"\s*(-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?)\s*(.*?)\s*")
_RATE = re.compile(r"((?i:[kmgt]i?)?)((?i:bits?|bytes?)|[bB])((?i:/s|/sec|ps)?)")
_SECONDS = {
    "s": 1,
    "sec": 1,
    "ms": 1e-3,
    "msec": 1e-3,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "ns": 1e-9,
}
_LONG_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
LAST_STEP = 1 << 60
SLOWEST, FASTEST, LONGEST_S = 1e3, 1e14, 10.0


def bandwidth(text: str) -> float:
    """Bytes a second."""
    number, unit = _split(text, "10Gbit or 1.2GB/s")
    found = _RATE.fullmatch(unit)
    if not found:
        raise InputError(f"{text!r} needs a unit of bits or bytes, as in 10Gbit or 1.2GB/s")
    prefix, base, per = found.groups()
    # "gbps" is bits to most people and bytes to tc; "GBPS" has lost its case; "10GB" is a size.
    if len(base) == 1 and (prefix[:1] in ("m", "g", "t") or not per or per != per.lower()):
        given = f"{number:g}{prefix[:1].upper()}{prefix[1:].lower()}"
        raise InputError(f"{text!r} may mean bits or bytes; write {given}bit or {given}B/s")
    power = " kmgt".index(prefix[:1].lower())
    bits = base == "b" or base.lower().startswith("bit")
    value = number * (1024 if len(prefix) == 2 else 1000) ** power / (8 if bits else 1)
    if not SLOWEST <= value <= FASTEST:
        raise InputError(f"{text!r} is no link's bandwidth; give from 1 kB/s to 100 TB/s")
    return float(value)


def latency(text: str) -> float:
    """Seconds."""
    number, unit = _split(text, "20ms")
    if unit.lower() not in _SECONDS and (unit or number):
        raise InputError(f"{text!r} needs a unit of time, as in 20ms or 50us")
    value = number * _SECONDS.get(unit.lower(), 0)
    if not 0 <= value <= LONGEST_S:
        raise InputError(f"{text!r} is no link's latency; give from 0 to {LONGEST_S:g} s")
    return value


def span(text: str) -> float:
    """Seconds, from such as 90s, 30m or 2h."""
    number, unit = _split(text, "30m or 2h")
    # "30M" may be meant as months, or as a number of steps.
    seconds = None if unit == "M" else _LONG_SECONDS.get(unit.lower())
    if seconds is None:
        raise InputError(f"{text!r} needs a unit of time, as in 90s, 30m, 2h or 1d")
    if not 0 < number * seconds < 1e9:
        raise InputError(f"{text!r} is no length of a run")
    return number * seconds


def size(text: str) -> int:
    """Bytes, from such as 500MB, 20GB or 1TiB."""
    number, unit = _split(text, "20GB")
    if not (found := re.fullmatch(r"([kmgt])(i?)b?", unit.lower())):
        raise InputError(f"{text!r} needs a unit of size, as in 500MB, 20GB or 1TiB")
    value = number * (1024 if found[2] else 1000) ** " kmgt".index(found[1])
    if not 0 < value < 1e18:
        raise InputError(f"{text!r} is no size of a disk")
    return int(value)


def steps(text: str, open_ended: bool = True) -> range:
    """From A to B-1, of "A:B". If it is `open_ended`, either may be left out."""
    found = re.fullmatch(r"\s*([0-9]{0,15})\s*:\s*([0-9]{0,15})\s*", text)
    found = found if found and (open_ended or all(found.groups())) else None
    chosen = range(int(found[1] or 0), int(found[2] or LAST_STEP)) if found else range(0)
    if not chosen:
        raise InputError(f"{text!r} is not A:B with A below B, such as 100:200")
    return chosen


def price(given: object) -> float:
    number, unit = _split(str(given).strip().lstrip("$€£"), "2.50")
    if unit or not 0 <= number < 1e9:
        raise InputError(f"{given!r} is not a price; give a plain number, such as 2.50")
    return number


def regions(text: str) -> list[list[int]]:
    """Commas part regions, as in "0-3,4-7", unless slashes do, as in "0,2/1,3"."""
    return [
        parse_ranks(part) for part in re.split("[/;]" if re.search("[/;]", text) else ",", text)
    ]


def _split(text: str, example: str) -> tuple[float, str]:
    found = _QUANTITY.fullmatch(text)
    if found and re.match(r",\d", found[2]):
        raise InputError(f"{text!r} has a comma that may mark decimals or thousands; use a point")
    if not found:
        raise InputError(f"{text!r} is not a quantity such as {example}")
    return float(found[1]), found[2]
