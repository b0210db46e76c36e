import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracecorr.arrays.intervals import Intervals, innermost, unshared

spans = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 12)), max_size=12)


def bounds(pairs):
    start, length = np.array(pairs, np.int64).reshape(-1, 2).T
    return start, start + length


@given(spans)
def test_interval_arithmetic_agrees_with_counting_instants(pairs):
    start, end = bounds(pairs)
    instants = {t for a, b in zip(start, end, strict=True) for t in range(a, b)}
    union, times = Intervals.union(start, end), np.arange(-1, 55)
    assert union.total() == unshared(start, end).sum() == len(instants)
    assert union.before(times).tolist() == [sum(t < time for t in instants) for time in times]
    assert (union.holding(times) >= 0).tolist() == [time in instants for time in times]


def test_the_innermost_span_wins():
    start, end = bounds([(0, 10), (0, 4), (2, 1), (4, 2), (20, 0)])
    assert innermost(start, end, np.array([0, 2, 3, 4, 6, 10, 20])).tolist() == [
        1,
        2,
        1,
        3,
        0,
        -1,
        -1,
    ]
