"""Finds the timings table in a CSV or Parquet file, and gives its cells untouched."""

from __future__ import annotations

import codecs
import csv
import gzip
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from tracecorr.model.errors import InputError
from tracecorr.model.schemas import NAME

TIMES = ("start_s", "duration_s")
REQUIRED = ("rank", "name", *TIMES)
COLUMNS = (*REQUIRED, "kind", "step", "group", "peer", "bytes", "host")
HEAD_BYTES = 1 << 16
HEAD_LINES = 20
THREADED_BYTES = 1 << 24
MAX_ROWS = 50_000_000
_UNREADABLE = (OSError, EOFError, zlib.error, UnicodeError, pa.ArrowException)


class Cells(NamedTuple):
    """The known columns, by their proper names. `first_row` numbers rows as an editor would."""

    path: Path
    table: pa.Table
    first_row: int


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    encoding: str


def recognise(path: Path) -> bool:
    """A table that lacks a column or two counts, so that it is told which."""
    try:
        if _starts(path, b"PAR1"):
            import pyarrow.parquet as pq

            return _resembles(list(map(_proper, pq.read_schema(path).names)))
        return _header(path) is not None
    except _UNREADABLE:
        return _starts(path, b"PAR1")


def cells(path: Path) -> Cells:
    try:
        table, first_row = _parquet(path) if _starts(path, b"PAR1") else _csv(path)
    except _UNREADABLE as error:
        raise InputError(f"{path}: it is cut off or damaged ({error})") from error
    names = list(map(_proper, table.column_names))
    if missing := [name for name in REQUIRED if name not in names]:
        raise InputError(
            f"{path}: a timings table needs the columns {', '.join(REQUIRED)}; "
            f"this one lacks {', '.join(missing)}"
        )
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise InputError(f"{path}: it has two columns named {twice[0]}")
    known = [at for at, name in enumerate(names) if name in COLUMNS]
    return Cells(path, table.rename_columns(names).select(known), first_row)


def _parquet(path: Path) -> tuple[pa.Table, int]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(path)
    if file.metadata.num_rows > MAX_ROWS:
        raise InputError(f"{path}: it has more than {MAX_ROWS:,} rows; give fewer steps")
    return file.read(), 1


def _csv(path: Path) -> tuple[pa.Table, int]:
    from pyarrow import csv as arrow_csv

    header = _header(path)
    if header is None:
        raise InputError(f"{path}: it changed while it was read")
    ragged = []

    def skip(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(f"{header.separator} \t\x1a"):
            ragged.append(row)
        return "skip"

    places = [str(at) for at in range(len(header.names))]
    kinds = [pa.string() if name in TIMES else NAME for name in header.names]

    def read(careful: bool) -> pa.Table:
        with pa.input_stream(path, "gzip" if _starts(path, b"\x1f\x8b") else None) as stream:
            return arrow_csv.read_csv(
                stream,
                arrow_csv.ReadOptions(
                    skip_rows=header.line + 1,
                    column_names=places,
                    encoding=header.encoding,
                    use_threads=not careful,
                ),
                arrow_csv.ParseOptions(
                    delimiter=header.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=skip if careful else None,
                ),
                arrow_csv.ConvertOptions(column_types=dict(zip(places, kinds, strict=True))),
            )

    # Threads are quicker, but do not know a row's number.
    try:
        table = read(careful=header.encoding != "utf8" or path.stat().st_size < THREADED_BYTES)
    except pa.ArrowInvalid:
        table = read(careful=True)
    if ragged:
        row = ragged[0]
        raise InputError(
            f"{path}: row {row.number} has {row.actual_columns} cells, "
            f"and the header has {row.expected_columns}"
        )
    return table.rename_columns(header.names), header.line + 2


def _header(path: Path) -> _Header | None:
    with gzip.open(path) if _starts(path, b"\x1f\x8b") else path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    encoding = "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf8"
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeError:
        encoding, text = "latin-1", head.decode("latin-1")
    if text.lstrip("\ufeff \r\n").startswith(("{", "[")):
        return None
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text)[:HEAD_LINES]):
        for separator in ",;\t|":
            row = csv.reader([line.lstrip("\ufeff").replace("\0", "")], delimiter=separator)
            names = list(map(_proper, next(row, [])))
            if _resembles(names):
                return _Header(number, separator, names, encoding)
    return None


def _resembles(names: list[str]) -> bool:
    return "rank" in names and ("start_s" in names or "duration_s" in names)


def _proper(name: str) -> str:
    return name.strip().strip('"').lower().replace(" ", "_")


def _starts(path: Path, magic: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(magic)) == magic
    except OSError:
        return False
