"""The times of a log's rows, and how much of them the log gives."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_STAMP = (
    r"(?i)^'?(?:(?P<a>\d{4}|\d{1,2})(?P<mark>[-/. ]?)(?P<b>\d{1,2}|[a-z]{3})[-/. ]?(?P<c>\d{1,4})"
    r"(?:,? +|T|_))?(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|GMT|(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
# Epoch seconds to nanoseconds, from 2001 to 2096; and a spreadsheet's days, from 2009 to 2064.
_EPOCH_UNITS, _SERIAL_DAYS, _SERIAL_1970 = (10**9, 10**6, 10**3, 1), (40_000, 60_000), 25_569


class Known(enum.IntEnum):
    ORDER = 0
    INTERVALS = 1
    TIME_OF_DAY = 2
    LOCAL = 3
    UTC = 4


class Stamps(NamedTuple):
    """NULL for a cell that is no time."""

    time: Ints
    known: Known


def parse(cells: pa.ChunkedArray) -> Stamps:
    """ORDER, with no row ruled out, if most cells are not times that we can read."""
    for attempt in (_written, _counted):
        found = attempt(cells)
        if (found.time != NULL).sum() > len(cells) / 2:
            return found
    return Stamps(np.zeros(len(cells), np.int64), Known.ORDER)


def _written(cells: pa.ChunkedArray) -> Stamps:
    parts = pa.Table.from_struct_array(pc.extract_regex(cells, _STAMP))

    def number(name: str) -> Floats:
        each = columns.categorical(parts, name)
        values = [
            _MONTHS.index(text.lower()) + 1.0
            if text.lower() in _MONTHS
            else float(text.replace(",", "."))
            if text[:1].isdigit()
            else np.nan
            for text in each.values
        ]
        return np.array([*values, np.nan])[each.codes]

    def among(name: str, *texts: str) -> Bools:
        return columns.categorical(parts, name).among(*texts)

    hour, minute, second = number("hour"), number("minute"), number("second")
    late = among("half", "pm", "PM")
    hour = np.where(late | among("half", "am", "AM"), hour % 12 + 12 * late, hour)
    valid = (hour < 24) & (minute < 60) & ~(second >= 61)
    # Where most rows have a part, one without it is cut off.
    zoned, dated, exact = valid & ~among("zone", ""), valid & ~among("a", ""), ~np.isnan(second)
    for having in (zoned, dated, exact):
        valid &= having == (2 * having.sum() > valid.sum())
    east = np.nan_to_num(number("hours")) * 3600 + np.nan_to_num(number("minutes")) * 60
    seconds = hour * 3600 + minute * 60 + np.nan_to_num(second)
    seconds -= np.where(among("sign", "-"), -east, east)
    time = np.rint(np.where(valid, seconds, 0) * SECOND).astype(np.int64)
    known = Known.TIME_OF_DAY
    if (dated & valid).any():
        a, b, c = (np.nan_to_num(number(name)).astype(np.int64) for name in "abc")
        named = any(text.isalpha() for text in columns.categorical(parts, "b").values)
        day, sure = _days(a, b, c, valid, named or bool(among("mark", ".").any()))
        valid &= day != NULL
        time += np.where(valid, day, 0) * DAY
        known = (Known.UTC if (zoned & valid).any() else Known.LOCAL) if sure else known
    if known == Known.TIME_OF_DAY and (zoned & valid).any():
        known = Known.INTERVALS
    if not (exact & valid).any():  # a spreadsheet dropped the seconds
        known = Known.ORDER
    return Stamps(np.where(valid, time, NULL), known)


def _days(a: Ints, b: Ints, c: Ints, valid: Bools, day_first: bool) -> tuple[Ints, bool]:
    """Since 1970; and whether the dates can be read in only one way."""

    def counted(year: Ints, month: Ints, day: Ints) -> Ints:
        year = np.where(year < 100, year + 2000, year)
        first, after = (
            ((year - 1970) * 12 + month - at).astype("M8[M]").astype("M8[D]").astype(np.int64)
            for at in (1, 0)
        )
        real = (year > 1969) & (year < 2100) & (month >= 1) & (month <= 12) & (day >= 1)
        return np.where(valid & real & (day <= after - first), first + day - 1, NULL)

    if np.median(a[valid]) > 31:
        return counted(a, b, c), True
    one, other = counted(c, b, a), counted(c, a, b)
    if day_first or (one == other).all():
        return one, True
    read = [int((each != NULL).sum()) for each in (one, other)]
    if read[0] != read[1] or not read[0]:
        return (one if read[0] > read[1] else other), True
    # 03/04 then 03/05 is a night and not a month, but which date it is stays open.
    return min(one, other, key=lambda each: int(np.ptp(each[each != NULL]))), False


def _counted(cells: pa.ChunkedArray) -> Stamps:
    plain = pc.match_substring_regex(cells, r"^\d{1,19}([.,]\d+)?$")
    text = pc.if_else(plain, pc.replace_substring(cells, ",", "."), columns.strings([None])[0])
    value = columns.from_arrow(text, pa.float64(), np.float64, np.nan)
    usual = np.nanmedian(value) if np.isfinite(value).any() else 0
    unit = next((unit for unit in _EPOCH_UNITS if 1e18 <= usual * unit < 4e18), None)
    if unit:
        time, known = np.where(value * unit >= 1e18, value * unit, np.nan), Known.UTC
    elif _SERIAL_DAYS[0] < usual < _SERIAL_DAYS[1] and np.nanmax(abs(value - usual)) < 30:
        time, known = np.round((value - _SERIAL_1970) * DAY, -6), Known.LOCAL
    else:  # seconds since the start, or a count of anything else
        time, known = value * 0, Known.ORDER
    usable = (time >= 0) & (time < 4e18)
    return Stamps(np.where(usable, np.where(usable, time, 0).astype(np.int64), NULL), known)


def across_midnight(time: Ints, first: int) -> Ints:
    """One GPU's times of day, counted from the day of the log's first. Summer time is no night."""
    if first >= DAY:
        return time
    step = np.diff(time, prepend=first)
    nights: Ints = np.cumsum((step < -2 * HOUR).astype(np.int64) - (step > DAY - HOUR))
    return time + DAY * nights
