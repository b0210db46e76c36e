"""Several run folders given at once."""

import shutil

import tracecorr
from testkit.commands import cli
from testkit.paths import SAMPLES


def test_folders_of_different_jobs_are_refused_by_name():
    folders = SAMPLES / "ddp-healthy", SAMPLES / "ddp-slow-data"
    done = cli("analyze", *folders)
    assert done.returncode == 2
    assert all(str(word) in done.stderr for word in (*folders, "different jobs"))


def test_a_job_split_over_folders_is_one_job(sample, tmp_path):
    whole = tracecorr.analyze(tracecorr.load(sample))
    (tmp_path / "other").mkdir()
    shutil.move(next(sample.glob("rank2-*")), tmp_path / "other")
    assert tracecorr.analyze(tracecorr.load(sample, tmp_path / "other")) == whole
