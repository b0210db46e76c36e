"""The recipes for several hosts, as far as they can be checked without a cluster."""

import os
import re
import sys
from pathlib import Path

import pytest
import yaml

import tracecorr
from testkit.commands import execute
from testkit.paths import ROOT, TRAIN
from testkit.real import hosts

RECIPES = ROOT / "collectors" / "recipes"
NO_MPI_HOSTS = hosts.unavailable(["mpirun"])


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_slurm_is_asked_for_gpus_and_srun_for_the_cpus(tmp_path):
    recipe = RECIPES / "slurm.sbatch"
    header = recipe.read_text().partition("\nset ")[0]  # sbatch reads no further
    asked = dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)", header, re.MULTILINE))
    assert (asked["gres"], asked["cpus-per-task"]) == ("gpu:8", "64")
    script(tmp_path / "scontrol", "echo NodeAddr=127.0.0.1")
    script(tmp_path / "tracecorr", 'echo "$@"')
    env = dict.fromkeys(["SLURM_JOB_NODELIST", "SLURM_JOB_ID", "SLURM_JOB_NUM_NODES"], "2")
    env.update(SLURM_CPUS_PER_TASK="12", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert "-- srun --cpus-per-task 12 " in execute("bash", recipe, env=env, check=True).stdout


def test_a_pod_has_gpus_and_shared_memory():
    _, job = yaml.safe_load_all((RECIPES / "kubernetes.yaml").read_text())
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert mounted["/dev/shm"]["emptyDir"] == {"medium": "Memory"}
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 8


@pytest.mark.skipif(bool(NO_MPI_HOSTS), reason=str(NO_MPI_HOSTS))
@pytest.mark.parametrize("more", [[], ["-x", "TRACECORR_SETTINGS"]], ids=["now", "as released"])
def test_mpirun_takes_the_collector_to_another_host(tmp_path, more):
    with hosts.Hosts(2) as cluster:
        first, second = (Path(cluster.place(at)["namespace"]).name for at in (0, 1))
        login = f'shift; exec env -i PATH="$PATH" ip netns exec {second} unshare --uts '
        script(tmp_path / "login", login + 'sh -c "hostname host1; $*"')
        execute(
            *["ip", "netns", "exec", first, "bash", RECIPES / "mpirun.sh", "--allow-run-as-root"],
            *["--mca", "plm_rsh_agent", tmp_path / "login", "--bind-to", "none", *more],
            *["-np", 2, "--host", "10.77.0.1,10.77.0.2", "-x", "GLOO_SOCKET_IFNAME=eth0"],
            *["--", sys.executable, TRAIN, "--steps", 8],
            env={
                "MASTER": hosts.MASTER,
                "RUN_FOLDER": str(tmp_path / "run"),
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            },
            check=True,
        )
    ranks = tracecorr.load(tmp_path / "run").ranks
    assert (len(ranks), ranks["host"][1].as_py()) == (2, "host1")
