"""Which steps are timed."""

import collections

import pytest

from tracecorr_collectors.schedule import is_timed


def timed_steps(stop, period):
    return [step for step in range(stop) if is_timed(step, period)]


def test_each_block_has_one_timed_step_which_shorter_periods_share():
    for period in (1, 2, 4, 8, 16, 32, 64):
        steps = timed_steps(1024, period)
        assert [step // period for step in steps] == list(range(1024 // period))
        assert all(is_timed(step, max(period // 2, 1)) for step in steps)


@pytest.mark.parametrize("rhythm", [2, 3, 10, 16, 32])
def test_a_periodic_fault_falls_on_its_share_of_the_timed_steps(rhythm):
    hits = collections.Counter(step % rhythm for step in timed_steps(200 * rhythm * 16, 16))
    assert all(150 < hits[phase] < 250 for phase in range(rhythm))
