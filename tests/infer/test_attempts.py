from pathlib import Path

import pytest

from tracecorr import InputError
from tracecorr.infer.attempts import Recording, choose, group

S = 10**9


def contents(recordings):
    return [sorted(each.content for each in attempt) for attempt in group(recordings)]


def of_one_job(**starts):
    """A name is a letter for the attempt, and then the rank."""
    return [Recording(name, at * S, "job", [int(name[1])]) for name, at in starts.items()]


def test_restarts_are_told_apart_on_clocks_that_differ_by_more_than_an_attempt_lasts():
    assert contents(of_one_job(a0=0, b0=10, a1=500, b1=510)) == [["a0", "a1"], ["b0", "b1"]]


def test_a_rank_that_missed_an_attempt_joins_the_nearest():
    assert contents(of_one_job(a0=0, b1=99, b0=100)) == [["a0"], ["b0", "b1"]]


def test_recordings_of_no_known_job_belong_together_if_they_overlap():
    spans = {"a": (0, 10), "b": (5, 15), "c": (20, 30)}
    found = [Recording(name, start, end_ns=end) for name, (start, end) in spans.items()]
    assert contents(found) == [["a", "b"], ["c"]]


def test_the_latest_is_chosen_unless_the_fullest_or_another_is_asked_for():
    found, where = of_one_job(a0=0, a1=1, b0=100), Path("runs")
    chosen, [warning] = choose(found, None, where)
    assert (chosen, "--attempt selects 0 (2 ranks)" in warning.message) == (["b0"], True)
    assert choose(found, None, where, fullest=True)[0] == choose(found, 0, where)[0] == ["a0", "a1"]
    with pytest.raises(InputError, match="runs: there is no attempt 2"):
        choose(found, 2, where)
