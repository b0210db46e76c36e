"""Grouping and look-ups on NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from tracecorr.arrays.columns import NULL, Bools, Floats, Ints

# Below this many rows, NumPy's general sorts are quicker than preparing keys for better ones.
FEW_ROWS = 2_000
_PACKED_BITS = 63
_LARGE_GROUP = 100
_FEW_RUNS = 16
_SEARCHED_AT_ONCE = 1 << 13


def pick(values: npt.NDArray[Any], rows: Ints, default: Any = NULL) -> npt.NDArray[Any]:
    """values[rows], with the default where a row is out of range."""
    if not len(values):
        return np.full(rows.shape, default, values.dtype)
    return np.where((rows >= 0) & (rows < len(values)), values.take(rows, mode="clip"), default)


def find(ordered: Ints, wanted: Ints) -> Ints:
    """Where each wanted value stands in a sorted array, or -1."""
    if len(wanted) > max(len(ordered), FEW_ROWS) and _counts_up(ordered):
        first, last = ordered[[0, -1]].astype(np.int64)
        return np.where((wanted >= first) & (wanted <= last), wanted - first, -1)
    at = search(ordered, wanted)
    return np.where((pick(ordered, at) == wanted) & (wanted != NULL), at, -1)


def search(ordered: Ints, wanted: Ints, side: Literal["left", "right"] = "left") -> Ints:
    """np.searchsorted, about twice as fast when neighbouring queries are close in value."""
    if wanted.size <= _SEARCHED_AT_ONCE or wanted.ndim > 1:
        return np.searchsorted(ordered, wanted, side)
    found = np.empty(len(wanted), np.int64)
    for first in range(0, len(wanted), _SEARCHED_AT_ONCE):
        rows = slice(first, first + _SEARCHED_AT_ONCE)
        some = wanted[rows]
        low, high = ordered.searchsorted([some.min(), some.max()], side)
        np.add(ordered[low:high].searchsorted(some, side), low, out=found[rows])
    return found


def among(values: Ints, wanted: Ints) -> Bools:
    """np.isin, which is slow where it must hash millions of times."""
    ordered = distinct(wanted)
    found: Bools = (find(ordered, values) >= 0) | ((values == NULL) & (NULL in ordered[:1]))
    return found


def _counts_up(ordered: Ints) -> bool:
    return len(ordered) > 0 and ordered[0] != NULL and bool((np.diff(ordered) == 1).all())


def selection(chosen: Bools) -> Ints | slice:
    """An index for these rows. Where that is all of them, it copies nothing."""
    return slice(None) if chosen.all() else np.flatnonzero(chosen)


def run_starts(*ordered: npt.NDArray[Any]) -> Bools:
    """True for each row that differs from the one before."""
    starts = np.zeros(len(ordered[0]), bool)
    starts[:1] = True
    for key in ordered:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def order_by(*keys: npt.NDArray[Any]) -> Ints:
    """The rows in order of the first key, then the second; rows that tie keep their order."""
    rows = len(keys[0])
    if rows < FEW_ROWS or any(key.dtype.kind == "f" for key in keys):
        return np.lexsort(keys[::-1])
    if _ascends(*keys):
        return np.arange(rows)
    bits = rows.bit_length()
    limit, parts = 1 << (_PACKED_BITS - bits), list[tuple[Ints, int]]()
    for key, size in _from_zero(keys, limit):
        if parts and parts[-1][1] * size <= limit:
            parts[-1] = _joined(*parts[-1], key, size)
        else:
            parts.append((key, size))
    order: Ints | None = None
    for part, size in reversed(parts):
        key = part if order is None else part[order]
        if _ascends(key):
            continue
        if size > limit or np.count_nonzero(key[1:] < key[:-1]) < _FEW_RUNS:
            within = np.argsort(key, kind="stable")
        else:  # sorting values is several times quicker than sorting by them
            within = key << bits
            within |= np.arange(rows)
            within.sort()
            within &= (1 << bits) - 1
        order = within if order is None else order[within]
    return np.arange(rows) if order is None else order


def group_ids(*keys: npt.NDArray[Any]) -> Ints:
    """Numbers the distinct combinations of the keys from 0, in sorted order."""
    rows = len(keys[0])
    if rows >= FEW_ROWS and not any(key.dtype.kind == "f" for key in keys):
        # While the combinations are few enough to have a slot each, they need no sort.
        limit, ids, size = 4 * rows, np.zeros(rows, np.int64), 1
        parts = _from_zero(keys, limit)
        for key, own in parts:
            if size * own > limit and size > 1:
                ids, size = _counted(ids, size)
            if size * own > limit:
                keys = ids, key, *(later for later, _ in parts)
                break
            ids, size = _joined(ids, size, key, own)
        else:
            return _counted(ids, size)[0]
    order = order_by(*keys)
    ids = np.empty(rows, np.int64)
    ids[order] = np.cumsum(run_starts(*(key[order] for key in keys))) - 1
    return ids


def _ascends(*keys: Ints) -> bool:
    tied = np.ones(len(keys[0]) - 1, bool)
    for key in keys:
        if ((key[1:] < key[:-1]) & tied).any():
            return False
        tied &= key[1:] == key[:-1]
    return True


def _from_zero(keys: Sequence[npt.NDArray[Any]], limit: int) -> Iterator[tuple[Ints, int]]:
    """Copies of the keys that vary, from 0 to below a size; past the limit, the key as it is."""
    for key in keys:
        low, high = int(key.min()), int(key.max())
        if low == NULL < high:
            low = int(key.min(where=key != NULL, initial=high)) - 1
            key = np.maximum(key, low)
        if (size := high - low + 1) > 1:
            yield key if size > limit else np.subtract(key, low, dtype=np.int64), size


def _joined(first: Ints, size: int, second: Ints, own: int) -> tuple[Ints, int]:
    if size == 1:
        return second, own
    first *= own
    first += second
    return first, size * own


def _counted(key: Ints, size: int) -> tuple[Ints, int]:
    used = np.zeros(size, bool)
    used[key] = True
    values = np.flatnonzero(used)
    if len(values) == size:
        return key, size
    numbers = np.empty(size, np.int64)
    numbers[values] = np.arange(len(values))
    return numbers[key], len(values)


def distinct(values: Ints) -> Ints:
    """In order."""
    if len(values) >= FEW_ROWS and values.min() >= 0 and values.max() < len(values):
        return np.flatnonzero(np.bincount(values))
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


def split_by(rows: Ints, key: Ints) -> list[Ints]:
    """The rows that share each key, in their order; `key` covers the whole table."""
    rows = rows[order_by(key[rows])]
    return np.split(rows, np.flatnonzero(run_starts(key[rows]))[1:]) if len(rows) else []


def ordinals(ids: Ints) -> Ints:
    """For each row, how many earlier rows share its id."""
    order = order_by(ids)
    position = np.arange(len(ids))
    counted = np.empty(len(ids), np.int64)
    counted[order] = position - np.maximum.accumulate(position * run_starts(ids[order]))
    return counted


def group_sum(ids: Ints, values: npt.NDArray[Any], size: int) -> Floats:
    """Rows with a negative id are left out."""
    if ids.min(initial=0) >= 0:
        return np.bincount(ids, values, size).astype(np.float64, copy=False)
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
    if len(ids) > _LARGE_GROUP * len(counts) > 0:
        groups = np.split(values[order_by(ids)], np.cumsum(counts)[:-1])
        return np.array([np.partition(own, at)[at] for own, at in zip(groups, within, strict=True)])
    wanted = np.cumsum(counts) - counts + within
    if len(ids) >= FEW_ROWS and (values.dtype.kind == "i" or (values == np.rint(values)).all()):
        low, high = values.min(), values.max()
        if max(-float(low), float(high)) * len(counts) < 1 << (_PACKED_BITS - 2):
            size = int(high) - int(low) + 1
            packed = np.sort(ids * size + (values.astype(np.int64, copy=False) - int(low)))
            return (packed[wanted] % size + int(low)).astype(values.dtype, copy=False)  # type: ignore[no-any-return]
    order = np.argsort(values)
    return values[order[order_by(ids[order])[wanted]]]


def group_lower_median(ids: Ints, values: npt.NDArray[Any]) -> npt.NDArray[Any]:
    return group_quantile(ids, values, 0.5)
