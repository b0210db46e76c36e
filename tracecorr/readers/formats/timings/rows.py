"""The cells of a timings table as checked numbers and names."""

from __future__ import annotations

import contextlib
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Categorical, Floats, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.errors import InputError
from tracecorr.model.schemas import NAME
from tracecorr.readers.formats.timings.files import COLUMNS, TIMES, Cells
from tracecorr.text.wording import MAX_RANK

KINDS = ("compute", "collective", "send", "recv")
# Nanoseconds must fit 64 bits, with room for sums.
MAX_SECONDS = 4e9
ROWS = pa.schema(
    {
        **dict.fromkeys(("rank", "step", "peer", "bytes", "start_ns", "end_ns"), pa.int64()),
        **dict.fromkeys(("name", "kind", "group", "host"), NAME),
    }
)
_MISSING = ("", "nan", "na", "n/a", "<na>", "null", "none", "#n/a")
_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
# In a count, these may be thousands or decimals.
_AMBIGUOUS = r"^\d{1,3}[.,]\d{3}$"
_GROUPED = r"^\d{1,3}([.,' \x{a0}\x{202f}]\d{3})+([.,]\d+)?$"
_HAS_THOUSANDS = "has a thousands separator; save the numbers without"


def rows(cells: Cells) -> pa.Table:
    """Raises InputError for the first cell that cannot mean what its column says."""
    parser = _Parser(cells)
    rank = parser.whole("rank", MAX_RANK)
    start, duration = parser.number("start_s"), parser.number("duration_s")
    name, kind = parser.text("name"), parser.kinds()
    for column, absent in (
        ("rank", rank == NULL),
        ("name", name.codes < 0),
        ("start_s", np.isnan(start)),
        ("duration_s", np.isnan(duration)),
    ):
        parser.refuse(absent, column, "is empty")
    parser.refuse(duration < 0, "duration_s", "is negative")
    for column, values in (("start_s", start), ("duration_s", duration)):
        parser.refuse(np.abs(values) > MAX_SECONDS, column, "is too large to be in seconds")
    paired = kind.among("send", "recv")
    peer = parser.whole("peer", MAX_RANK, paired)
    parser.refuse(paired & (peer == NULL), "peer", "is empty, and a send or recv needs one")
    parser.refuse(paired & (peer == rank), "peer", "is the rank itself")
    if not parser.used.any():
        raise InputError(f"{cells.path}: the timings table has no rows")
    start_ns = _nanoseconds(start)
    table = columns.table(
        ROWS,
        len(rank),
        rank=rank,
        step=parser.whole("step", 1 << 53),
        peer=peer,
        bytes=parser.whole("bytes", 1 << 53, ~kind.among("compute")),
        start_ns=start_ns,
        # Work that took no time still counts in the mean of its name.
        end_ns=start_ns + np.maximum(_nanoseconds(duration), 1),
        name=name,
        kind=kind,
        group=parser.text("group"),
        host=parser.text("host"),
    )
    return columns.take(table, parser.used)


def _nanoseconds(seconds: Floats) -> Ints:
    fraction, whole = np.modf(np.where(np.abs(seconds) <= MAX_SECONDS, seconds, 0))
    exact: Ints = whole.astype(np.int64) * 10**9 + np.rint(fraction * 1e9).astype(np.int64)
    return exact


def _found(strings: pa.Array, pattern: str) -> Bools:
    return columns.from_arrow(pc.match_substring_regex(strings, pattern), pa.int8(), np.int8, 0) > 0


def _as_floats(table: pa.Table, column: str) -> Floats | None:
    """None for text that must be looked at. Times nearly all differ, so that would be slow."""
    if column not in table.column_names:
        return np.broadcast_to(np.nan, len(table))
    kind = table[column].type
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    with contextlib.suppress(pa.ArrowInvalid):
        if numeric or (pa.types.is_string(kind) and column in TIMES):
            return columns.floats(table, column)
    return None


def _as_text(cells: Cells, column: str) -> tuple[pa.Array, Ints]:
    """A column's distinct strings, and each row's among them; -1 is null."""
    values = cells.table[column]
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        if not pa.types.is_temporal(values.type):
            if not pa.types.is_dictionary(values.type):
                values = values.cast(pa.string()).dictionary_encode()
            whole = values.unify_dictionaries().combine_chunks()
            strings = pc.utf8_trim_whitespace(whole.dictionary.cast(pa.string()))
            return strings, columns.from_arrow(whole.indices, pa.int32(), np.int32, -1)
    raise InputError(f"{cells.path}: the column {column} holds {values.type}, not numbers or text")


class _Parser:
    def __init__(self, cells: Cells) -> None:
        self._cells, self._size = cells, len(cells.table)
        self._text = cache(partial(_as_text, cells))
        self._floats = {name: _as_floats(cells.table, name) for name in COLUMNS}
        # Empty rows, and the header again where files were joined.
        empty = self._absent("rank")
        for name in cells.table.column_names:
            empty = empty & self._absent(name) if empty.any() else empty
        again = self._matches("rank", r"(?i)^\x{feff}?rank$")
        self.used = ~empty & ~again

    def refuse(self, wrong: Bools, column: str, cause: str) -> None:
        if (wrong & self.used).any():
            row, (path, table, first_row) = int((wrong & self.used).argmax()), self._cells
            value = table[column][row].as_py() if column in table.column_names else None
            shown = "" if value in (None, "") else f" {str(value)[:40]!r}"
            raise InputError(f"{path}: row {first_row + row}: {column}{shown} {cause}")

    def text(self, column: str) -> Categorical:
        if column not in self._cells.table.column_names:
            return Categorical(np.full(self._size, -1), [])
        strings, codes = self._text(column)
        found = columns.categorical(pa.table([strings], [column]), column)
        absent = ("",) if column == "name" else _MISSING
        kept = columns.encoded([None if v.lower() in absent else v for v in found.values])
        return Categorical(pick(pick(kept.codes, found.codes, -1), codes, -1), kept.values)

    def kinds(self) -> Categorical:
        given = self.text("kind")
        known = [KINDS.index(v.lower()) if v.lower() in KINDS else -1 for v in given.values]
        codes = pick(np.array(known, np.int64), given.codes, 0)
        self.refuse(codes < 0, "kind", f"is none of {', '.join(KINDS)}")
        return Categorical(codes, KINDS)

    def number(self, column: str, wanted: Bools | bool = True) -> Floats:
        if (floats := self._floats[column]) is not None:
            return floats if wanted is True else np.where(wanted, floats, np.nan)
        valid = self._matches(column, _NUMBER)
        wrong = wanted & ~valid & ~self._absent(column)
        if wrong.any():
            self.refuse(wrong & self._matches(column, _GROUPED), column, _HAS_THOUSANDS)
            self.refuse(wrong, column, "is not a number")
        # Beside 999.5, a 1,234 is no decimal.
        if (comma := wanted & self._matches(column, ",")).any():
            point = wanted & self._matches(column, r"\.")
            if point.any():
                later = comma if comma.argmax() > point.argmax() else point
                self.refuse(later, column, "mixes decimal points and commas with earlier rows")
        strings, codes = self._text(column)
        sound = pc.if_else(pc.match_substring_regex(strings, _NUMBER), strings, pa.NA)
        values = columns.floats(pa.table([pc.replace_substring(sound, ",", ".")], [column]), column)
        return np.where(wanted, pick(values, codes, np.nan), np.nan)

    def whole(self, column: str, limit: int, wanted: Bools | bool = True) -> Ints:
        values = self.number(column, wanted)
        given = ~np.isnan(values)
        if given.any():
            unclear = self._matches(column, _AMBIGUOUS)
            self.refuse(given & unclear, column, "has a mark that may be for thousands or decimals")
        wrong = given & ((values < 0) | (values >= limit) | (values != np.rint(values)))
        self.refuse(wrong, column, f"is not a whole number from 0 to {limit - 1:,}")
        return np.where(given & ~wrong, values, NULL).astype(np.int64)

    def _matches(self, column: str, pattern: str, null: bool = False) -> Bools:
        if self._floats[column] is not None:
            return np.zeros(self._size, bool)
        strings, codes = self._text(column)
        found = np.append(_found(strings, pattern), null)
        return found[codes] if found.any() else np.zeros(self._size, bool)

    def _absent(self, column: str) -> Bools:
        if (floats := self._floats[column]) is not None:
            return np.isnan(floats)
        return self._matches(column, f"(?i)^({'|'.join(_MISSING)})$", null=True)
