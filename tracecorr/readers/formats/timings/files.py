"""Finds the timings table in a CSV or Parquet file, and gives its cells untouched."""

from __future__ import annotations

import contextlib
import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from tracecorr.errors import InputError, memory
from tracecorr.model.schemas import NAME
from tracecorr.readers.io import decoding, limits, stream

TIMES = ("start_s", "duration_s")
REQUIRED = ("rank", "name", *TIMES)
COLUMNS = (*REQUIRED, "kind", "step", "group", "peer", "bytes", "host")
HEAD_BYTES = 1 << 16
HEAD_LINES = 20
THREADED_BYTES = 1 << 24
MAX_ROWS = 50_000_000
MAX_BYTES = 16 << 30
MAX_LINE_BYTES = 1 << 20
# Rows of Parquet read at once. Where each may repeat a long text, only a few.
BATCH, TEXT_BATCH = 1 << 17, 1 << 8
_ADVICE = "give fewer steps"
_UNREADABLE = (OSError, UnicodeError, pa.ArrowException)


class Cells(NamedTuple):
    """The known columns, by their proper names. `first_row` numbers rows as an editor would."""

    path: Path
    table: pa.Table
    first_row: int


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def recognise(path: Path) -> bool:
    """A table that lacks a column or two counts, so that it is told which."""
    if not _is_parquet(path):
        return _header(path) is not None
    import pyarrow.parquet as pq

    try:
        with pa.OSFile(os.fsencode(path)) as file:
            return _resembles(list(map(_proper, pq.read_schema(file).names)))
    except _UNREADABLE:
        return True


def cells(path: Path) -> Cells:
    try:
        return _parquet(path) if _is_parquet(path) else _csv(path)
    except (MemoryError, *_UNREADABLE) as error:
        if memory.exhausted(error):
            raise memory.ReadingError(path) from error
        raise InputError(f"{path}: it is cut off or damaged ({error})") from error


def _known(path: Path, names: Sequence[str]) -> list[int]:
    """The places of our columns. The others are never read."""
    if missing := [name for name in REQUIRED if name not in names]:
        raise InputError(
            f"{path}: a timings table needs the columns {', '.join(REQUIRED)}; "
            f"this one lacks {', '.join(missing)}"
        )
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise InputError(f"{path}: it has two columns named {twice[0]}")
    return [at for at, name in enumerate(names) if name in COLUMNS]


def _check_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path}: it has more than {MAX_ROWS:,} rows; {_ADVICE}")


def _parquet(path: Path) -> Cells:
    import pyarrow.parquet as pq

    with pa.OSFile(os.fsencode(path)) as source:
        file, stored = pq.ParquetFile(source), source.size()
        metadata, schema = file.metadata, file.schema_arrow
        fields = [schema.field(at) for at in _known(path, list(map(_proper, schema.names)))]
        for field in fields:
            if pa.types.is_nested(field.type) or pa.types.is_fixed_size_binary(field.type):
                what = f"the column {_proper(field.name)} holds {field.type}"
                raise InputError(f"{path}: {what}, not numbers or text")
        names = [field.name for field in fields]
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        _check_rows(path, sum(group.num_rows for group in groups))
        places = [at for at in range(len(file.schema)) if file.schema.column(at).path in names]
        chunks = [group.column(at) for group in groups for at in places]
        limits.check_expansion(path, sum(each.total_uncompressed_size for each in chunks), stored)

        # As a dictionary, a text takes its room once. Arrow cannot read the delta encodings so.
        texts = [each for each in chunks if each.physical_type == "BYTE_ARRAY"]
        plain = {
            each.path_in_schema
            for each in texts
            if _proper(each.path_in_schema) in TIMES or "DELTA" in str(each.encodings)
        }
        coded = {each.path_in_schema for each in texts} - plain
        file = pq.ParquetFile(source, metadata=metadata, read_dictionary=coded)
        batches, size = [], 0
        for batch in file.iter_batches(TEXT_BATCH if plain else BATCH, columns=names):
            size += batch.get_total_buffer_size()
            limits.check_expansion(path, size, stored)
            batches.append(batch)
    table = pa.Table.from_batches(batches) if batches else pa.schema(fields).empty_table()
    return Cells(path, table.rename_columns(list(map(_proper, table.column_names))), 1)


def _valid(blocks: Iterable[bytes]) -> Iterator[bytes]:
    return map(str.encode, decoding.as_text(blocks, decoding.LATIN_1))


def _measured(path: Path, header: _Header) -> int:
    """The size of a CSV's text. A pass that keeps nothing finds what is past a limit."""
    blocks = stream.Stream(path, MAX_BYTES, _ADVICE)
    size = rows = line = 0
    for block in _valid(blocks):
        end = b"\n" if b"\n" in block else b"\r"
        size, rows = size + len(block), rows + block.count(end)
        _check_rows(path, rows - header.line - 1)
        first = block.find(end)
        if line + (first if first >= 0 else len(block)) > MAX_LINE_BYTES:
            raise InputError(f"{path}: row {rows + 1} is over {MAX_LINE_BYTES >> 20} MiB long")
        line = len(block) - block.rfind(end) - 1 if first >= 0 else line + len(block)
    if blocks.damaged:
        raise InputError(f"{path}: its compression is cut off or damaged")
    return size


def _text(path: Path, size: int) -> pa.NativeFile:
    """Arrow's own kind of file: its threads may go on reading while Python exits."""
    file, head = pa.OSFile(os.fsencode(path)), stream.head(path)
    if file.size() == size and file.read(len(head)) == head:
        file.seek(0)
        return file
    text = pa.BufferOutputStream()
    for block in _valid(stream.Stream(path, MAX_BYTES, _ADVICE)):
        text.write(block)
    return pa.BufferReader(text.getvalue())


def _csv(path: Path) -> Cells:
    from pyarrow import csv as arrow_csv

    header = _header(path)
    if header is None:
        raise InputError(f"{path}: it changed while it was read")
    known, size = _known(path, header.names), _measured(path, header)
    ragged: list[arrow_csv.InvalidRow] = []

    def skip(row: arrow_csv.InvalidRow) -> str:
        if not row.text.strip(f"{header.separator} \t\x1a"):
            return "skip"
        ragged.append(row)
        return "error"

    kinds = {str(at): pa.string() if header.names[at] in TIMES else NAME for at in known}

    def read(careful: bool) -> pa.Table:
        return arrow_csv.read_csv(
            _text(path, size),
            arrow_csv.ReadOptions(
                skip_rows=header.line + 1,
                column_names=[str(at) for at in range(len(header.names))],
                use_threads=not careful,
            ),
            arrow_csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip if careful else None,
            ),
            arrow_csv.ConvertOptions(column_types=kinds, include_columns=list(kinds)),
        )

    table = None
    # Threads are quicker, but do not know a row's number.
    if size >= THREADED_BYTES:
        with contextlib.suppress(pa.ArrowInvalid):
            table = read(careful=False)
    try:
        table = read(careful=True) if table is None else table
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}: row {row.number} has {row.actual_columns} cells, "
            f"and the header has {row.expected_columns}"
        ) from error
    return Cells(path, table.rename_columns([header.names[at] for at in known]), header.line + 2)


def _header(path: Path) -> _Header | None:
    text = "".join(decoding.as_text([stream.head(path)[:HEAD_BYTES]]))
    if text.lstrip().startswith(("{", "[")):
        return None
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text)[:HEAD_LINES]):
        for separator in ",;\t|":
            row = csv.reader([line.lstrip("\ufeff").replace("\0", "")], delimiter=separator)
            names = list(map(_proper, next(row, [])))
            if _resembles(names):
                return _Header(number, separator, names)
    return None


def _resembles(names: list[str]) -> bool:
    return "rank" in names and ("start_s" in names or "duration_s" in names)


def _proper(name: str) -> str:
    return name.strip().strip('"').lower().replace(" ", "_")


def _is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError:
        return False
