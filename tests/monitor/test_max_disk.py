"""`tracecorr run` packs what a job leaves, and keeps to `--max-disk`."""

import sys

import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import cli, execute, python
from testkit.paths import SCRIPTS
from tracecorr.cli import limiting
from tracecorr.errors import InputError
from tracecorr.text import units

JOB = sys.executable, SCRIPTS / "bulky.py"
# The job's segments are small, so a small limit can be kept. A loaded machine packs slowly.
RUN = """
from tracecorr.cli import limiting, sealing
limiting.least, sealing.PATIENCE_S = int, 60
import tracecorr.__main__
"""


def used(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_a_finished_run_is_packed_whole_and_keeps_all_its_steps(tmp_path):
    execute(*python(RUN), "run", "-o", tmp_path, "--no-report", "--", *JOB, 400, 100, check=True)
    (log,) = tmp_path.glob("rank*.tclog")
    assert {file.suffix for file in log.with_suffix(".tcparts").iterdir()} == {".tcpack", ".tcend"}
    assert used(tmp_path) < 15 * 400 * 100
    run = tracecorr.load(tmp_path)
    assert (len(run.steps), codes(run), run.status) == (400, set(), "completed")


def test_a_job_keeps_to_its_limit_and_its_report_has_every_step(tmp_path):
    flags = "--max-disk", "1MB", "--no-report"
    done = execute(*python(RUN), "run", "-o", tmp_path, *flags, "--", *JOB, 1000, 100, 990)
    assert done.returncode == 0
    assert used(tmp_path) < 10**6
    assert not list(tmp_path.glob(".*"))
    report = tracecorr.analyze(tmp_path)
    assert (report.job.steps, report.job.status) == (1000, "completed")
    assert codes(report) - {"collector_overhead"} == {"detail_dropped", "read_in_windows"}


def test_a_limit_that_cannot_be_kept_is_refused_before_the_job_starts(tmp_path):
    job = "torchrun", "--nproc-per-node=8", "train.py"
    done = cli("run", "-o", tmp_path / "run", "--max-disk", "200MB", "--", *job)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "with 8 ranks, give at least 240MB" in done.stderr


def test_sizes():
    sizes = [units.size(text) for text in ("20GB", "20g", "1.5 TiB", "500mb")]
    assert sizes == [20 * 10**9, 20 * 10**9, 3 << 39, 500 * 10**6]
    for text in ("20", "0GB", "-1GB", "GB", "20 steps", "1,5GB"):
        with pytest.raises(InputError, match=text):
            units.size(text)


def test_one_wrapper_of_a_folder_trims_it_and_another_takes_over(tmp_path, monkeypatch):
    monkeypatch.setattr(limiting, "BEAT_S", 0)
    one, other = (limiting._Lease(tmp_path / "lease", name) for name in "ab")
    assert [each.is_ours() for each in (one, other, one, other)] == [True, False, True, False]
    monkeypatch.setattr(limiting, "GONE_AFTER_S", 0)
    assert [each.is_ours() for each in (other, one)] == [True, False]


def test_a_host_with_a_folder_of_its_own_deletes_nothing_and_says_so(tmp_path):
    folder, said = tmp_path / "run", tmp_path / "said"
    job = f'"$0" "$1" 400 100; until grep -q "has grown" {said}; do sleep 0.1; done'
    command = *python(RUN), "run", "-o", folder, "--max-disk", "100kB", "--no-report"
    script = f'"$@" 2> {said}'
    execute(
        "sh", "-c", script, "sh", *command, "--", "sh", "-c", job, *JOB, env={"WORLD_SIZE": "2"}
    )
    assert "nothing of this job will be deleted, as this folder has the logs of only 1 of 2" in (
        said.read_text()
    )
    assert len(tracecorr.load(folder).steps) == 400
