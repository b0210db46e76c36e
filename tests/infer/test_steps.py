"""Each format gets the ways of finding steps that any other has."""

import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.simulated import MS
from testkit.simulated.programs import grid, slow
from testkit.simulated.simulation import Simulation
from testkit.writers import traces
from tracecorr.infer.activity import Activity, Operations
from tracecorr.infer.steps import inferred

JOB = Simulation(4, 12, grid(4, 1, slow([2], "forward", 15)), 0.02)


def traced(folder, renamed, **options):
    """Profiler traces, with each pattern in the events' names replaced."""
    for path in traces.write(folder, JOB, metadata="seq", **options).iterdir():
        trace = json.loads(gzip.decompress(path.read_bytes()))
        for event in trace["traceEvents"]:
            for pattern, name in renamed.items():
                event["name"] = re.sub(pattern, name, event["name"])
        path.write_bytes(gzip.compress(json.dumps(trace).encode(), 1))
    return tracecorr.load(folder)


UNMARKED = {r"ProfilerStep#\d+": "region", r"Optimizer\.step#.*": "update"}


def test_a_trace_with_neither_marks_nor_an_optimizer_gets_steps_from_its_pattern(tmp_path):
    run = traced(tmp_path, UNMARKED)
    report = tracecorr.analyze(run)
    assert (report.job.steps, named(report)) == (12, [([2], "forward")])
    assert "steps_inferred" in codes(report)
    assert run.communications["step"].null_count == 0


def test_no_step_is_inferred_across_the_gap_between_windows(tmp_path):
    traced(tmp_path, UNMARKED, steps=range(4), name="first{}.json.gz")
    run = traced(tmp_path, UNMARKED, steps=range(7, 12), name="second{}.json.gz")
    assert (len(run.event_files), len(run.steps)) == (8, 0)


@pytest.mark.parametrize("name, first", [(r"iteration 1\1", 10), ("train_step", 0)])
def test_a_trace_takes_its_steps_and_phases_from_the_programs_own_names(tmp_path, name, first):
    own = {r"ProfilerStep#(\d+)": name, r"enumerate.*": "get_batch", r"Optimizer.*": "update"}
    run = traced(tmp_path, own, steps=range(6))
    steps = run.to_pandas("steps").query("rank == 0")
    assert steps["step"].tolist() == list(range(first, first + 6))
    assert "data" in run.phases["name"].to_pylist()
    assert "steps_inferred" not in codes(run)


def test_the_profilers_own_marks_outrank_a_range_named_like_a_step(tmp_path):
    run = traced(tmp_path, {r"Optimizer.*": "train_step"}, first_number=50)
    assert set(run.steps["step"].to_pylist()) == set(range(50, 62))


def test_a_range_around_the_loaders_own_is_one_wait_for_data(tmp_path):
    events = [
        traces.event("user_annotation", "load_batch", traces.BASE + MS, 9 * MS),
        traces.event(*traces.OPERATORS["data"], traces.BASE + 2 * MS, MS),
    ]
    (tmp_path / "trace.json").write_bytes(traces.text_of(events))
    [phase] = tracecorr.load(tmp_path).phases.to_pylist()
    assert (phase["name"], phase["end_ns"] - phase["start_ns"]) == ("data", 9 * MS)


@pytest.mark.parametrize("last", ["opt_step", "all_reduce"])
def test_timings_with_no_pattern_end_a_step_at_the_optimizer_or_the_gradients(tmp_path, last):
    microbatches = [1, 3, 2, 2, 4, 1, 1, 3, 4, 2]
    closing = dict.fromkeys(["all_reduce", last])
    names = [name for count in microbatches for name in (*["fwd", "bwd"] * count, *closing)]
    rows = [
        (rank, name, at / 100, 0.01, "collective" if name == "all_reduce" else "compute")
        for rank in range(2)
        for at, name in enumerate(names)
    ]
    table = pd.DataFrame(rows, columns=["rank", "name", "start_s", "duration_s", "kind"])
    table.to_csv(tmp_path / "timings.csv", index=False)
    steps = tracecorr.load(tmp_path).to_pandas("steps").query("rank == 0")
    lengths = (steps["end_ns"] - steps["start_ns"]) / MS
    assert lengths.tolist() == [10 * (2 * count + len(closing)) for count in microbatches]


def loop(steps, before_ms=0, after_ms=0):
    """A barrier, then an all-reduce every 10 ms, and another barrier."""
    start = np.array([-before_ms - 1, *range(0, 10 * steps, 10), 10 * steps + after_ms]) * MS
    kind, never = np.array([0, *[1] * steps, 0]), np.zeros(len(start), bool)
    return Activity(Operations(kind, kind, start, start + MS, never, never))


@pytest.mark.parametrize(
    "ranks, counts",
    [
        ([loop(10), loop(9)], [10, 9]),
        ([loop(10), loop(8)], []),
        ([loop(3), loop(3)], []),
        ([loop(10, before_ms=60_000)], [10]),
        ([loop(10, after_ms=60_000)], []),
    ],
    ids=["stopped in a step", "disagree", "too few", "long set-up", "minor loop"],
)
def test_ranks_must_agree_on_a_loop_that_is_the_jobs_main_one(ranks, counts):
    assert [len(steps.numbers) for steps in inferred(ranks)] == counts
