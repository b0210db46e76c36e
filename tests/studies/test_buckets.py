"""Recording lengths, the sampler, and its predicted gain against a simulation that uses it."""

import dataclasses
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracecorr
from testkit.commands import cli, record
from testkit.paths import SAMPLES, SCRIPTS
from testkit.simulated.programs import Collective, Work
from testkit.simulated.simulation import Simulation
from tracecorr.model.schemas import SCHEMAS
from tracecorr_dashboards import report
from tracecorr_dashboards.live import Live

LENGTHS = np.random.default_rng(0).lognormal(4, 0.7, 3200).astype(int) + 1


def batches(lengths, size, buckets, ranks, epoch=0):
    samplers = [
        tracecorr.BucketSampler(lengths, size, buckets, num_replicas=ranks, rank=rank)
        for rank in range(ranks)
    ]
    for sampler in samplers:
        sampler.set_epoch(epoch)
    assert [len(list(each)) for each in samplers] == list(map(len, samplers))
    return list(map(list, samplers))


@given(
    st.lists(st.integers(0, 50), max_size=60),
    st.integers(1, 5),
    st.integers(1, 9),
    st.integers(1, 4),
)
def test_the_sampler_loses_no_sample_and_keeps_ranks_in_step(lengths, size, buckets, ranks):
    dealt = batches(lengths, size, buckets, ranks)
    drawn = [sample for own in dealt for batch in own for sample in batch]
    assert set(drawn) == set(range(len(lengths)))
    assert len(drawn) == max(len(lengths), ranks * len(dealt[0]))
    assert len({len(own) for own in dealt}) == 1
    assert all(1 <= len(batch) <= size for own in dealt for batch in own)


def test_ranks_get_like_lengths_and_each_epoch_is_shuffled():
    first, second = (batches(LENGTHS, 16, 8, 2, epoch) for epoch in (0, 1))
    longest = LENGTHS[np.array(first)].max(axis=2)
    assert longest.max(axis=0).sum() < 1.05 * longest.mean(axis=0).sum()
    assert 16 * longest.sum() < 1.25 * LENGTHS.sum()
    assert first == batches(LENGTHS, 16, 8, 2) != second


def simulated(dealt, cost, ahead=0):
    lengths = LENGTHS[np.array(dealt)]

    def program(rank, step):
        yield Work("data", 3)
        yield Work("forward", cost(lengths[rank, step].max()))
        yield Collective((0, 1), 4)

    job = Simulation(2, lengths.shape[1], program, 0.03)
    rows = [
        {"rank": rank, "step": step - ahead, "padded_length": each.max(), "lengths": each.tolist()}
        for rank, own in enumerate(lengths)
        for step, each in enumerate(own)
    ]
    return job.seconds, dataclasses.replace(
        job.run(), batches=pa.Table.from_pylist(rows, SCHEMAS["batches"])
    )


RANDOM = np.arange(len(LENGTHS)).reshape(2, -1, 16)


@pytest.mark.parametrize("ahead", [0, 1])
@pytest.mark.parametrize("cost", [lambda n: 2 + n / 4, lambda n: 2 + n / 8 + n**2 / 2000])
def test_the_predicted_gain_is_what_the_sampler_gives(cost, ahead):
    seconds, run = simulated(RANDOM, cost, ahead)
    counts = tracecorr.whatif(run, buckets=6).buckets.counts
    assert [len(each.bounds) for each in counts] == list(range(6))
    for each in counts[1::2]:
        measured = seconds / simulated(batches(LENGTHS, 16, each.bounds, 2), cost)[0]
        assert each.speedup == pytest.approx(measured, rel=0.06)


def test_the_report_has_the_waste_and_the_page_has_the_cure():
    _, run = simulated(RANDOM, lambda n: n / 4)
    job, longest = (
        tracecorr.analyze(run).job,
        LENGTHS[RANDOM].max(axis=2)[:, tracecorr.analyze(run).job.warmup_steps :],
    )
    assert job.padding_waste == pytest.approx(1 - LENGTHS.mean() / longest.mean(), abs=0.01)
    assert job.length_imbalance == pytest.approx(longest.max(axis=0).mean() / longest.mean() - 1)
    assert "tracecorr.BucketSampler(" in report.page(Live(run, "run", None))


def test_without_lengths_or_a_cost_that_follows_them_nothing_is_predicted():
    assert (
        "does not follow" in tracecorr.whatif(simulated(RANDOM, lambda n: 50)[1], buckets=4).reason
    )
    assert "No sequence lengths" in cli("whatif", SAMPLES / "ddp-healthy", "--buckets", 4).stdout


def test_lengths_are_recorded_however_the_job_pads(tmp_path):
    pytest.importorskip("torch")
    ways = {"mask": 8, "padding": None, "packed": None, "packing": 8, "log": 8}
    record(tmp_path, sys.executable, SCRIPTS / "lengths.py", *ways, report=False)
    for attempt, padded in enumerate(ways.values()):
        run = tracecorr.load(tmp_path, attempt=attempt)
        found = [
            (r["step"], r["padded_length"], sorted(r["lengths"])) for r in run.batches.to_pylist()
        ]
        assert found == [(n, padded or max(5, 3 + n), sorted([2, 5, 3 + n])) for n in range(5)]
        assert run.steps["samples"].to_pylist() == [3] * 5
        assert "probe_off" not in [warning.code for warning in run.warnings]
