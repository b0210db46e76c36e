"""Real 2-rank runs of the frameworks that people train with."""

import json

import pytest

import tracecorr
from testkit.answers import named
from testkit.commands import record, torchrun
from testkit.paths import SCRIPTS

elsewhere = pytest.mark.frameworks


@pytest.mark.parametrize(
    ("framework", "phase"),
    [
        ("pipelining", "forward"),
        pytest.param("trainer", "forward", marks=elsewhere),
        pytest.param("accelerate", "forward", marks=elsewhere),
        pytest.param("lightning", "forward", marks=elsewhere),
        pytest.param("keras", "train_step", marks=elsewhere),
    ],
)
def test_steps_loss_and_straggler(tmp_path, framework, phase):
    job = torchrun(2, SCRIPTS / "frameworks.py", framework)
    done = record(tmp_path, *job, env={"HF_HUB_OFFLINE": "1"}, report=False)
    assert "probe is off" not in done.stderr
    run = tracecorr.load(tmp_path)
    report, steps = tracecorr.analyze(run), run.to_pandas("steps").query("rank == 1")
    (printed,) = (line for line in done.stdout.splitlines() if line.startswith('{"losses"'))
    assert report.job.steps == 16
    assert steps["loss"].tolist() == pytest.approx(json.loads(printed)["losses"], rel=1e-5)
    assert named(report) == [([1], phase)]
    assert all(rank.matched_collectives == rank.collectives for rank in report.ranks)
    if framework in ("lightning", "keras"):
        assert report.ranks[0].phases_s["eval"] > 0
    if framework == "keras":
        assert steps["epoch"].tolist() == [0] * 8 + [1] * 8
        assert {"mae", "val_loss"} <= set(tracecorr.summarize(run))
