"""Puts a log's local times on UTC."""

from __future__ import annotations

import datetime
import re
import zoneinfo
from dataclasses import replace

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr.errors import InputError
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.nvidia_smi.log import Log
from tracecorr.readers.formats.nvidia_smi.stamps import DAY, HOUR, SECOND, Known

_QUARTER = HOUR // 4
# Hours east of UTC at which people live.
_OFFSETS = (*range(-11, 15), -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5, 12.75, 13.75)
# A logger that the job's own script starts and stops is this close to the job at both ends.
_CLOSE_NS = 300 * SECOND


class Unplaced(Exception):
    """Why a log cannot be tied to the job, and what would settle it."""


def parse(text: str) -> datetime.tzinfo:
    given = re.fullmatch(
        r"(?i)(?:UTC|GMT|Z)?(?:([-+])([0-9]{1,2})(?::?([0-5][0-9]))?)?", text.strip()
    )
    if given and given[0] and int(given[2] or 0) < 15:
        east = datetime.timedelta(hours=int(given[2] or 0), minutes=int(given[3] or 0))
        return datetime.timezone(-east if given[1] == "-" else east)
    try:
        return zoneinfo.ZoneInfo(text.strip())
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(
            f"--time-zone: {text!r} is not a zone such as UTC, +02:00 or Europe/Paris"
        ) from error


def moved(log: Log, shift: int, zone: datetime.tzinfo | None = None) -> Log:
    gpus = [
        gpu._replace(time=_utc(gpu.time + shift, zone) if zone else gpu.time + shift)
        for gpu in log.gpus
    ]
    return replace(log, gpus=gpus)


def _utc(local: Ints, zone: datetime.tzinfo) -> Ints:
    quarters, which = np.unique(local // _QUARTER, return_inverse=True)
    start = datetime.datetime(1970, 1, 1, tzinfo=zone)
    moments = [start + datetime.timedelta(minutes=15 * at) for at in quarters.tolist()]
    first, second = (
        np.array([each.replace(fold=fold).utcoffset() for each in moments], "m8[ns]").astype(
            np.int64
        )
        for fold in (0, 1)
    )
    # When summer time ends, an hour comes twice.
    again = np.append(False, local[1:] <= np.maximum.accumulate(local)[:-1])
    again &= np.maximum.accumulate(np.diff(local, prepend=local[0]) < -_QUARTER)
    return local - np.where(again, second[which], first[which])


def placed(
    log: Log, zone: datetime.tzinfo | None, job: tuple[int, int], warnings: list[RunWarning]
) -> Log:
    """On UTC, in the only way that has it running with the job, whose wall times are given."""
    if log.known < Known.TIME_OF_DAY:
        raise Unplaced("it has no times of day to the second; query timestamp, or give dmon -o DT")
    first, last = log.span
    days = [0]
    if log.known == Known.TIME_OF_DAY:
        days = [DAY * at for at in range((job[0] - last) // DAY - 1, (job[1] - first) // DAY + 2)]
    ways: dict[int, tuple[int, int]] = {}
    for day in days:
        if log.known == Known.UTC or zone:
            own = None if log.known == Known.UTC else zone
            ends = np.array([first, last]) + day
            ways[day] = tuple((_utc(ends, own) if own else ends).tolist())
        else:
            shifts = (day - int(hours * HOUR) for hours in _OFFSETS)
            ways |= {shift: (first + shift, last + shift) for shift in shifts}
    fits = [way for way, (start, end) in ways.items() if start <= job[1] and end >= job[0]]
    close = [way for way in fits if np.abs(np.subtract(ways[way], job)).max() < _CLOSE_NS]
    fits = close or fits
    if not fits:
        raise Unplaced(_apart(log, zone, job))
    if len(fits) > 1:
        if zone:
            raise Unplaced("it has no sure date, and spans the job's hour on several days")
        raise Unplaced(
            f"it names no time zone, and {len(fits)} would fit the job; give --time-zone"
        )
    if log.known == Known.UTC:
        return log
    if not zone:
        east = -fits[0] if log.known == Known.LOCAL else (11 * HOUR - fits[0]) % DAY - 11 * HOUR
        name = datetime.timezone(datetime.timedelta(seconds=east // SECOND))
        warnings += warn("time_zone_inferred", f"{name} for {log.path.name}")
    return moved(log, fits[0], zone)


def _apart(log: Log, zone: datetime.tzinfo | None, job: tuple[int, int]) -> str:
    def shown(span: tuple[int, int], dated: bool = True) -> str:
        texts = (str(np.datetime64(time // SECOND, "s")).replace("T", " ") for time in span)
        return " to ".join(text if dated else text[11:] for text in texts)

    hint = "" if log.known == Known.UTC else "; check --time-zone" if zone else " in any time zone"
    return (
        f"its times, {shown(log.span, log.known > Known.TIME_OF_DAY)}, "
        f"do not meet the job's, {shown(job)} UTC{hint}"
    )
