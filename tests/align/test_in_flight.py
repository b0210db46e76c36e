"""A running job's latest collectives may be yet to get their partners. Older ones may not."""

from dataclasses import replace

import pytest

from testkit.simulated.programs import ddp
from testkit.simulated.simulation import Simulation
from tracecorr.align.matching.matcher import match
from tracecorr.arrays import columns


@pytest.mark.parametrize(
    ("status", "lacking", "stopped", "warns"),
    [
        ("running", range(7, 10), True, False),
        ("completed", range(7, 10), True, True),
        ("running", range(3, 4), False, True),
        ("running", range(3, 10), False, True),
    ],
)
def test_only_what_a_rank_has_passed_lacks_a_partner(status, lacking, stopped, warns):
    run = Simulation(2, 10, ddp(2)).run()

    def without(table):
        rank, step = columns.ints_of(table, "rank", "step")
        return columns.take(table, (rank == 0) | (step < lacking.start) | (step >= lacking.stop))

    steps = without(run.steps) if stopped else run.steps
    run = match(
        replace(run, status=status, steps=steps, communications=without(run.communications))
    )
    assert ("unmatched_collectives" in [each.code for each in run.warnings]) == warns
