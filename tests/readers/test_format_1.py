"""Every release must open a run of format version 1.

Never record runs/format-1 again, and never edit it: it stands for the folders that users already
have. A new version of the format gets a folder of its own.

It holds three real gloo jobs, each of two ranks on two hosts (network namespaces):

0. A job on a fake GPU, for device times.
1. A DDP job whose rank 1 sleeps in step 2 until the watchdog has spoken, and then raises.
2. The same job left to finish. Rank 1 loads each batch 80 ms slower and its clock is 3 s ahead.
   Step 8 is profiled, and NVML is testkit/programs/nvml_stand_in.c.
"""

import hashlib
from collections import Counter

import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.paths import ROOT

FOLDER = ROOT / "tests" / "runs" / "format-1"
ROWS = {
    "ranks": (2, 2, 2),
    "steps": (24, 4, 24),
    "batches": (0, 4, 24),
    "phases": (391, 379, 348),
    "communications": (24, 15, 42),
    "groups": (1, 1, 1),
    "counters": (71, 156, 206),
    "clock_samples": (6, 6, 10),
    "clock_probes": (35, 26, 15),
    "gpu": (0, 0, 0),
    "operators": (0, 0, 102),
    "silences": (0, 2, 0),
    "exits": (0, 2, 0),
    "stacks": (0, 6, 0),
    "baselines": (0, 0, 0),
}


@pytest.fixture(scope="module")
def runs():
    return [*(tracecorr.load(FOLDER, attempt=at) for at in (0, 1)), tracecorr.load(FOLDER)]


def rows(table, *names):
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))


def test_the_folder_is_as_it_was_recorded():
    files = sorted(FOLDER.glob("[!.]*"))
    content = b"".join(file.name.encode() + file.read_bytes() for file in files)
    assert hashlib.sha256(content).hexdigest()[:16] == "4a444d29b4e2f264"


def test_it_opens_whole(runs):
    assert {table: tuple(len(getattr(run, table)) for run in runs) for table in ROWS} == ROWS
    assert [len(runs[2].events(rank)) for rank in (0, 1)] == [143, 143]
    assert [run.status for run in runs] == ["completed", "hung", "completed"]
    # The script logs a string, so that a rank notes a warning.
    assert [codes(run) - {"other_attempts"} for run in runs] == [set(), *[{"metric_skipped"}] * 2]


def test_what_the_ranks_recorded(runs):
    run = runs[2]
    steps = rows(run.steps, "rank", "step", "epoch", "loss", "lr", "batch_shape", "profiled")
    assert steps == [
        (rank, step, step // 6, step + 0.5, 0.125, [4, 5, 3], step in (8, 9))
        for rank in (0, 1)
        for step in range(12)
    ]
    assert rows(run.steps, "raw_start_ns", "raw_end_ns", "collector_ns")[13] == (
        1798210061651674685,
        1798210061778866115,
        2605428,
    )
    assert rows(run.batches, "padded_length", "lengths") == [(5, [2, 3, 4, 5])] * 24
    assert Counter(run.phases["name"].to_pylist()) == {
        **dict.fromkeys(("augment", "forward", "backward", "optimizer"), 24),
        **dict.fromkeys(("init", "process_group_init", "checkpoint", "eval"), 2),
        "data": 32,
        "gc": 208,
        "profiler": 4,
    }
    calls = rows(run.communications, "rank", "step", "op", "seq", "root", "peer", "tag", "bytes")
    assert [call[2:] for call in calls if call[:2] == (1, 3)] == [
        ("all_reduce", 8, None, None, None, 16),
        ("all_reduce", 9, None, None, None, 8),
        ("broadcast", 10, 1, None, None, 8),
        ("recv", 0, None, 0, 7, 8),
        ("barrier", 11, None, None, None, 0),
    ]
    assert all(run.communications["matched"].to_pylist())
    assert run.manifest["command"] == ["python", "train.py"]
    assert run.manifest["software"]["backend"] == "gloo"


def test_what_the_agents_recorded(runs):
    run = runs[2]
    assert rows(run.ranks, "host", "gpu") == [
        (f"host{at}", f"GPU-00000000-0000-0000-0000-00000000000{at}") for at in (0, 1)
    ]
    counters = run.to_pandas("counters").groupby("name", observed=True)["value"].apply(list)
    assert counters["gpu_power_w"] == [200] * 12
    assert sorted(counters["accuracy"]) == [step // 2 / 16 for step in range(24)]
    probes = rows(run.clock_probes, "raw_time_ns", "raw_peer_time_ns", "bound_ns")
    assert (1798210059864370760, 1798210056864374170, 22518) in probes


def test_the_planted_faults_are_named(runs):
    on_device, hung, slow = map(tracecorr.analyze, runs)
    assert named(on_device) == [([1], "backward")]
    assert on_device.ranks[1].step_phases_s["backward"] == pytest.approx(0.035, rel=0.01)
    assert [(each.kind, each.ranks) for each in hung.findings] == [("hang", [1])]
    assert (1, "wait_for_ever", 14) in rows(runs[1].stacks, "rank", "function", "line")
    assert (1, "ValueError: planted") in rows(runs[1].exits, "rank", "error")
    assert [(each.cause, each.ranks) for each in slow.findings] == [("data_loading", [1])]
    clock = slow.ranks[1].clock
    assert abs(clock.offset_s - 3) <= clock.uncertainty_s < 1e-4
