"""The collector on real GPUs. These have not yet run on one.

    pytest --confcutdir tests/gpu tests/gpu/test_gpu.py

That needs only torch, pyarrow, NumPy, psutil, nvidia-ml-py and pytest, and one GPU. The other
tests here need four, and all of tracecorr: `pytest -m gpu`.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tracecorr
from tracecorr_collectors.settings import Settings

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="needs an NVIDIA GPU"),
]


def train(folder=None, **options):
    import torch

    size = min(torch.cuda.device_count(), 2)
    environment = folder and Settings(str(folder), "gputest", **options).environment()
    with tempfile.TemporaryDirectory() as scratch:
        job = [sys.executable, Path(__file__).with_name("job.py")]
        ranks = [
            subprocess.Popen(
                [
                    *job,
                    str(rank),
                    str(size),
                    f"{scratch}/store",
                    "profiled" if options else "plain",
                ],
                env=environment,
                stdout=subprocess.PIPE,
            )
            for rank in range(size)
        ]
        printed = [rank.communicate(timeout=240)[0] for rank in ranks]
    assert not any(rank.returncode for rank in ranks)
    return json.loads(printed[0].splitlines()[-1])


def rows(table):
    return [row for row in table.to_pylist() if row["rank"] == 0]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """That it ran at all shows that nothing synchronised, and that graph capture survived."""
    folder = tmp_path_factory.mktemp("run")
    result = train(folder)
    return result, tracecorr.load(folder)


def test_steps_and_loss_are_the_devices(recorded):
    result, run = recorded
    steps = rows(run.steps)
    assert not {warning.code for warning in run.warnings} & {"probe_off", "device_time_missing"}
    assert [step["loss"] for step in steps] == pytest.approx(result["losses"])
    durations = [(step["end_ns"] - step["start_ns"]) / 1e9 for step in steps[12:]]
    assert statistics.median(durations) == pytest.approx(result["step_s"], rel=0.05)


def test_nvml(recorded):
    counters = tracecorr.analyze(recorded[1]).ranks[0].step_counters
    assert counters["gpu_utilization"] > 0.5
    assert 50 < counters["gpu_energy_j"] / recorded[0]["step_s"] < 1500
    assert counters["gpu_memory_bytes"] > 1 << 30


def test_event_times_agree_with_the_profilers_kernels(tmp_path):
    train(tmp_path, profile_steps=[(20, 24)])
    (path,) = tmp_path.glob("rank0-*.steps-*")
    trace = json.loads(path.read_bytes())
    kernels = [event for event in trace["traceEvents"] if event.get("cat") == "kernel"]
    # With one GPU, NCCL may launch nothing, and a collective ends with the kernel before it.
    kernels = [event for event in kernels if "nccl" in event["name"].lower()] or kernels
    ends = [trace["baseTimeNanoseconds"] + int((e["ts"] + e["dur"]) * 1000) for e in kernels]
    for each in tmp_path.glob("*.steps-*"):
        each.unlink()
    logs = list(tmp_path.glob("*.tclog"))
    timed = [row for row in rows(tracecorr.load(*logs).communications) if row["step"] in (21, 22)]
    errors = [min(abs(row["end_ns"] - end) for end in ends) for row in timed]
    assert statistics.median(errors) < 100_000


def test_overhead_and_results(tmp_path):
    pairs = [(train(), train(tmp_path / str(turn))) for turn in range(3)]
    assert all(plain["losses"] == traced["losses"] for plain, traced in pairs)
    assert statistics.median(traced["step_s"] / plain["step_s"] for plain, traced in pairs) < 1.01
