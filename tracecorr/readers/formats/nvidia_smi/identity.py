"""Which GPU each line of a log is of."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import ordinals
from tracecorr.errors import InputError
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.nvidia_smi import fields
from tracecorr.readers.formats.nvidia_smi.stamps import SECOND, Known

# nvidia-smi stamps the GPUs of one sweep within this long of each other.
SWEEP_GAP_NS = SECOND // 4


def indices(table: pa.Table, found: dict[str, fields.Column]) -> Ints:
    if fields.INDEX not in found:
        return np.zeros(len(table), np.int64)
    cells = columns.categorical(table, str(found[fields.INDEX].place))
    numbers = (
        re.fullmatch(r"(?i)(?:gpu|cuda)?[ :]?([0-9]{1,6})(?:[.,]0+)?", c) for c in cells.values
    )
    return np.array([int(each[1]) if each else NULL for each in numbers], np.int64)[cells.codes]


def texts(table: pa.Table, found: dict[str, fields.Column], name: str) -> columns.Categorical:
    if name not in found:
        return columns.Categorical(np.zeros(len(table), np.int64), [""])
    return columns.categorical(table, str(found[name].place))


def text(cells: columns.Categorical, row: int) -> str | None:
    cell = cells.values[cells.codes[row]]
    return None if cell in ("", "-", "N/A") or cell.startswith("[") else cell


def unnumbered(table: pa.Table, found: dict[str, fields.Column], rows: Ints) -> Ints | None:
    """nvidia-smi lists GPUs in the order of their index."""
    for cells in (texts(table, found, name) for name in (fields.UUID, fields.BUS)):
        if text(cells, rows[0]):
            number: Ints = np.unique(cells.codes[rows], return_inverse=True)[1]
            return number
    return None


def by_sweep(path: Path, time: Ints, known: Known, warnings: list[RunWarning]) -> Ints:
    """Where nothing names the GPU, rows that come in bursts are one sweep over several."""
    gaps, one = np.abs(np.diff(time)), np.zeros(len(time), np.int64)
    if not known:
        warnings += warn("gpus_unnamed", f"{path.name} was taken for one GPU's")
    if not known or not len(gaps) or np.quantile(gaps, 0.25) > SWEEP_GAP_NS:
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
