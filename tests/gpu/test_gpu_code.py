"""A host that starves its GPU is named by its line. One that only waits for it is not."""

import pytest

import tracecorr

STEPS = "--steps 20 --since 6"


@pytest.mark.parametrize("reading", ["", "--reads-in-forward"])
def test_a_slow_gpu_names_no_line(bed, reading):
    _, run = bed.run(f"ddp {STEPS} --slow-gpu 2 {reading}")
    found = tracecorr.analyze(run).findings
    assert (found[0].ranks, len(run.stack_samples) > 100) == ([2], True)
    assert [code for each in found for code in each.code] == []


def test_a_callback_that_starves_the_gpu_is_named(bed):
    # The GPU's queue hides a step's worth of it, which is 0.2 s.
    _, run = bed.run(f"ddp {STEPS} --slow-callback 0.4 --log-every 1000")
    named = [(e.ranks, code) for e in tracecorr.analyze(run).findings for code in e.code]
    assert {(*ranks, code.function) for ranks, code in named} == {(2, "slow_callback")}
    assert named[0][1].step_s == pytest.approx(0.4, rel=0.2)
