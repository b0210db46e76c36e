"""Real jobs whose own timeout is shorter than ours."""

import sys

import pytest

import tracecorr
from testkit.answers import codes, worst
from testkit.commands import record, side_by_side
from testkit.paths import SCRIPTS
from testkit.real import hosts
from tracecorr.readers.formats.recorded.log import Log

JOB = sys.executable, SCRIPTS / "own_timeout.py"
# How the job sets its timeout and to how many seconds, its fault, and our flags.
CASES = {
    **{how: (how, 16, "hang", ["--kill-on-hang"]) for how in ("init", "group", "lowered")},
    "late": ("init", 30, "late", []),
    "busy": ("lowered", 16, "busy", ["--kill-on-hang"]),
    "rank_0": ("rank_0", 4, "hang", ["--hang-timeout", 12, "--kill-on-hang"]),
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """What each said, its run and its folder. Side by side, as they mostly sleep."""
    root = tmp_path_factory.mktemp("jobs")

    def run(name):
        *arguments, flags = CASES[name]
        job = *JOB, *arguments, f"file://{root}/{name}.store"
        return " ".join(record(root / name, *job, flags=flags, check=False).stderr.split())

    said = side_by_side(run, CASES)
    return {name: (said[name], tracecorr.load(root / name), root / name) for name in CASES}


def stages(*folders):
    agents = [Log(path) for folder in folders for path in folder.glob("agent-*")]
    notes = [note for agent in agents for note in agent.notes["stacks"]]
    return sorted("early" if n["early"] else "full" for n in notes if n["early"] or n["silence"])


@pytest.mark.parametrize("how", ["init", "group", "lowered"])
def test_the_report_comes_before_the_jobs_own_timeout_and_kills_nothing(jobs, how):
    said, run, _ = jobs[how]
    before, timed_out, _ = said.partition("Timed out waiting")
    assert timed_out
    assert "Rank 1 never entered all_reduce" in before
    assert "stuck_here" in before
    assert "Half of the job's own timeout has passed" in before
    assert "ending the hung job" not in said
    assert worst(run) == ("hang", "never_entered", [1])


def test_the_report_comes_before_a_rendezvous_times_out(jobs):
    said, run, _ = jobs["late"]
    assert "init_process_group" in said.partition("Traceback")[0].partition("no rank advances")[2]
    assert worst(run) == ("hang", "missing_rank", [1])


def test_ranks_that_are_all_busy_get_no_word(jobs):
    said, run, folder = jobs["busy"]
    assert stages(folder) == ["early"]
    assert not any(words in said for words in ("advance", "no progress", "silence"))
    assert (run.status, "silence_passed" in codes(run)) == ("completed", False)


def test_the_kill_waits_for_the_users_timeout_and_the_report_is_not_repeated(jobs):
    said, run, folder = jobs["rank_0"]
    assert stages(folder) == ["early", "full"]
    assert said.count("no rank advances") == 1
    assert "Half of the job's own timeout" in said.partition("ending the hung job")[0]
    assert "silence is over" not in said.partition("ending the hung job")[0]
    assert worst(run) == ("hang", "never_entered", [1])


@pytest.mark.skipif(bool(hosts.unavailable()), reason=str(hosts.unavailable()))
def test_a_timeout_that_one_host_has_holds_for_all_and_the_kill_waits_for_all(tmp_path):
    folders = [tmp_path / f"host{at}" for at in range(2)]
    job = *JOB, "rank_0", 6, "hang", f"tcp://{hosts.MASTER}:29500"

    def arguments(at):
        return "--kill-on-hang", "--hang-timeout", 14 + 6 * at, "--", "env", f"RANK={at}", *job

    told = hosts.hang_report(folders, arguments)
    assert "Rank 1 never entered all_reduce #1 of group 0: it is at stuck_here" in told
    assert "Half of the job's own timeout has passed" in told
    assert stages(*folders) == ["early", "early", "full", "full"]
    assert worst(tracecorr.load(*folders)) == ("hang", "never_entered", [1])
