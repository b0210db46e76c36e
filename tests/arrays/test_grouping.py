"""The quick ways to sort and group, against NumPy's plain ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracecorr.arrays import grouping
from tracecorr.arrays.columns import NULL

ROWS = grouping.FEW_ROWS + 7_000
KEYS = {
    "constant": lambda random: np.full(ROWS, 7),
    "flags": lambda random: random.random(ROWS) < 0.5,
    "few": lambda random: random.integers(-3, 5, ROWS).astype(np.int32),
    "many": lambda random: random.integers(0, 3_000, ROWS),
    "sparse": lambda random: random.integers(0, 50, ROWS) * 10**7,
    "sorted": lambda random: np.sort(random.integers(0, 900, ROWS)),
    "two runs": lambda random: np.tile(np.arange(ROWS // 2), 2),
    "times": lambda random: random.integers(0, 2_000, ROWS) * 10**15,
    "nulls": lambda random: np.where(random.random(ROWS) < 0.3, NULL, random.integers(0, 9, ROWS)),
    "all null": lambda random: np.full(ROWS, NULL),
    "extremes": lambda random: random.choice([NULL, NULL + 1, -1, 0, -(NULL + 1)], ROWS),
    "whole floats": lambda random: random.integers(-99, 99, ROWS).astype(float),
    "floats": lambda random: random.normal(size=ROWS),
}
kinds, seeds = st.sampled_from(list(KEYS)), st.integers(0, 99)


def drawn(names, seed):
    random = np.random.default_rng(seed)
    return [KEYS[name](random) for name in names]


@given(st.lists(kinds, min_size=1, max_size=4), seeds)
def test_rows_are_ordered_and_grouped_by_any_keys(names, seed):
    keys = drawn(names, seed)
    order = np.lexsort(keys[::-1])
    assert (grouping.order_by(*keys) == order).all()
    ids = np.cumsum(grouping.run_starts(*(key[order] for key in keys))) - 1
    assert (grouping.group_ids(*keys)[order] == ids).all()
    assert all(map(np.array_equal, keys, drawn(names, seed))), "a key was changed"


@pytest.mark.parametrize("groups", ["few", "many"])
@pytest.mark.parametrize("kind", KEYS)
def test_quantiles_by_group(groups, kind):
    key, values = drawn([groups, kind], 0)
    ids = grouping.group_ids(key)
    counts = np.bincount(ids)
    expected = values[np.lexsort((values, ids))][np.cumsum(counts) - counts + (counts - 1) // 4]
    assert (grouping.group_quantile(ids, values, 0.25) == expected).all()


@given(st.lists(kinds.filter(lambda kind: "fl" not in kind), min_size=2, max_size=2), seeds)
def test_searches(names, seed):
    values, wanted = (each.astype(np.int64) for each in drawn(names, seed))
    ordered = np.unique(values)
    for side in ("left", "right"):
        assert (grouping.search(ordered, wanted, side) == ordered.searchsorted(wanted, side)).all()
    assert (grouping.among(wanted, values) == np.isin(wanted, values)).all()
    at = grouping.find(ordered, wanted)
    assert ((at >= 0) == np.isin(wanted, ordered[ordered != NULL])).all()
    assert (ordered[at[at >= 0]] == wanted[at >= 0]).all()
