"""Which of a program's own ranges mark its steps, where several are named as if they did."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Categorical, Ints
from tracecorr.arrays.grouping import split_by
from tracecorr.infer import names

# Ranges with an ambiguous name are steps only if they cover this share of their time.
LEAST_COVER = 0.5


def unnumbered(name: str) -> str:
    """The same for "iteration 7" and "iteration 8". But "step1" and "step2" may be stages."""
    return re.sub(r"[\W_]\d+$", "", name)


def loops(name: Categorical, start: Ints, end: Ints) -> list[tuple[str, Ints]]:
    """The rows under each name, numbers aside, the longest-running first. Give them by start."""
    family = columns.encoded(list(map(unnumbered, name.values))).take(name.codes)
    found = []
    for rows in split_by(np.arange(len(start)), family.codes):
        # A function may call itself, and each of a process's threads may mark the same step.
        middle = start[rows] + (end[rows] - start[rows]) // 2
        apart = np.append(True, middle[1:] >= np.maximum.accumulate(end[rows])[:-1])
        found.append((family.values[family.codes[rows[0]]], rows[apart]))
    return sorted(found, key=lambda loop: -(end[loop[1]] - start[loop[1]]).sum())


def chosen(name: Categorical, start: Ints, end: Ints) -> tuple[Ints, Ints | None]:
    """The rows that are steps, and their numbers if the names count up."""
    plain = [re.sub(r"\d+", "0", each) for each in name.values]

    def sure() -> Iterator[Ints]:
        for _, rows in loops(Categorical(name.codes, plain), start, end):
            cover = (end[rows] - start[rows]).sum() / max(end[rows].max() - start[rows[0]], 1)
            if cover >= LEAST_COVER or not names.is_ambiguous(name.values[name.codes[rows[0]]]):
                yield rows

    rows = max(sure(), key=lambda rows: len(rows) > 1, default=np.empty(0, np.int64))
    numbers = np.array([names.step_mark(name.values[at]) for at in name.codes[rows]], np.int64)
    # They start again with each epoch.
    return rows, numbers if (np.diff(numbers, prepend=-1) > 0).all() else None
