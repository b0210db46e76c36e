"""Real launchers that start ranks in ways of their own."""

import sys
import tempfile

import pytest

import hosts
import tracecorr
from helpers import SCRIPTS, TRACECORR, codes, execute

pytestmark = pytest.mark.frameworks


@pytest.mark.skipif(bool(hosts.unavailable(())), reason=str(hosts.unavailable(())))
def test_a_clean_run_of_ray_train_is_complete(tmp_path):
    only_loopback = "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
    with tempfile.TemporaryDirectory() as short:  # Ray's socket paths must be short
        job = sys.executable, SCRIPTS / "ray_train.py", short
        execute(*only_loopback, *TRACECORR, "run", "-o", tmp_path, "--", *job, check=True)
    run = tracecorr.load(tmp_path)
    report = tracecorr.analyze(run)
    assert (report.job.status, run.world_size, report.job.steps) == ("completed", 2, 12)
    assert "log_cut_short" not in codes(report)
