"""Grouping and look-ups on NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from tracecorr.model.columns import NULL, Bools, Floats, Ints


def pick(values: npt.NDArray[Any], rows: Ints, default: Any = NULL) -> npt.NDArray[Any]:
    """values[rows], with the default where a row is out of range."""
    inside = (rows >= 0) & (rows < len(values))
    if not len(values):
        return np.full(rows.shape, default, values.dtype)
    return np.where(inside, values[np.where(inside, rows, 0)], default)


def find(ordered: Ints, wanted: Ints) -> Ints:
    """Where each wanted value stands in a sorted array, or -1."""
    at = np.searchsorted(ordered, wanted)
    return np.where((pick(ordered, at) == wanted) & (wanted != NULL), at, -1)


def run_starts(*ordered: npt.NDArray[Any]) -> Bools:
    """True for each row that differs from the one before."""
    starts = np.zeros(len(ordered[0]), bool)
    starts[:1] = True
    for key in ordered:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def group_ids(*keys: npt.NDArray[Any]) -> Ints:
    """Numbers the distinct combinations of the keys from 0, in sorted order."""
    order = np.lexsort(keys[::-1])
    ids = np.empty(len(order), np.int64)
    ids[order] = np.cumsum(run_starts(*(key[order] for key in keys))) - 1
    return ids


def split_by(rows: Ints, key: Ints) -> list[Ints]:
    """The rows that share each key, in their order; `key` covers the whole table."""
    rows = rows[np.argsort(key[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(run_starts(key[rows]))[1:]) if len(rows) else []


def ordinals(ids: Ints) -> Ints:
    """For each row, how many earlier rows share its id."""
    order = np.argsort(ids, kind="stable")
    position = np.arange(len(ids))
    counted = np.empty(len(ids), np.int64)
    counted[order] = position - np.maximum.accumulate(position * run_starts(ids[order]))
    return counted


def group_sum(ids: Ints, values: npt.NDArray[Any], size: int) -> Floats:
    """Rows with a negative id are left out."""
    return np.bincount(np.maximum(ids, -1) + 1, values, size + 1)[1:].astype(np.float64)


def group_max(ids: Ints, values: Ints, size: int) -> Ints:
    highest = np.full(size, NULL)
    np.maximum.at(highest, ids, values)
    return highest


def group_min(ids: Ints, values: Ints, size: int) -> Ints:
    lowest = np.full(size, -(NULL + 1))
    np.minimum.at(lowest, ids, values)
    return lowest


def group_quantile(ids: Ints, values: npt.NDArray[Any], share: float) -> npt.NDArray[Any]:
    """The value at or just below the quantile, for each id from 0 up; none may be missing."""
    counts = np.bincount(ids)
    within = ((counts - 1) * share).astype(np.int64)
    return values[np.lexsort((values, ids))[np.cumsum(counts) - counts + within]]


def group_lower_median(ids: Ints, values: npt.NDArray[Any]) -> npt.NDArray[Any]:
    return group_quantile(ids, values, 0.5)
