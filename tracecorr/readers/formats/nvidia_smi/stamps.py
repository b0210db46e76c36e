"""The times of a log's rows, and how much of them the log gives."""

from __future__ import annotations

import datetime
import itertools
import re

import numpy as np
import pandas as pd
from dateutil import parser

from tracecorr.arrays.columns import Ints
from tracecorr.model.gpu_log import DAY, HOUR, SECOND, Known
from tracecorr.readers.formats.nvidia_smi.fields import DATE, TIME

# dateutil reads any spelling but is slow, so it gets only the hours, of which a log has few.
_STAMP = (
    r"(?i)^'?(?P<hour>.{0,30}?\d):(?P<minute>[0-5]\d):(?P<second>[0-6]\d(?:[.,]\d+)?)"
    r"(?P<suffix> ?(?:[ap]m)? ?(?:Z|UTC|GMT|[-+]\d\d:?\d{0,2})?)$"
)
_EPOCH = datetime.datetime(1970, 1, 1)
# Epoch seconds to nanoseconds, from 2001 to 2096; and a spreadsheet's days, from 2009 to 2064.
_EPOCH_UNITS, _SERIAL_DAYS, _SERIAL_1970 = (10**9, 10**6, 10**3, 1), (40_000, 60_000), 25_569


def parse(cells: pd.DataFrame) -> tuple[pd.Series, Known]:
    """Of the rows that have a time. If most have none, only their order is known."""
    texts = [cells[name] for name in (DATE, TIME) if name in cells]
    if len(texts) == 2:
        texts[0] = texts[0] + " " + texts[1]
    for text, attempt in itertools.product(texts, (_written, _counted)):
        time, known = attempt(text)
        if len(time) > len(cells) / 2:
            return time.astype(np.int64), known
    return pd.Series(0, cells.index), Known.ORDER


def _written(cells: pd.Series) -> tuple[pd.Series, Known]:
    parts = cells.str.extract(_STAMP).dropna()
    codes, hours = (parts["hour"] + ":00" + parts["suffix"]).factorize()
    one, other, kind = np.array(list(map(_hour, hours)), np.int64).reshape(-1, 3)[codes].T
    # Where most rows have a date or a zone, one without it is cut off.
    known = Known(int(np.bincount(kind, minlength=1).argmax()))
    if known == Known.ORDER:
        return cells[:0], known
    parts, one, other = (each[kind == known] for each in (parts, one, other))
    # 03/04 then 03/05 is a night and not a month, but which date it is stays open.
    if (one != other).all():
        known = Known.TIME_OF_DAY if known == Known.LOCAL else Known.INTERVALS
    seconds = 60 * _numbers(parts["minute"]) + _numbers(parts["second"])
    return (seconds * SECOND).round().astype(np.int64) + min(one, other, key=np.ptp), known


def _hour(text: str) -> tuple[int, int, Known]:
    """With the month first, and with the day first."""
    # 2026/03/04 and 04.03.2026 can be read in only one way.
    orders = ["." in text[:3]] if re.match(r"\d{4}|\d+\.", text) else [False, True]
    try:
        times = [parser.parse(text.replace("_", " "), default=_EPOCH, dayfirst=o) for o in orders]
        starts = [pd.Timestamp(each).as_unit("ns").value for each in times]
    except (ValueError, OverflowError):
        return 0, 0, Known.ORDER
    if times[0].year == _EPOCH.year:
        return starts[0], starts[-1], Known.INTERVALS if times[0].tzinfo else Known.TIME_OF_DAY
    known = Known.UTC if times[0].tzinfo else Known.LOCAL
    return starts[0], starts[-1], known if _EPOCH.year < times[0].year < 2100 else Known.ORDER


def _numbers(cells: pd.Series) -> pd.Series:
    return cells.str.replace(",", ".").astype("float64[pyarrow]").astype(float)


def _counted(cells: pd.Series) -> tuple[pd.Series, Known]:
    value = _numbers(cells[cells.str.fullmatch(r"\d{1,19}([.,]\d+)?")])
    usual = value.median()
    for unit in _EPOCH_UNITS:
        if 1e18 <= usual * unit < 4e18:
            return value[(value * unit).between(1e18, 4e18)] * unit, Known.UTC
    if _SERIAL_DAYS[0] < usual < _SERIAL_DAYS[1] and (value - usual).abs().max() < 30:
        return ((value - _SERIAL_1970) * DAY).round(-6), Known.LOCAL
    return value * 0, Known.ORDER  # seconds since the start, or a count of anything else


def of_one_gpu(time: Ints, known: Known, first: int) -> Ints:
    """Times of day count from the day of the log's first. Rows with none are a second apart."""
    if known == Known.ORDER:
        return np.arange(len(time)) * SECOND
    step = np.diff(time, prepend=first)
    # The end of summer time is no night.
    nights = np.cumsum((step < -2 * HOUR).astype(int) - (step > DAY - HOUR))
    return time + DAY * nights if first < 2 * DAY and known < Known.LOCAL else time
