"""Matching across ranks, on synthetic GPU traces whose true partners are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracecorr
from testkit.answers import codes, named
from testkit.simulated.programs import Collective, Work, ddp, grid, pipeline, slow
from testkit.simulated.simulation import Simulation
from testkit.writers import traces
from tracecorr.align.matching.rank_pairs import Lane, pair


def skewed(rank, time):
    return time + rank * 3_600_123_456_789 + (time - traces.EPOCH) * rank // 20_000


def simulated(ranks, program, steps=12, seed=0):
    return Simulation(ranks, steps, program, noise=0.02, seed=seed)


def checked(folder, job):
    """The run, once it is shown that no operation was matched to a wrong partner."""
    run = tracecorr.load(folder)
    table, truth = run.to_pandas("communications").query("matched"), []
    for rank, raw in zip(table["rank"].tolist(), table["raw_start_ns"].tolist(), strict=True):
        rows = job.rows["communications"][rank]
        row = min(rows, key=lambda row: abs(skewed(rank, row["start_ns"]) - raw))
        truth.append((row["group"], row["seq"], row.get("peer", -rank) + rank))
    assert (table.assign(truth=truth).groupby("match")["truth"].nunique() == 1).all()
    return run


def matched(run):
    return [rank.matched_collectives for rank in tracecorr.analyze(run).ranks]


@pytest.mark.parametrize("metadata", [None, "group", "seq"])
@pytest.mark.parametrize("phase", ["data", "forward", "backward", "optimizer"])
def test_the_verdict_is_that_of_a_recorded_run(tmp_path, metadata, phase):
    job = simulated(4, grid(2, 2, slow([3], phase, 15)))
    run = checked(traces.write(tmp_path, job, metadata=metadata, clock=skewed), job)
    report, recorded = tracecorr.analyze(run), tracecorr.analyze(job.run())
    assert matched(run) == [36] * 4
    assert sorted(run.groups["members"].to_pylist()) == [[0, 1], [0, 2], [1, 3], [2, 3]]
    assert named(report) == named(recorded) == [([3], phase)]
    assert report.findings[0].lost_s == pytest.approx(recorded.findings[0].lost_s, rel=0.03)
    assert ("groups_inferred" in codes(report)) == (metadata is None)


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([None, "group", "seq"]))
def test_lost_kernels_and_different_steps_cost_only_themselves(tmp_path_factory, seed, metadata):
    choose, job = np.random.default_rng(seed), simulated(3, ddp(3), 24, seed)
    windows = [range(choose.integers(5), choose.integers(19, 25)) for _ in range(3)]
    lost = [choose.integers(48, size=choose.integers(2)).tolist() for _ in range(3)]
    folder = traces.write(
        tmp_path_factory.mktemp("traces"),
        job,
        each=lambda rank: {"steps": windows[rank], "lost": lost[rank]},
        metadata=metadata,
        clock=skewed,
    )
    gone = {at for each in lost for at in each}
    possible = sum(
        all(at // 2 in steps for steps in windows) and at not in gone for at in range(48)
    )
    found = matched(checked(folder, job))
    assert all(possible - 4 * len(gone) <= count for count in found)


@pytest.mark.parametrize("metadata", [None, "group"])
@pytest.mark.parametrize("seed", range(4))
def test_ranks_that_profiled_no_step_in_common_match_nothing(tmp_path, metadata, seed):
    job = simulated(2, ddp(2, slow([1], "data", 10)), 24, seed)
    traces.write(
        tmp_path, job, each=lambda r: {"steps": range(12 * r, 12 * r + 12)}, metadata=metadata
    )
    report = tracecorr.analyze(tracecorr.load(tmp_path))
    assert [rank.matched_collectives for rank in report.ranks] == [0, 0]
    assert "Too little matches" in report.verdict.summary


def test_ranks_that_count_steps_differently_are_renumbered(tmp_path):
    job = simulated(3, ddp(3, slow([1], "forward", 20, range(4, 10))))
    traces.write(
        tmp_path, job, each=lambda r: {"first_number": 2 * r}, metadata="group", clock=skewed
    )
    report = tracecorr.analyze(checked(tmp_path, job))
    assert [(f.ranks, f.steps) for f in report.findings] == [([1], [4, 9])]
    assert "steps_renumbered" in codes(report)


def test_sends_and_receives(tmp_path):
    job = simulated(3, pipeline(3))
    run = checked(traces.write(tmp_path, job, metadata="seq", clock=skewed), job)
    assert matched(run) == [96, 192, 96]


def test_broadcasts_among_collectives(tmp_path):
    def program(rank, step):
        yield Work("data", 1 + 3 * rank)
        yield Collective((0, 1, 2), 0.1, op="broadcast", root=0)
        yield from ddp(3)(rank, step)

    job = simulated(3, program)
    assert (
        matched(checked(traces.write(tmp_path, job, metadata="group", clock=skewed), job))
        == [36] * 3
    )


def test_a_missing_rank_is_said_and_the_rest_match(tmp_path):
    job = simulated(4, ddp(4, slow([2], "data", 15)))
    run = checked(traces.write(tmp_path, job, ranks=[0, 1, 3], clock=skewed), job)
    report = tracecorr.analyze(run)
    assert (matched(run), report.job.missing_ranks) == ([24] * 3, [2])
    assert (report.verdict.kind, report.findings) == ("cannot_tell", [])


def test_several_windows_of_a_rank_are_one_run(tmp_path):
    job = simulated(2, ddp(2, slow([1], "backward", 15)), 30)
    for first in (3, 20):
        name = f"host_{{}}.{first}.pt.trace.json.gz"
        traces.write(tmp_path, job, name=name, steps=range(first, first + 5), clock=skewed)
    run = checked(tmp_path, job)
    report = tracecorr.analyze(run)
    assert (matched(run), report.job.steps, named(report)) == ([20, 20], 10, [([1], "backward")])
    slower = [difference.name for difference in report.ranks[1].slower_than_peers]
    assert "backward_kernel" in slower
    assert "forward_kernel" not in slower


def test_one_host_name_is_not_believed_against_the_evidence(tmp_path):
    job = simulated(4, ddp(4, slow([0], "data", 15)))
    traces.write(tmp_path, job, metadata="seq", clock=skewed, header={"host_name": "localhost"})
    report = tracecorr.analyze(tracecorr.load(tmp_path))
    assert named(report) == [([0], "data")]
    assert "clock_not_shared" in codes(report)


def test_a_chance_fit_does_not_overrule_steps_and_clocks_that_agree():
    """The second rank's ends have the jitter that the first one's have a step later."""
    steps = np.arange(12)
    jitter = np.random.default_rng(0).integers(0, 3_000_000, len(steps) + 1)

    def lane(late):
        start, same = steps * 80_000_000, np.zeros(len(steps), int)
        return Lane(steps, same, same, steps, start, start + 5_000_000 + late, same == 0)

    first, second = pair(lane(jitter[:-1]), lane(jitter[1:]))
    assert first.tolist() == second.tolist() == steps.tolist()
