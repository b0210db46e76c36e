"""Predictions against a simulation of the changed job, which shares no code with the replay."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracecorr
from testkit.commands import cli
from testkit.paths import SAMPLES
from testkit.simulated.programs import Collective, Work, ddp, grid, pipeline, slow
from testkit.simulated.simulation import Simulation
from tracecorr.align import align
from tracecorr.analysis.replay import longest_path
from tracecorr.arrays import columns

LAYOUTS = {
    "ddp": lambda *extra: ddp(4, *extra),
    "grid": lambda *extra: grid(2, 2, *extra),
    "pipeline": lambda *extra: pipeline(4, *extra),
    "two pipelines": lambda *extra: pipeline(2, *extra, replicas=2),
}


@given(
    st.sampled_from(list(LAYOUTS)),
    st.integers(0, 3),
    st.sampled_from(["forward", "backward"]),
    st.integers(2, 40),
)
def test_fixing_a_rank_gives_what_the_job_without_the_fault_takes(layout, rank, phase, ms):
    faulty = Simulation(4, 8, LAYOUTS[layout](slow([rank], phase, ms)))
    fixed = Simulation(4, 8, LAYOUTS[layout]())
    prediction = tracecorr.whatif(faulty.run(), fix_ranks=[rank])
    assert prediction.replay_error < 1e-6
    assert prediction.speedup == pytest.approx(faulty.seconds / fixed.seconds, rel=0.01)


def test_fixing_a_victim_gives_nothing():
    run = Simulation(4, 20, grid(2, 2, slow([1], "forward", 20)), 0.02).run()
    assert tracecorr.whatif(run, fix_ranks=[0, 3]).speedup == pytest.approx(1, abs=0.005)


def test_balancing_spreads_the_extra_work_and_does_not_remove_it():
    run = Simulation(4, 20, ddp(4, slow([1], "forward", 20))).run()
    prediction = tracecorr.whatif(run, balance=True)
    assert prediction.predicted_step_time_s == pytest.approx(0.0551)
    assert tracecorr.analyze(run).job.balanced_speedup == prediction.speedup


def test_nothing_is_predicted_with_a_rank_missing():
    run = Simulation(4, 20, ddp(4, slow([1], "forward", 20))).run(without=[3])
    prediction = tracecorr.whatif(run, fix_ranks=[1])
    assert (prediction.speedup, prediction.predicted_step_time_s) == (None, None)
    assert "rank 3" in prediction.reason


def test_nothing_is_predicted_when_replay_cannot_rebuild_the_waits():
    def program(rank, step):
        yield Work("forward", 10 + 10 * rank)
        for _ in range(3):
            yield Collective((0, 1))
        yield Collective((0, 1), 30, op="barrier" if rank else "all_reduce")

    report = tracecorr.analyze(Simulation(2, 20, program).run())
    assert report.job.replay_error > 0.1
    assert report.job.balanced_speedup is None
    assert [(each.ranks, each.speedup_if_fixed) for each in report.findings] == [([1], None)]
    assert "replay_inexact" in [warning.code for warning in report.warnings]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_critical_path_fills_each_step_and_runs_through_the_straggler(layout):
    run = Simulation(4, 10, LAYOUTS[layout](slow([2], "forward", 20)), 0.02).run()
    path = tracecorr.critical_path(run).query("step > 0")
    path["ns"] = path["end_ns"] - path["start_ns"]
    ends = run.to_pandas("steps").groupby("step")["end_ns"].max()
    assert path.groupby("step")["ns"].sum().tolist() == ends.diff()[1:].tolist()
    forward = path.query("name == 'forward'").groupby("rank")["ns"].sum()
    assert forward.idxmax() == 2
    assert set(path["kind"]) == {"work", "transfer"}


@given(st.integers(0, 1000), st.sampled_from(["small", "wide", "deep"]), st.booleans())
def test_every_way_to_search_finds_the_longest_paths(seed, kind, cycle):
    random, nodes = np.random.default_rng(seed), 30
    pairs = np.sort(random.integers(0, nodes, (80, 2)))
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    lengths = random.integers(0, 100, len(pairs)).astype(float)
    if cycle:
        pairs, lengths = np.append(pairs, [[7, 8], [8, 7]], axis=0), np.append(lengths, [0, 0])
        lengths[(pairs == [7, 8]).all(axis=1)] = 0
    tails, heads = random.permutation(nodes)[pairs.T]
    expected = np.zeros(nodes)
    for _ in range(nodes):
        np.maximum.at(expected, heads, expected[tails] + lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(longest_path, "LARGE_EDGES", 1000 if kind == "small" else 0)
        patch.setattr(longest_path, "NARROW_LEVELS", 100 if kind == "wide" else 0)
        assert longest_path.LongestPaths(tails, heads, nodes)(lengths).tolist() == expected.tolist()


def test_the_command():
    sample = SAMPLES / "ddp-slow-data"
    printed = json.loads(cli("whatif", sample, "--fix-rank", 2, "--json", check=True).stdout)
    assert printed["step_time_s"] - printed["predicted_step_time_s"] == pytest.approx(0.02, 0.1)
    assert printed["speedup"] > 1.3
    assert "With all work balanced, a step takes" in cli("whatif", sample, "--balance").stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "say what to change"),
        (["--fix-rank", "9"], "no data for rank 9"),
        (["--fix-rank", "two"], "not a rank"),
        (["--fix-rank", "0-3"], "every rank"),
    ],
)
def test_a_change_that_makes_no_sense_is_refused(flags, words):
    done = cli("whatif", SAMPLES / "ddp-slow-data", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_rank_whose_operation_took_no_time_still_waits_in_it():
    def job(late):
        def program(rank, step):
            yield Work("forward", 20 + late.get(rank, 0))
            yield Collective((0, 1, 2, 3, 4), 0)
            yield Work("optimizer", 2)

        return Simulation(5, 20, program)

    faulty, fixed = job({1: 20, 2: 30}), job({1: 20})
    predicted = tracecorr.whatif(faulty.run(), fix_ranks=[2]).speedup
    assert predicted == pytest.approx(faulty.seconds / fixed.seconds, rel=0.01)


def test_steps_that_one_rank_did_not_record_do_not_dilute_the_gain():
    simulation = Simulation(4, 30, ddp(4, slow([2], "forward", 20)))
    raw, tables = simulation.raw(), {}
    for name in ("steps", "phases", "communications"):
        rank, step = (columns.ints(getattr(raw, name), each) for each in ("rank", "step"))
        tables[name] = columns.take(getattr(raw, name), (rank != 1) | (step < 10))
    (cut,), (whole,) = (tracecorr.analyze(align(r)).findings for r in (replace(raw, **tables), raw))
    assert cut.speedup_if_fixed == pytest.approx(whole.speedup_if_fixed, rel=0.01)
