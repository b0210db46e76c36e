"""Puts a log's local times on UTC."""

from __future__ import annotations

import datetime
import re
import zoneinfo
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tracecorr.arrays.columns import Ints
from tracecorr.errors import InputError
from tracecorr.model.gpu_log import DAY, HOUR, SECOND, GpuLog, Known, Unplaced
from tracecorr.model.warnings import RunWarning, warn

# Hours east of UTC at which people live.
_OFFSETS = (*range(-11, 15), -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5, 12.75, 13.75)
# A logger that the job's own script starts and stops is this close to the job at both ends.
_CLOSE_NS = 300 * SECOND


def zone_of(text: str | None) -> datetime.tzinfo | None:
    if text is None:
        return None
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


def _moved(log: GpuLog, shift: int, zone: datetime.tzinfo | None = None) -> GpuLog:
    gpus = {
        n: gpu.set_axis(_utc(gpu.index.to_numpy() + shift, zone)) for n, gpu in log.gpus.items()
    }
    return replace(log, gpus=gpus)


def _utc(local: Ints, zone: datetime.tzinfo | None) -> Ints:
    if zone is None:
        return local
    # When summer time ends, an hour comes twice. pandas infers that only if both are logged.
    again = np.maximum.accumulate(np.diff(local, prepend=local[0]) < -HOUR // 4)
    again[1:] &= local[1:] <= np.maximum.accumulate(local)[:-1]
    times = pd.to_datetime(local).tz_localize(zone, ambiguous=~again, nonexistent="shift_forward")
    return times.astype(np.int64).to_numpy()


def side_by_side(logs: Sequence[GpuLog], zone: datetime.tzinfo | None) -> list[GpuLog]:
    """A log with no date goes on the first dated one's day, and one with no times at its start."""
    found = [_moved(each, 0, zone) if each.known == Known.LOCAL else each for each in logs]
    start = max(found, key=lambda each: each.known).span[0]
    for at, each in enumerate(found):
        if each.known < Known.LOCAL:
            days = (start // DAY - each.span[0] // DAY) * DAY
            found[at] = _moved(each, days if each.known else start)
    return found


def beside_job(
    log: GpuLog, zone: datetime.tzinfo | None, job: tuple[int, int], warnings: list[RunWarning]
) -> GpuLog:
    """On UTC, in the only way that has it running with the job, whose wall times are given."""
    if log.known < Known.TIME_OF_DAY:
        raise Unplaced("it has no times of day to the second; query timestamp, or give dmon -o DT")
    first, last = log.span
    days = range((job[0] - last) // DAY - 1, (job[1] - first) // DAY + 2)
    days = days if log.known == Known.TIME_OF_DAY else range(1)
    zone = datetime.timezone.utc if log.known == Known.UTC else zone
    offsets = [0] if zone else _OFFSETS
    shifts = np.unique([day * DAY - int(hours * HOUR) for day in days for hours in offsets])
    start, end = _utc(first + shifts, zone), _utc(last + shifts, zone)
    meets = (start <= job[1]) & (end >= job[0])
    close = meets & (abs(start - job[0]) < _CLOSE_NS) & (abs(end - job[1]) < _CLOSE_NS)
    fits = shifts[close if close.any() else meets].tolist()
    if not fits:
        raise Unplaced(_apart(log, zone, job))
    if len(fits) > 1:
        if zone:
            raise Unplaced("it has no sure date, and spans the job's hour on several days")
        raise Unplaced(
            f"it names no time zone, and {len(fits)} would fit the job; give --time-zone"
        )
    if not zone:
        east = -fits[0] if log.known == Known.LOCAL else (11 * HOUR - fits[0]) % DAY - 11 * HOUR
        name = datetime.timezone(datetime.timedelta(seconds=east // SECOND))
        warnings += warn("time_zone_inferred", f"{name} for {log.path.name}")
    return _moved(log, fits[0], zone)


def _apart(log: GpuLog, zone: datetime.tzinfo | None, job: tuple[int, int]) -> str:
    def shown(span: tuple[int, int], dated: bool = True) -> str:
        return " to ".join(pd.to_datetime(list(span)).strftime("%F %T" if dated else "%T"))

    hint = "" if log.known == Known.UTC else "; check --time-zone" if zone else " in any time zone"
    return (
        f"its times, {shown(log.span, log.known > Known.TIME_OF_DAY)}, "
        f"do not meet the job's, {shown(job)} UTC{hint}"
    )
