"""Alignment from communications alone, on synthetic jobs."""

import numpy as np
import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.simulated import EPOCH
from testkit.simulated.clocks import SCENARIOS, errors_and_bounds, simulate
from testkit.simulated.programs import Collective, Message, Work, ddp, grid, slow
from testkit.simulated.simulation import Simulation
from tracecorr.align import align
from tracecorr.align.clocks import fitting
from tracecorr.arrays import columns


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_bound_holds_the_truth_and_is_not_merely_wide(name):
    seeds = range(1 if "1,024" in name else 15)
    errors, bounds = np.hstack([errors_and_bounds(seed, **SCENARIOS[name]) for seed in seeds])
    assert (errors <= bounds).mean() >= 0.99
    assert np.median(bounds) <= 10 * np.median(errors)


@pytest.mark.parametrize("name", ["hours of drift", "a clock step"])
@pytest.mark.parametrize("seed", range(5))
def test_the_whole_run_is_aligned_and_not_only_its_middle(name, seed):
    run, _ = simulate(seed, **SCENARIOS[name])
    ends = run.to_pandas("communications").groupby("match")["end_ns"]
    assert (ends.max() - ends.min()).quantile(0.98) < 60_000
    assert ("clock_stepped" in codes(run)) == (name == "a clock step")


def skewed(rank, time):
    return time + (rank == 2) * 10_000_000 + (time - EPOCH) * rank // 30_000


def test_a_skewed_clock_is_not_a_late_rank():
    report = tracecorr.analyze(Simulation(4, 40, ddp(4), 0.02).run(clock=skewed))
    assert report.verdict.kind == "healthy"
    assert report.ranks[2].clock.offset_s == pytest.approx(0.010067, abs=2e-6)
    assert report.ranks[3].clock.drift_ppm == pytest.approx(100, abs=1)


@pytest.mark.parametrize("late", [1, 2])
def test_a_rank_that_is_always_late_is_not_a_skewed_clock(late):
    job = Simulation(4, 40, grid(2, 2, slow([late], "data", 10)), 0.02)
    fitted, exact = tracecorr.analyze(job.run(clock=skewed)), tracecorr.analyze(job.run())
    assert named(fitted) == [([late], "data")]
    assert abs(fitted.ranks[1].clock.offset_s) < 1e-4
    assert fitted.findings[0].lost_s == pytest.approx(exact.findings[0].lost_s, rel=0.01)


def test_a_step_of_the_lowest_ranks_clock_does_not_lengthen_the_job():
    def clock(rank, time):
        return time + 30 * 10**9 * (rank == 0 and time > EPOCH + 1_512_000_000)

    report = tracecorr.analyze(Simulation(4, 80, ddp(4), 0.02).run(clock=clock))
    assert report.job.step_time_s == pytest.approx(0.0505, rel=0.02)
    assert (report.findings, "clock_stepped" in codes(report)) == ([], True)


def test_messages_one_way_bound_a_clock_on_one_side_only():
    def program(rank, step):
        yield Work("forward", 10)
        yield Message("recv", 0) if rank else Message("send", 1)

    run = Simulation(2, 20, program).run(clock=lambda rank, time: time - rank * 10**12)
    table, report = run.to_pandas("communications"), tracecorr.analyze(run)
    sent, received = (table.query(f"op == '{op}'") for op in ("send", "recv"))
    assert (received["end_ns"].to_numpy() >= sent["start_ns"].to_numpy()).all()
    assert (report.ranks[1].clock.method, report.ranks[1].clock.uncertainty_s) == (
        "wall_clock",
        None,
    )
    assert report.verdict.kind == "cannot_tell"


def test_an_operation_that_breaks_causality_is_counted_and_left_out():
    raw = Simulation(2, 30, lambda rank, step: [Work("forward", 10), Collective((0, 1))]).raw()
    end = columns.ints(raw.communications, "end_ns").copy()
    start = columns.ints(raw.communications, "start_ns").copy()
    start[7], end[7] = start[7] - 5_000_000, end[7] - 5_000_000
    object.__setattr__(
        raw, "communications", columns.replace(raw.communications, start_ns=start, end_ns=end)
    )
    report = tracecorr.analyze(align(raw))
    assert {w.code: w.count for w in report.warnings} == {"causality_violations": 1}
    assert [rank.matched_collectives for rank in report.ranks] == [29, 29]


@pytest.mark.parametrize("quick", [(3, 7, 9), (10, 13, 15)])
def test_drift_is_seen_though_the_quickest_round_trips_bunch(quick):
    shared = EPOCH + np.arange(19) * 220_000_000
    raw = shared + (shared - EPOCH) // 2_000 + np.random.default_rng(0).integers(-2_000, 2_000, 19)
    bound = np.where(np.isin(np.arange(19), quick), 18e3, 40e3)
    fit = fitting.fit(raw, shared, bound, int(shared[9]))
    assert np.abs(fit.map.to_shared(raw) - shared).max() <= 20_000
