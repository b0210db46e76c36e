"""Real launchers that start ranks in ways of their own."""

import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.commands import TRACECORR, execute, record
from testkit.paths import SCRIPTS, TRAIN
from testkit.real import hosts

pytestmark = pytest.mark.frameworks

# Runs the command here, once for each host, with as bare an environment as a login gets.
PDSH = """#!/bin/bash
while [ "$1" != -w ]; do shift; done
IFS=, read -ra hosts <<<"$2"
shift 2
command="$*"
[[ $command == *deepspeed.launcher.launch*--node_rank* ]] || exit 1
for at in "${!hosts[@]}"; do
  env -i PATH="$PATH" HOME="$HOME" GLOO_SOCKET_IFNAME=lo DS_ACCELERATOR=cpu \\
    bash -c "${command//%n/$at}" &
done
wait -n && wait -n
"""


def test_deepspeeds_launcher_takes_the_collector_to_other_hosts(tmp_path):
    for name, text in ("pdsh", PDSH), ("ssh", "#!/bin/sh\necho 127.0.0.1\n"):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "hosts").write_text("first.invalid slots=1\nsecond.invalid slots=1\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    deepspeed = Path(sys.executable).with_name("deepspeed")
    options = "--hostfile", "hosts", "--master_port", port, "--no_local_rank"
    record(
        tmp_path / "run",
        *[deepspeed, *options, TRAIN, "--slow", "1:data:60"],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "DS_ACCELERATOR": "cpu"},
        cwd=tmp_path,
        report=False,
    )
    report = tracecorr.analyze(tracecorr.load(tmp_path / "run"))
    assert (report.job.status, named(report)) == ("completed", [([1], "data")])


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
