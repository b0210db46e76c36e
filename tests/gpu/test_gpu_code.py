"""A host that starves its GPU is named by its line. One that only waits for it is not."""

import pytest

import tracecorr

STEPS = "--steps 72 --since 0"


@pytest.mark.parametrize("reading", ["", "--log-every 1000", "--reads-in-forward"])
def test_a_slow_gpu_names_no_line(bed, reading):
    _, run = bed.run(f"ddp {STEPS} --slow-gpu 2 {reading}")
    found = tracecorr.analyze(run).findings
    assert (found[0].ranks, len(run.stack_samples) > 100) == ([2], True)
    assert [code for each in found for code in each.code] == []


@pytest.mark.parametrize("reading", ["", "--log-every 1000"])
def test_a_callback_that_starves_the_gpu_is_named(bed, reading):
    _, run = bed.run(f"ddp {STEPS} --slow-callback 0.15 {reading}")
    finding = tracecorr.analyze(run).findings[0]
    assert (finding.ranks, [code.function for code in finding.code]) == ([2], ["slow_callback"])
    assert finding.code[0].step_s == pytest.approx(0.15, rel=0.2)
