"""Retries and leaks in the CUDA allocator's counters, on synthetic jobs."""

from dataclasses import replace

import numpy as np
import pytest

import tracecorr
from testkit.answers import codes
from testkit.simulated.lockstep import Lockstep
from tracecorr.align.cutting import cut
from tracecorr.arrays import columns
from tracecorr.model.schemas import COUNTERS
from tracecorr.monitor.history import History
from tracecorr.monitor.summary import summarise

GB, STEP = 1e9, np.arange(160)


def job(slow=None, **counters):
    """Four ranks. `slow` and each counter are functions of the rank and the step."""

    def length(action, ms):
        if not slow or action.name != "forward":
            return ms
        return ms + 100 * slow(np.asarray(action.ranks)[None], STEP[:, None])

    run = Lockstep("ddp", 4, len(STEP), length).run()
    rank, step, time = columns.ints_of(run.steps, "rank", "step", "end_ns")
    parts = [
        columns.table(
            COUNTERS,
            len(rank),
            rank=rank,
            name=columns.Categorical(np.zeros(len(rank), int), [name]),
            time_ns=time,
            value=value(rank, step) + 0.0 * step,
            logged=False,
        )
        for name, value in counters.items()
    ]
    return replace(run, counters=columns.stacked(parts))


def found(report):
    return [(each.kind, each.cause, each.ranks) for each in report.findings]


def since_80(step):
    return (step - 79).clip(0)


@pytest.mark.parametrize(
    ("retries", "cause"),
    [
        (lambda rank, step: (rank == 1) * since_80(step), "allocator_retries"),
        (lambda rank, step: step, "compute"),
        (lambda rank, step: (rank == 1) * step, "compute"),
        (lambda rank, step: (rank == 1) * (step > 100), "compute"),
    ],
    ids=["with the delay", "on all ranks", "also when quick", "once"],
)
def test_retries_explain_a_straggler_only_if_they_come_with_its_delay(retries, cause):
    run = job(lambda rank, step: (rank == 1) & (step >= 80), cuda_alloc_retries=retries)
    assert found(tracecorr.analyze(run)) == [("straggler", cause, [1])]


def test_retries_explain_a_slowdown_even_where_no_window_sees_it_begin():
    run = job(
        lambda rank, step: (rank >= 0) & (step >= 80),
        cuda_alloc_retries=lambda rank, step: 2 * since_80(step),
    )
    windows = (summarise(cut(run, range(first, first + 40))) for first in range(0, 160, 40))
    for report in (tracecorr.analyze(run), History(windows).report(lambda *_: None)):
        assert found(report) == [("slowdown", "allocator_retries", [])]
        assert "retries 2.0 times in a slow step" in " ".join(report.findings[0].evidence)


def test_retries_and_failures_that_no_finding_shows_are_warned_of():
    run = job(cuda_alloc_retries=lambda rank, step: step, cuda_ooms=lambda rank, step: rank == 2)
    assert {"allocator_retries", "out_of_memory_caught"} <= codes(tracecorr.analyze(run))
    assert "allocator_retries" not in codes(
        tracecorr.analyze(job(cuda_alloc_retries=lambda *_: 50))
    )


def memory(allocated, reserved, outside):
    run = job(
        cuda_allocated_bytes=lambda rank, step: GB * allocated(rank, step),
        cuda_after_forward_bytes=lambda rank, step: GB * (allocated(rank, step) + 20),
        cuda_reserved_bytes=lambda rank, step: GB * reserved(step),
        cuda_peak_bytes=lambda rank, step: GB * (allocated(rank, step) + 25),
        cuda_capacity_bytes=lambda rank, step: 80 * GB,
        gpu_memory_bytes=lambda rank, step: GB * (reserved(step) + outside(step)),
    )
    return tracecorr.analyze(run)


def test_a_leak_that_the_cache_hides_from_nvml():
    report = memory(lambda rank, step: 10 + (rank == 3) * step / 159, lambda _: 60, lambda _: 2)
    assert found(report) == [("memory", "gpu_memory", [3])]
    assert "The GPU of rank 3 had 42.0 GB of 80.0 GB left." in report.findings[0].evidence


def test_a_cache_that_fills_and_batches_that_vary_are_no_leak():
    sizes = np.random.default_rng(0).lognormal(0, 0.6, (4, len(STEP)))
    report = memory(lambda rank, step: 10 + sizes[rank, step], lambda at: 40 + at / 8, lambda _: 2)
    assert report.verdict.kind == "healthy"


def test_a_leak_outside_the_allocator():
    (finding,) = memory(lambda *_: 10, lambda _: 60, lambda step: 2 + step / 100).findings
    assert finding.cause == "gpu_memory"
    assert "process groups" in finding.advice
