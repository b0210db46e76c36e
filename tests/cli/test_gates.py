"""--fail-above never passes a job that did not finish."""

import json
import shutil

import pytest

import tracecorr
from testkit.commands import cli, python, record
from testkit.paths import SAMPLES

HEALTHY = SAMPLES / "ddp-healthy"
STEPS = "import os, time, tracecorr\nfor _ in range({}): tracecorr.step()\n"


@pytest.mark.parametrize(
    ("steps", "ending", "words"),
    [
        (9, "raise ValueError", "crashed"),
        (1, "os.kill(os.getpid(), 9)", "crashed"),
        (9, "exit(3)", "failed"),
        (9, "time.sleep(600)", "hung"),
    ],
)
def test_a_job_that_did_not_finish_trips_both_gates(tmp_path, steps, ending, words):
    flags = "--hang-timeout", 1, "--kill-on-hang", "--no-report"
    record(tmp_path, *python(STEPS.format(steps) + ending), flags=flags, check=False)
    done = cli("analyze", tmp_path, "--json", "--fail-above", 100)
    assert json.loads(done.stdout)["job"]["steps"] == steps
    for gate in (done, cli("compare", HEALTHY, tmp_path, "--fail-above", 100)):
        assert (gate.returncode, gate.stderr) == (1, f"tracecorr: the job in {tmp_path} {words}\n")


def test_a_job_that_its_user_stopped_is_judged_by_its_steps(tmp_path):
    ending = "os.kill(os.getppid(), 2); time.sleep(600)"
    record(tmp_path, *python(STEPS.format(9) + ending), flags=["--no-report"], check=False)
    assert cli("analyze", tmp_path, "--fail-above", 100).returncode == 0


@pytest.mark.parametrize("stray", ["exit-code.json", "exit-0123456789ab.json"])
def test_a_stray_exit_file_hides_nothing(sample, tmp_path, stray):
    table = tmp_path / "table"
    table.mkdir()
    (table / "times.csv").write_text("rank,name,start_s,duration_s\n0,forward,0,1\n")
    (sample / "logs").mkdir()
    shutil.copy(next(sample.glob("manifest-*")), table)
    for folder in (table, sample, sample / "logs"):
        (folder / stray).write_text("0")
    assert len(tracecorr.load(table).phases) == 1
    assert tracecorr.load(sample).status == "completed"
