"""A run that is analysed a window at a time gives what it gives whole."""

import numpy as np
import pytest

import tracecorr
from testkit.commands import execute, python
from testkit.paths import SAMPLES
from testkit.simulated.delays import Delay, delayed
from testkit.simulated.large import Fault, Job
from testkit.simulated.sweep import FAULTS, Case
from testkit.writers.run_folder import run_folder, sampled_run_folder
from tracecorr.analysis.trends import paces
from tracecorr.monitor import replaying, windows
from tracecorr.readers.formats.recorded.log import RECORD
from tracecorr.readers.io import shelf
from tracecorr.readers.source import Source
from tracecorr_collectors import records


def in_windows(folder, steps, **how):
    return windows.analysed(Source([folder], may_fork=False, **how), steps).report


def found(report):
    return [(each.kind, each.cause, each.ranks) for each in report.findings]


def figures(report):
    ranks = [
        (r.collectives, r.wait_s, r.exposed_wait_s, *r.phases_s.values()) for r in report.ranks
    ]
    job = report.job.steps, report.job.warmup_steps, report.job.step_time_s, report.ledger.wall_s
    return [*job, report.ledger.goodput, *(each for rank in ranks for each in rank)]


@pytest.mark.parametrize(
    "faults",
    [
        [],
        [Fault(3, "data", 20, 70, 190)],
        [Fault(rank, "backward", 10, 135) for rank in range(8)],
        [Fault(rank, "backward", 10, 120) for rank in range(8)],
        [Fault(rank, "data", 20, 50, 170) for rank in range(8)],
    ],
    ids=["healthy", "a spell", "a jump", "a jump between windows", "a spell of all"],
)
def test_a_pipeline_has_the_same_findings_and_figures(tmp_path, faults):
    sampled_run_folder(Job(2, 2, 2, 240, faults), tmp_path)
    whole, parts = tracecorr.analyze(tracecorr.load(tmp_path)), in_windows(tmp_path, 60)
    assert [each.code for each in parts.warnings] == ["read_in_windows"]
    assert (parts.verdict.kind, found(parts)) == (whole.verdict.kind, found(whole))
    for own, other in zip(parts.findings, whole.findings, strict=True):
        assert own.steps == other.steps
        assert own.speedup_if_fixed == pytest.approx(other.speedup_if_fixed, rel=0.005)
    assert figures(parts) == pytest.approx(figures(whole), rel=0.01, abs=0.02)
    assert [c.count for c in parts.communication] == [c.count for c in whole.communication]
    assert sum(each.seconds for each in parts.ledger.entries) == pytest.approx(parts.ledger.wall_s)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_of_fault_is_one_finding(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(paces, "MOST_BLOCKS", 50)
    case = Case(2, "fsdp", 8, 100, "gaussian", fault).costing(0.2)
    run_folder(case.job, tmp_path)
    assert found(in_windows(tmp_path, 20)) == [case.answer]


def test_a_straggler_too_slight_for_any_window_is_found(tmp_path):
    case = Case(4, "ddp", 8, 200, "gaussian", "straggler").costing(0.02)
    run_folder(case.job, tmp_path)
    assert found(tracecorr.analyze(tmp_path, steps="40:60")) == []
    (finding,) = in_windows(tmp_path, 20).findings
    assert (finding.ranks, finding.speedup_if_fixed) == (
        [case.rank],
        pytest.approx(1.02, abs=0.005),
    )


@pytest.mark.parametrize(
    "until_s, causes", [(200, ["host_memory"]), (60, [])], ids=["leak", "cache"]
)
def test_memory_is_judged_over_the_whole_run(tmp_path, until_s, causes):
    sampled_run_folder(Job(1, 1, 2, 2400), tmp_path)
    log = next(tmp_path.glob("agent*"))
    rows = np.frombuffer(log.read_bytes(), RECORD)
    used = rows[(rows["kind"] == records.SAMPLE) & (rows["name"] == 0) & (rows["ref"] == 1)].copy()
    seconds = (used["time"] - used["time"][0]) / 1e9
    used["name"], used["a"] = 99, (1e9 + 2e7 * seconds.clip(0, until_s)).view(np.int64)
    name = records.note({"note": "name", "id": 99, "value": "memory_bytes"})
    log.write_bytes(rows.tobytes() + name + used.tobytes())
    assert [each.cause for each in in_windows(tmp_path, 600).findings] == causes


@pytest.mark.parametrize("name", sorted(p.parent.name for p in SAMPLES.glob("*/manifest-*")))
def test_real_recordings_agree(name):
    whole = tracecorr.analyze(tracecorr.load(SAMPLES / name))
    parts = in_windows(SAMPLES / name, max(whole.job.steps // 3, 10))
    assert (parts.verdict.kind, found(parts)[:1]) == (whole.verdict.kind, found(whole)[:1])
    assert parts.job.status == whole.job.status
    assert parts.ledger.wall_s == pytest.approx(whole.ledger.wall_s, rel=0.001)
    assert parts.ledger.goodput == pytest.approx(whole.ledger.goodput, abs=0.005)


def test_windows_that_cannot_be_judged_leave_no_healthy_job(tmp_path):
    run_folder(Job(1, 1, 4, 200), tmp_path)
    log = tmp_path / "rank2.tclog"
    content = log.read_bytes()
    log.write_bytes(content[: len(content) // 64 * 32])
    report = in_windows(tmp_path, 20)
    assert (report.verdict.kind, report.job.steps) == ("cannot_tell", 200)


def test_asking_again_costs_only_the_new_windows(tmp_path, monkeypatch):
    run_folder(Job(2, 2, 1, 1600, [Fault(1, "forward", 9)]), tmp_path)
    logs = {log: log.read_bytes() for log in tmp_path.glob("*.tclog")}
    for log, content in logs.items():
        log.write_bytes(content[: len(content) * 6 // 320 * 32])
    in_windows(tmp_path, 200)
    for log, content in logs.items():
        log.write_bytes(content)
    read, summarise = [], windows.summarise
    monkeypatch.setattr(windows, "summarise", lambda run: read.append(1) or summarise(run))
    again = in_windows(tmp_path, 200)
    assert len(read) == 4
    monkeypatch.setenv("TRACECORR_CACHE_DIR", str(tmp_path / ".empty"))
    assert again == in_windows(tmp_path, 200)
    assert len(read) == 4 + 8


def test_what_else_is_put_in_the_cache_does_not_run(tmp_path):
    class Harm:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    shelf.keep("key", Harm())
    assert shelf.holds("key")
    assert (shelf.recall("key"), list(tmp_path.iterdir())) == (None, [])


def test_whatif_and_the_finding_give_one_gain(tmp_path):
    run_folder(Job(2, 2, 2, 200, [Fault(3, "forward", 12, 30, 140)]), tmp_path)
    prediction = replaying.predicted(*windows.planned(Source([tmp_path]), 50), {3}, balance=False)
    (finding,) = in_windows(tmp_path, 50).findings
    assert prediction.speedup == pytest.approx(finding.speedup_if_fixed, rel=0.001)


def test_the_command_takes_a_long_run_in_windows(tmp_path):
    run_folder(Job(2, 2, 2, 200, [Fault(3, "data", 20, 100)]), tmp_path)
    small = "from tracecorr.monitor import windows; windows.WINDOW_BYTES = 1 << 18"
    small += "; windows.RANK_BYTES = 0"
    done = execute(
        *python(f"{small}; import tracecorr.__main__"), "analyze", tmp_path, "--fail-above", 2
    )
    said = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert (
        "Rank 3 spends 20.0 ms a step longer than its peers waiting for data, in steps 100-199"
        in said
    )
    assert said.endswith(f"Next: tracecorr dash {tmp_path}")


@pytest.mark.parametrize(
    "ranks, answer",
    [
        (lambda turn: [2], ("straggler", "data_loading", [2])),
        (lambda turn: range(8), ("slowdown", "data_loading", [])),
        (lambda turn: [turn % 8], ("straggler", "data_loading", [])),
    ],
    ids=["one rank", "all ranks", "in turns"],
)
def test_spikes_that_are_rarer_than_windows_add_up(tmp_path, ranks, answer):
    steps = enumerate(range(10, 400, 25))
    faults = [Fault(rank, "data", 140, at, at + 1) for turn, at in steps for rank in ranks(turn)]
    run_folder(Job(2, 1, 4, 400, faults), tmp_path)
    report = in_windows(tmp_path, 20)
    assert found(report) == [answer]
    assert report.findings[0].lost_s == pytest.approx(16 * 0.14, rel=0.02)
    assert report.findings[0].steps == [10, 385]


def test_slow_steps_that_come_singly_and_later_in_spells_are_one_finding(tmp_path):
    slow = {*range(0, 200, 5), *(step for step in range(200, 400) if step // 10 % 3 == 1)}
    run_folder(delayed(400, Delay("forward", 300, slow)), tmp_path)
    report = in_windows(tmp_path, 200)
    assert found(report) == [("slowdown", "compute", [])]
    assert report.findings[0].lost_s == pytest.approx(len(slow) * 0.3, rel=0.03)


def test_a_program_that_gives_a_path_gets_windows(tmp_path, monkeypatch):
    run_folder(Job(2, 1, 2, 200, [Fault(3, "data", 20)]), tmp_path)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 1 << 16)
    monkeypatch.setattr(windows, "RANK_BYTES", 0)
    report = tracecorr.analyze(str(tmp_path))
    assert found(report) == [("straggler", "data_loading", [3])]
    assert [each.code for each in report.warnings] == ["read_in_windows"]
