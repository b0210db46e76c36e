"""The times of a log's rows, and how much of them the log gives."""

from __future__ import annotations

import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Floats, Ints
from tracecorr.model.gpu_log import DAY, HOUR, SECOND, Known

# dateutil reads any spelling but is slow, so it gets only the hours, of which a log has few.
_STAMP = (
    r"(?i)^'?(?P<hour>.{0,30}?\d):(?P<minute>[0-5]\d):(?P<second>[0-6]\d(?:[.,]\d+)?)"
    r"(?P<suffix> ?(?:[ap]m)? ?(?:Z|UTC|GMT|[-+]\d\d:?\d{0,2})?)$"
)
_EPOCH = datetime.datetime(1970, 1, 1)
# Epoch seconds to nanoseconds, from 2001 to 2096; and a spreadsheet's days, from 2009 to 2064.
_EPOCH_UNITS, _SERIAL_DAYS, _SERIAL_1970 = (10**9, 10**6, 10**3, 1), (40_000, 60_000), 25_569


def parse(cells: pa.ChunkedArray) -> tuple[Ints, Known]:
    """NULL for a cell that is no time. If most are none, only the order of the rows is known."""
    for attempt in (_written, _counted):
        time, known = attempt(cells)
        if (time != NULL).sum() > len(cells) / 2:
            return time, known
    return np.zeros(len(cells), np.int64), Known.ORDER


def _written(cells: pa.ChunkedArray) -> tuple[Ints, Known]:
    parts = pa.Table.from_struct_array(pc.extract_regex(cells, _STAMP))
    whole = pc.binary_join_element_wise(parts["hour"], parts["suffix"], columns.strings([":00"])[0])
    hours = columns.categorical(pa.table([whole], ["hour"]), "hour")
    # The last row stands for the cells that are no stamp.
    readings = [
        np.array([*(_hour(text, day_first) for text in hours.values), (NULL, Known.ORDER)])
        for day_first in (False, True)
    ]
    # Where most rows have a date or a zone, one without it is cut off.
    kind = readings[0][:, 1]
    known = Known(int(np.bincount(kind[hours.codes]).argmax()))
    one, other = (each[kind == known, 0] for each in readings)
    # 03/04 then 03/05 is a night and not a month, but which date it is stays open.
    start = readings[int(np.ptp(other) < np.ptp(one))][:, 0]
    rows = (kind[hours.codes] == known) & (known > Known.ORDER)
    if (one != other).all():
        known = Known.TIME_OF_DAY if known == Known.LOCAL else Known.INTERVALS
    seconds = np.where(rows, 60 * _numbers(parts["minute"]) + _numbers(parts["second"]), 0)
    return np.where(rows, start[hours.codes] + np.rint(seconds * SECOND).astype(int), NULL), known


def _hour(text: str, day_first: bool) -> tuple[int, Known]:
    from dateutil import parser

    if re.match(r"\d{4}|\d+\.", text):  # 2026/03/04 and 04.03.2026 can be read in only one way
        day_first = "." in text[:3]
    try:
        time = parser.parse(text.replace("_", " "), default=_EPOCH, dayfirst=day_first)
        seconds = time.replace(tzinfo=time.tzinfo or datetime.timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return NULL, Known.ORDER
    if not _EPOCH.year <= time.year < 2100:
        return NULL, Known.ORDER
    if time.year == _EPOCH.year:
        return int(seconds) * SECOND, Known.INTERVALS if time.tzinfo else Known.TIME_OF_DAY
    return int(seconds) * SECOND, Known.UTC if time.tzinfo else Known.LOCAL


def _numbers(cells: pa.ChunkedArray) -> Floats:
    return columns.from_arrow(pc.replace_substring(cells, ",", "."), pa.float64(), float, np.nan)


def _counted(cells: pa.ChunkedArray) -> tuple[Ints, Known]:
    plain = pc.match_substring_regex(cells, r"^\d{1,19}([.,]\d+)?$")
    value = _numbers(pc.if_else(plain, cells, columns.strings([None])[0]))
    usual = np.nanmedian(value) if np.isfinite(value).any() else 0
    unit = next((unit for unit in _EPOCH_UNITS if 1e18 <= usual * unit < 4e18), None)
    if unit:
        time, known = np.where(value * unit >= 1e18, value * unit, np.nan), Known.UTC
    elif _SERIAL_DAYS[0] < usual < _SERIAL_DAYS[1] and np.nanmax(abs(value - usual)) < 30:
        time, known = np.round((value - _SERIAL_1970) * DAY, -6), Known.LOCAL
    else:  # seconds since the start, or a count of anything else
        time, known = value * 0, Known.ORDER
    usable = (time >= 0) & (time < 4e18)
    return np.where(usable, np.where(usable, time, 0).astype(np.int64), NULL), known


def across_midnight(time: Ints, first: int) -> Ints:
    """One GPU's times of day, counted from the day of the log's first. Summer time is no night."""
    if first >= 2 * DAY:
        return time
    step = np.diff(time, prepend=first)
    nights: Ints = np.cumsum((step < -2 * HOUR).astype(np.int64) - (step > DAY - HOUR))
    return time + DAY * nights
