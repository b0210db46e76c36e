"""Profiler windows in real gloo jobs."""

import json
import sys

import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.commands import importing, python, record, torchrun
from testkit.paths import EXAMPLES, SCRIPTS, TRAIN
from tracecorr.readers.formats.recorded.log import Log


def test_windows_are_captured_on_the_collectors_clock(tmp_path):
    flags = ["--profile-steps", "12:14", "--profile-steps", "4:7", "--profile-steps", "28:99"]
    job = torchrun(2, TRAIN, "--steps", 30, "--slow", "1:backward:25", "--slow", "0:data:300:5:6")
    done = record(tmp_path, *job, flags=flags)
    assert "DeviceTimeBackward" in done.stderr
    run = tracecorr.load(tmp_path)
    report = tracecorr.analyze(run)
    steps = run.to_pandas("steps").query("rank == 1")
    assert steps.query("profiled")["step"].tolist() == [4, 5, 6, 7, 12, 13, 14, 28, 29]
    assert named(report) == [([1], "backward")]
    assert report.job.training_s / report.job.step_time_s == pytest.approx(
        21 - report.job.warmup_steps
    )

    events = run.events(1).to_pandas()
    assert set(events["step"].dropna()) >= {4, 5, 6, 12, 13, 28, 29}
    marks = events[events["name"].astype(str).str.startswith("tracecorr::communication")]
    issued = run.to_pandas("communications").query(
        "rank == 1 and step in [4, 5, 6, 12, 13, 28, 29]"
    )
    assert marks["step"].tolist() == issued["step"].tolist() == [4, 5, 6, 12, 13, 28, 29]
    delays = marks["start_ns"].to_numpy() - issued["start_ns"].to_numpy()
    assert 0 < delays.min() < 1_000_000
    assert all(rank.collectives == rank.matched_collectives for rank in report.ranks)

    alone = tracecorr.analyze(tracecorr.load(*tmp_path.glob("*.steps-*")))
    assert (alone.job.steps, [rank.matched_collectives for rank in alone.ranks]) == (7, [7, 7])

    next(tmp_path.glob("*.steps-*")).unlink()
    assert "profile_missing" in codes(tracecorr.load(tmp_path))


def test_the_scripts_own_profiler_keeps_its_trace_which_gives_the_same_verdict(tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    job = torchrun(4, SCRIPTS / "own_profiler.py", theirs, "--steps", 26, "--slow", "2:forward:25")
    flags = [f"--profile-steps={window}" for window in ("3:8", "10:12", "20:22")]
    record(ours, *job, flags=flags, env=importing(EXAMPLES), report=False)
    recorded, traced = tracecorr.load(ours), tracecorr.load(theirs)
    assert "profiler_gave_way" in codes(recorded)
    profiled = set(recorded.operators["step"].to_pylist())
    assert profiled & {3, 4, 10, 11, 20, 21} == {3, 4, 20, 21}
    assert set(traced.steps["step"].to_pylist()) == set(range(8, 16))
    assert all(traced.communications["matched"].to_pylist())
    assert (
        named(tracecorr.analyze(traced)) == named(tracecorr.analyze(recorded)) == [([2], "forward")]
    )


def test_the_suggested_window_holds_a_step_of_a_periodic_fault(tmp_path):
    script = tmp_path / "periodic.py"
    script.write_text(
        """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(45):
    time.sleep(0.32 if dist.get_rank() == 1 and step and step % 10 == 0 else 0.02)
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
dist.destroy_process_group()
"""
    )
    # With stacks, the verdict would name the line and suggest no second run.
    shown = record(tmp_path / "run", *torchrun(2, script), flags=["--stack-hz", 0]).stderr
    assert "Next: tracecorr run --profile-steps 10:13 -- " in shown


def noted(folder):
    return codes(tracecorr.load(folder))


def on_fake_cuda(folder, windows, *arguments, env=None):
    flags = [f"--profile-steps={window}" for window in windows]
    job = sys.executable, SCRIPTS / "fake_cuda_profile.py", *arguments
    return json.loads(record(folder, *job, flags=flags, env=env, report=False).stdout)


def test_a_window_neither_starts_nor_stops_during_a_capture(tmp_path):
    felt = on_fake_cuda(tmp_path, ["2:5"], "12.4", 2, 5, 6)
    assert [(name, step) for name, step, _ in felt] == [("start", 3), ("wait", 7), ("stop", 7)]
    assert "profile_shortened" in noted(tmp_path)


@pytest.mark.parametrize(
    ("cuda", "given", "at_stops"),
    [
        ("12.10", None, [None, "1"]),
        ("12.4", None, [None, None]),
        ("13.0", "0", ["0", "0"]),
        ("12.4", "1", ["1", "1"]),
    ],
)
def test_cupti_is_detached_after_the_last_window_where_that_is_safe(
    tmp_path, cuda, given, at_stops
):
    felt = on_fake_cuda(tmp_path, ["2:3", "5:6"], cuda, env=given and {"TEARDOWN_CUPTI": given})
    assert [teardown for name, _, teardown in felt if name == "stop"] == at_stops
    assert ("profiler_attached" in noted(tmp_path)) == (at_stops != ["1", "1"])


def test_saving_a_large_trace_is_no_hang(tmp_path):
    code = """
import torch, tracecorr
x = torch.ones(2, 2)
for step in range(300):
    for _ in range(1000): x.t()
    tracecorr.step()
"""
    flags = "--profile-steps", "1:290", "--hang-timeout", 1, "--kill-on-hang"
    assert (
        "no rank advances" not in record(tmp_path, *python(code), flags=flags, report=False).stderr
    )
    assert tracecorr.load(tmp_path).status == "completed"


def test_a_window_ends_before_saving_it_could_time_a_peer_out(tmp_path):
    script = tmp_path / "uneven.py"
    script.write_text(
        """
import datetime, torch, torch.distributed as dist, tracecorr
dist.init_process_group("gloo")
dist.barrier()
dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=8))
x = torch.zeros(2)
for step in range(104):
    for _ in range(20_000 * dist.get_rank()): x + x
    dist.all_reduce(x)
    tracecorr.step()
dist.destroy_process_group()
"""
    )
    record(tmp_path / "run", *torchrun(2, script), flags=["--profile-steps", "2:102"], report=False)
    run = tracecorr.load(tmp_path / "run")
    assert (run.status, "profile_shortened" in codes(run)) == ("completed", True)
    assert 0 < run.to_pandas("steps").query("rank == 1")["profiled"].sum() < 100


@pytest.mark.parametrize("cuda", ["12.4", "12.8"])
def test_a_rank_tells_how_each_window_went_that_it_was_asked_for(tmp_path, cuda):
    done = record(tmp_path, sys.executable, SCRIPTS / "asked_windows.py", cuda, report=False)
    seen, (log,) = json.loads(done.stdout), tmp_path.glob("rank*.tclog")
    notes = Log(log).notes["profile_outcome"]
    told = {tuple(each["window"]): (each.get("steps"), each["why"]) for each in notes}
    first = told.pop((4, 7))[1]
    assert ("CUPTI would stay attached" if cuda == "12.4" else "steps 3:6 were asked") in first
    assert told == {
        (3, 6): ([3, 6], None),
        (5, 7): (None, "steps 3:6 were asked for too"),
        (5, 9): (None, f"steps {'3:6' if cuda == '12.4' else '4:7'} were asked for too"),
        (6, 8): ([6, 8], None),
        (8, 10): (None, "it heard only at step 10"),
        (9, 12): ([10, 12], "it heard only at step 10"),
        (15, 17): (None, "the script's own profiler is on"),
        (19, 29): ([19, 21], "it ended"),
        (40, 41): (None, "it ended"),
    }
    assert seen["theirs"] > 0
    assert not {0, 8, 9, 12, 13, 15, 16, 17} & set(seen["hooked"])
    (_, stopped, teardown), (_, started, _) = seen["felt"][1:3]
    assert teardown == (None if cuda == "12.4" else "1")
    assert teardown is None or started - stopped >= 0.3
