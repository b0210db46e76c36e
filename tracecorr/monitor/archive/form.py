"""The stored summary's fields, and its file.

Every later release must read what this one wrote. So a field is never renamed or given another
meaning, and a new one has a default. That also holds for the report's own fields.
"""

from __future__ import annotations

import errno
import gzip
import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tracecorr.errors import InputError
from tracecorr.model.ledger import Ledger
from tracecorr.model.report import Finding, Report
from tracecorr.readers.formats.recorded import stored
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors.storage import files, layout, stream

# Raise it only for a change that a reader must not pass over.
VERSION = 1
MAX_BYTES = 256 << 20

# The first and the last.
Steps = tuple[int, int]
# In the usual steps, and in the slow ones.
Rise = tuple[float, float]


class Slowdown(Struct):
    shape: str
    step_s: Rise
    phases_s: dict[str, Rise]
    signs: dict[str, Rise]
    ranks: list[int]


class Chore(Struct):
    entry: str
    phase: str
    each_s: float
    ranks: int


class Outside(Struct):
    step_s: float
    phases_s: dict[str, float]


class Sighting(Struct, omit_defaults=True):
    """`finding` is as it was worded for `window`. The other fields may be of more windows."""

    finding: Finding
    window: Steps
    # Findings with the same kind, cause, ranks and pattern are one.
    pattern: str
    # The words in the finding's summary that say when.
    when: str
    steps: int
    spells: list[Steps]
    period: int | None
    lost_s: float | None
    part_s: float
    # What it takes to word it anew, where the words depend on the whole run.
    slowdown: Slowdown | None = None
    chore: Chore | None = None
    outside: Outside | None = None


class Window(Struct):
    steps: Steps
    training_s: float
    doubt: str | None
    least_visible_loss: float | None


class Series(Struct):
    key: list[str | int]
    sums: list[float]


class Blocks(Struct):
    width: int
    first: list[int]
    last: list[int]
    start_ns: list[int]
    end_ns: list[int]
    series: list[Series]
    pipeline: bool


class Level(Struct):
    rank: int
    name: str
    time_ns: list[int]
    values: list[float]


class Memory(Struct):
    width_ns: int
    levels: list[Level]


class Lags(Struct):
    steps: list[int]
    roles: list[int]
    excess_ns: list[list[float]]
    training: int


class Spike(Struct, array_like=True):
    step: int
    rank: int | None
    phase: str
    step_s: Rise
    phase_s: Rise


class Restarts(Struct):
    """What the earlier attempts add to the ledger, and the findings outside the steps with them."""

    ledger: Ledger
    sightings: list[Sighting]


class Stored(Struct):
    version: int
    steps: Steps
    report: Report
    waiting_s: float
    chores_s: float
    net_s: float
    sightings: list[Sighting]
    chores: list[Sighting]
    spikes: list[Spike]
    windows: list[Window]
    blocks: Blocks
    memory: Memory
    lags: Lags
    restarts: Restarts | None = None

    @property
    def stop(self) -> int:
        return self.steps[1] + 1


class _Versioned(Struct):
    version: int


class NewerSummaryError(InputError):
    pass


def read(first_rank: Log) -> Stored | None:
    """Of the attempt that this log is the first of. Raises InputError."""
    folder, tried = stored.parts(first_rank.view.log), 0
    while (stop := layout.last(stream.names_in(str(folder)), stored.SUMMARY_SUFFIX)) > tried:
        file, tried = Path(layout.numbered(str(folder), stop, stored.SUMMARY_SUFFIX)), stop
        try:
            return _decoded(stored.inflated(file, MAX_BYTES), file)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):  # or a later one has replaced it
                raise InputError(f"{folder}: {error.strerror}") from error
    return None


def write(first_rank: Log, summary: Stored) -> None:
    """Each holds all that the ones before did, so two writers do each other no harm."""
    folder = stored.parts(first_rank.view.log)
    file = layout.numbered(str(folder), summary.stop, stored.SUMMARY_SUFFIX)
    content = msgspec.json.encode(summary, enc_hook=_plain)
    if len(content) > MAX_BYTES:
        raise OSError(errno.EFBIG, "the summary is too large")
    _decoded(content, Path(file))  # detail will go on the strength of it
    folder.mkdir(exist_ok=True)
    files.write(file, gzip.compress(content, 6, mtime=0))
    for stop in layout.numbers(os.listdir(folder), stored.SUMMARY_SUFFIX):
        if stop < summary.stop:
            files.remove(layout.numbered(str(folder), stop, stored.SUMMARY_SUFFIX))


def _plain(number: Any) -> Any:
    return number.item()


def _decoded(content: bytes, file: Path) -> Stored:
    try:
        if (version := msgspec.json.decode(content, type=_Versioned).version) > VERSION:
            raise NewerSummaryError(
                f"{file}: summary version {version} is newer than this tracecorr reads "
                f"(up to {VERSION}); upgrade tracecorr"
            )
        found = msgspec.json.decode(content, type=Stored)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: it is damaged ({error})") from error
    if not _is_sound(found):
        raise InputError(f"{file}: it is damaged (its lists do not fit each other)")
    return found


def _is_sound(found: Stored) -> bool:
    blocks, lags = found.blocks, found.lags
    alike: list[list[Any]] = [[lags.roles, lags.excess_ns], [lags.steps, *lags.excess_ns]]
    alike.append([blocks.first, blocks.last, blocks.start_ns, blocks.end_ns])
    alike[-1] += [each.sums for each in blocks.series]
    for level in found.memory.levels:
        alike.append([level.time_ns, level.values])
    widths = min(blocks.width, found.memory.width_ns, len(found.windows)) > 0
    return widths and all(len(set(map(len, lists))) == 1 for lists in alike)
