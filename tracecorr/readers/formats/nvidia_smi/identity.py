"""Which GPU each line of a log is of."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import group_ids, ordinals
from tracecorr.errors import InputError
from tracecorr.model.gpu_log import SECOND
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.nvidia_smi import fields

# nvidia-smi stamps the GPUs of one sweep within this long of each other.
SWEEP_GAP_NS = SECOND // 4


def indices(table: pa.Table) -> Ints:
    """NULL for a cell that is no index. Without the column, 0."""
    cells = texts(table, fields.INDEX, absent="0")
    found = (
        re.fullmatch(r"(?i)(?:gpu|cuda)?[ :]?([0-9]{1,6})(?:[.,]0+)?", c) for c in cells.values
    )
    return np.array([int(each[1]) if each else NULL for each in found], np.int64)[cells.codes]


def texts(table: pa.Table, name: str, absent: str = "") -> columns.Categorical:
    if name not in table.column_names:
        return columns.Categorical(np.zeros(len(table), np.int64), [absent])
    return columns.categorical(table, name)


def text(cells: columns.Categorical, row: int) -> str | None:
    cell = cells.values[cells.codes[row]]
    return None if cell in ("", "-", "N/A") or cell.startswith("[") else cell


def numbers(
    path: Path, table: pa.Table, rows: Ints, time: Ints | None, warnings: list[RunWarning]
) -> Ints:
    """Of one host's rows. Negative for a row that cannot be told."""
    if fields.INDEX in table.column_names:
        return indices(table)[rows]
    for cells in (texts(table, fields.UUID), texts(table, fields.BUS)):
        if text(cells, rows[0]):  # nvidia-smi lists GPUs in the order of their index
            return group_ids(cells.codes[rows])
    if time is None:
        warnings += warn("gpus_unnamed", f"{path.name} was taken for one GPU's")
        return np.zeros(len(rows), np.int64)
    return _by_sweep(path, time[rows], warnings)


def _by_sweep(path: Path, time: Ints, warnings: list[RunWarning]) -> Ints:
    """Where nothing names the GPU, rows that come in bursts are one sweep over several."""
    gaps, one = np.abs(np.diff(time)), np.zeros(len(time), np.int64)
    if not len(gaps) or np.quantile(gaps, 0.25) > SWEEP_GAP_NS:
        return one
    pause = np.quantile(gaps, 0.97, method="higher") / 2
    # A lone sweep has no pause to go by.
    lone = len(time) <= 16 and pause < SWEEP_GAP_NS / 10
    sweep = one if lone else np.append(0, np.cumsum(gaps > min(pause, 2 * SWEEP_GAP_NS)))
    size = np.bincount(sweep)[sweep]
    usual = int(np.bincount(size).argmax())
    whole = size == usual
    if usual == 1:
        return one
    if usual > 16 or whole.mean() < 0.8:
        if np.median(gaps) > SWEEP_GAP_NS / 10:
            warnings += warn("gpus_unnamed", f"{path.name} was taken for one GPU's")
            return one
        raise InputError(f"{path}: it seems to mix GPUs and does not name them; query index too")
    warnings += warn("gpus_unnamed", f"{path.name} was taken to list {usual} GPUs in turn")
    warnings += warn("lines_skipped", f"incomplete sweeps in {path.name}", int((~whole).sum()))
    return np.where(whole, ordinals(sweep), -1)
