"""Pipelines, rotating stragglers and job-wide waste, on synthetic jobs."""

import dataclasses
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracecorr
from testkit.answers import codes
from testkit.simulated.programs import AwaitAll, Collective, Message, Work, ddp, pipeline, slow
from testkit.simulated.simulation import Simulation, analyzed
from tracecorr.align import align
from tracecorr.model.schemas import SCHEMAS

WORLD = (0, 1, 2, 3)


def found(report):
    return [(finding.cause, finding.ranks) for finding in report.findings]


@given(st.integers(0, 1000), st.sampled_from([(4, 1), (2, 2), (4, 2)]))
def test_bubbles_blame_nobody(seed, shape):
    stages, replicas = shape
    report = analyzed(stages * replicas, 12, pipeline(stages, replicas=replicas), 0.02, seed)
    assert report.verdict.kind == "healthy"
    assert sum(r.blame_s for r in report.ranks) < sum(r.exposed_wait_s for r in report.ranks) / 10


@pytest.mark.parametrize("rank", range(8))
def test_a_slow_rank_in_a_pipeline_is_named_and_its_victims_are_not(rank):
    report = analyzed(8, 20, pipeline(4, slow([rank], "forward", 5), replicas=2), 0.02)
    assert found(report) == [("compute", [rank])]
    assert report.ranks[rank].blame_s > 0.6 * sum(each.blame_s for each in report.ranks)


def test_a_stage_that_is_slow_in_every_replica_is_uneven():
    def extra(rank, step, phase):
        return (rank % 4 == 3) * {"forward": 2, "backward": 4}[phase]

    report = analyzed(8, 20, pipeline(4, extra, replicas=2), 0.02)
    assert found(report) == [("stage_imbalance", [3, 7])]


def test_a_periodic_delay_has_its_period():
    (finding,) = analyzed(4, 100, ddp(4, slow([3], "gc", 30, range(9, 100, 10))), 0.02).findings
    assert (finding.cause, finding.ranks) == ("gc", [3])
    assert "one step in every 10 of steps 9-99" in finding.summary


@pytest.mark.parametrize(
    ("phase", "cause"), [("gc", "gc"), ("data", "data_loading"), ("forward", "load_imbalance")]
)
def test_a_rotating_straggler_is_priced_but_no_rank_is_named(phase, cause):
    turns = np.random.default_rng(0).integers(0, 4, 60)

    def extra(rank, step, at):
        return 20 * (at == phase and rank == turns[step])

    report = analyzed(4, 60, ddp(4, extra), 0.02)
    assert found(report) == [(cause, [])]
    assert report.findings[0].lost_s == pytest.approx(60 * 0.02, rel=0.05)


@given(st.integers(0, 1000), st.sampled_from([2, 4]))
def test_uneven_lengths_are_told_from_the_batch_shapes_and_are_no_ranks_fault(seed, ranks):
    lengths = np.random.default_rng(seed).lognormal(5, 0.6, (ranks, 40)).astype(int)

    def extra(rank, step, phase):
        return lengths[rank, step] / 10 * (phase == "forward")

    job = Simulation(ranks, 40, ddp(ranks, extra), 0.02)
    for rank, rows in job.rows["steps"].items():
        for row in rows:
            row.update(samples=8, batch_shape=[8, lengths[rank, row["step"]]])
    assert found(tracecorr.analyze(job.run())) == [("sequence_length", [])]


@pytest.mark.parametrize(
    ("counters", "cause"),
    [
        ({"gpu_clock_events": (0, 0x20), "gpu_sm_clock_mhz": (1900, 1100)}, "gpu_throttling"),
        ({"gpu_clock_events": (0x4, 0x4), "gpu_sm_clock_mhz": (1700, 1700)}, "compute"),
        ({"run_queue_s": (0.01, 0.17), "cpu_s": (0.5, 0.5)}, "cpu_contention"),
        ({"run_queue_s": (0.01, 0.17), "cpu_s": (0.5, 0.67)}, "compute"),
    ],
)
def test_counters_decide_the_cause_only_when_they_explain_the_delay(counters, cause):
    raw = Simulation(4, 40, ddp(4, slow([1], "forward", 10)), 0.02).raw()
    began = raw.steps["start_ns"][0].as_py()
    rows = [
        {
            "rank": rank,
            "name": name,
            "time_ns": began + tick * 10**8,
            "value": values[rank == 1] * (tick / 10 if name.endswith("_s") else 1),
        }
        for rank in range(4)
        for tick in range(26)
        for name, values in counters.items()
    ]
    run = align(dataclasses.replace(raw, counters=pa.Table.from_pylist(rows, SCHEMAS["counters"])))
    assert found(tracecorr.analyze(run)) == [(cause, [1])]


def queueing(job, queued_s):
    """`queued_s` is by rank and step."""
    raw = job.raw()
    rows = [
        {"rank": rank, "name": name, "time_ns": time, "value": value}
        for rank in WORLD
        for own in [raw.steps.filter(pa.compute.field("rank") == rank)]
        for times in [[own["start_ns"][0].as_py(), *own["end_ns"].to_pylist()]]
        for name, each in (("run_queue_s", queued_s[rank]), ("cpu_s", np.full(len(own), 0.003)))
        for time, value in zip(times, np.append(0, np.cumsum(each)), strict=True)
    ]
    counters = pa.Table.from_pylist(rows, SCHEMAS["counters"])
    report = tracecorr.analyze(align(dataclasses.replace(raw, counters=counters)))
    return [(cause, ranks) for cause, ranks in found(report) if ranks]


@pytest.mark.parametrize(
    ("won_back_ms", "peers_ms", "more_ms", "cause"),
    [
        (8, 5, 8, "data_loading"),
        (0, 34, 12, "data_loading"),
        (0, 34, 19, "cpu_contention"),
        (0, 2, 12, "cpu_contention"),
    ],
)
def test_waking_from_a_sleep_on_a_busy_host_is_no_contention(won_back_ms, peers_ms, more_ms, cause):
    def extra(rank, step, phase):
        return (rank == 1) * {"data": 20, "backward": -won_back_ms}.get(phase, 0)

    queued_s = np.full((4, 40), peers_ms / 1e3)
    queued_s[1] += more_ms / 1e3
    assert queueing(Simulation(4, 40, ddp(4, extra), 0.02), queued_s) == [(cause, [1])]


def test_one_pause_for_a_core_does_not_explain_a_ranks_other_steps():
    def extra(rank, step, phase):
        return (rank == 1) * {"data": 20, "forward": 2000 * (step == 25)}.get(phase, 0)

    queued_s = np.zeros((4, 40))
    queued_s[1, 25] = 2
    causes = queueing(Simulation(4, 40, ddp(4, extra), 0.02), queued_s)
    assert causes == [("cpu_contention", [1]), ("data_loading", [1])]


def test_all_ranks_waiting_for_data_is_no_straggler():
    report = analyzed(4, 20, ddp(4, slow(WORLD, "data", 40)), 0.02)
    assert found(report) == [("data_loading", [])]
    assert report.findings[0].kind == "inefficiency"
    assert report.findings[0].speedup_if_fixed == pytest.approx(2, rel=0.03)


def test_many_tiny_collectives():
    def program(rank, step):
        yield Work("forward", 20)
        for _ in range(100):
            yield Collective(WORLD, 0.2, size=256)

    (finding,) = analyzed(4, 10, program, 0.02).findings
    assert finding.cause == "small_collectives"
    assert finding.speedup_if_fixed == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize(("blocking", "expected"), [(True, [("poor_overlap", [])]), (False, [])])
def test_transfer_counts_only_where_nothing_hides_it(blocking, expected):
    def program(rank, step):
        yield Work("forward", 10)
        yield Collective(WORLD, 20, blocking=blocking, size=100 << 20)
        yield Work("backward", 25)
        yield AwaitAll()

    assert found(analyzed(4, 10, program, 0.02)) == expected


def test_waiting_in_an_unrecorded_collective_does_not_pass_for_work():
    def program(rank, step):
        yield Work("forward", 20 + 10 * (rank == 2))
        yield Collective(WORLD, op="barrier")
        yield Work("backward", 20)
        yield Collective(WORLD)

    job = Simulation(4, 20, program, 0.02)
    for rows in job.rows["communications"].values():
        rows[:] = [{**row, "seq": row["step"]} for row in rows if row["op"] != "barrier"]
    report = tracecorr.analyze(job.run())
    assert found(report) == [("compute", [2])]
    assert report.findings[0].lost_s == pytest.approx(0.2, rel=0.05)
    assert codes(report) == {"untraced_syncs"}


@pytest.mark.parametrize(("ms", "found"), [(3, []), (12, [[1]])])
def test_short_delays_at_no_rhythm_are_taken_for_a_busy_host(ms, found):
    chosen = set(random.Random(1).sample(range(200), 60))

    def extra(rank, step, phase):
        return ms * (rank == 1 and phase == "forward" and step in chosen)

    assert [each.ranks for each in analyzed(4, 200, ddp(4, extra), 0.01).findings] == found


def test_a_message_one_way_makes_no_pipeline_of_replicas():
    def program(rank, step):
        yield Message("recv", 0) if rank else Message("send", 1)
        yield from ddp(2)(rank, step)

    assert "pipeline" not in analyzed(2, 20, program, 0.01).verdict.summary


@pytest.mark.parametrize("steps", [29, 30, 35, 36])
def test_a_small_steady_delay_behind_a_larger_one_is_found_in_a_run_of_any_length(steps):
    def extra(rank, step, phase):
        return {(1, "forward"): 5, (2, "data"): 20}.get((rank, phase), 0)

    assert [each.ranks for each in analyzed(4, steps, ddp(4, extra), 0.01).findings] == [[2], [1]]
