"""Real jobs whose own timeout is shorter than ours."""

import os
import signal
import subprocess
import sys

import pytest

import tracecorr
from testkit.answers import codes, worst
from testkit.commands import TRACECORR, environment, eventually, record
from testkit.paths import SCRIPTS
from testkit.real import hosts
from tracecorr.readers.formats.recorded.log import Log

JOB = sys.executable, SCRIPTS / "own_timeout.py"


def run_job(tmp_path, how, seconds, fault, flags=()):
    job = *JOB, how, seconds, fault, f"file://{tmp_path}/store"
    done = record(tmp_path / "run", *job, flags=flags, check=False)
    return " ".join(done.stderr.split()), tracecorr.load(tmp_path / "run")


def stages(*folders):
    agents = [Log(path) for folder in folders for path in folder.glob("agent-*")]
    notes = [note for agent in agents for note in agent.notes["stacks"]]
    return sorted("early" if n["early"] else "full" for n in notes if n["early"] or n["silence"])


@pytest.mark.parametrize("how", ["init", "group", "lowered"])
def test_the_report_comes_before_the_jobs_own_timeout_and_kills_nothing(tmp_path, how):
    said, run = run_job(tmp_path, how, 16, "hang", ["--kill-on-hang"])
    before, timed_out, _ = said.partition("Timed out waiting")
    assert timed_out
    assert "Rank 1 never entered all_reduce" in before
    assert "stuck_here" in before
    assert "Half of the job's own timeout has passed" in before
    assert "ending the hung job" not in said
    assert worst(run) == ("hang", "never_entered", [1])


def test_the_report_comes_before_a_rendezvous_times_out(tmp_path):
    said, run = run_job(tmp_path, "init", 30, "late")
    assert "init_process_group" in said.partition("Traceback")[0].partition("no rank advances")[2]
    assert worst(run) == ("hang", "missing_rank", [1])


def test_ranks_that_are_all_busy_get_no_word(tmp_path):
    said, run = run_job(tmp_path, "lowered", 16, "busy", ["--kill-on-hang"])
    assert stages(tmp_path / "run") == ["early"]
    assert not any(words in said for words in ("advance", "no progress", "silence"))
    assert (run.status, "silence_passed" in codes(run)) == ("completed", False)


def test_the_kill_waits_for_the_users_timeout_and_the_report_is_not_repeated(tmp_path):
    said, run = run_job(tmp_path, "rank_0", 4, "hang", ["--hang-timeout", 12, "--kill-on-hang"])
    assert stages(tmp_path / "run") == ["early", "full"]
    assert said.count("no rank advances") == 1
    assert "Half of the job's own timeout" in said.partition("ending the hung job")[0]
    assert "silence is over" not in said.partition("ending the hung job")[0]
    assert worst(run) == ("hang", "never_entered", [1])


@pytest.mark.skipif(bool(hosts.unavailable()), reason=str(hosts.unavailable()))
def test_a_timeout_that_one_host_has_holds_for_all_and_the_kill_waits_for_all(tmp_path):
    folders = [tmp_path / f"host{at}" for at in range(2)]
    job = *JOB, "rank_0", 6, "hang", f"tcp://{hosts.MASTER}:29500"
    with hosts.Hosts(2) as cluster:
        wrappers = [
            subprocess.Popen(
                cluster.on(
                    at,
                    *[*TRACECORR, "run", "-o", folder, "--kill-on-hang"],
                    *["--hang-timeout", 14 + 6 * at, "--", "env", f"RANK={at}", *job],
                ),
                stderr=subprocess.PIPE,
                text=True,
                env=environment(GLOO_SOCKET_IFNAME="eth0"),
            )
            for at, folder in enumerate(folders)
        ]
        try:
            said = [" ".join(each.communicate(timeout=120)[1].split()) for each in wrappers]
            eventually(lambda: not cluster.processes())
        finally:
            for pid in cluster.processes():
                os.kill(int(pid), signal.SIGKILL)
    (told,) = (text for text in said if "no rank advances" in text)
    assert "Rank 1 never entered all_reduce #1 of group 0: it is at stuck_here" in told
    assert "Half of the job's own timeout has passed" in told
    assert stages(*folders) == ["early", "early", "full", "full"]
    assert worst(tracecorr.load(*folders)) == ("hang", "never_entered", [1])
