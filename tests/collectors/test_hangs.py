"""Real jobs that hang or crash. test_hang_tables.py has the cases that need no process."""

import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import tracecorr
from testkit.answers import codes, worst
from testkit.commands import (
    eventually,
    lives,
    python,
    record,
    side_by_side,
    torchrun,
    wrapped,
)
from testkit.paths import SCRIPTS
from testkit.real import hosts
from tracecorr.analysis.failures import hangs
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors.agent import excerpts
from tracecorr_dashboards import report as html_report
from tracecorr_dashboards.live import Live

FAULTS = SCRIPTS / "faults.py"
HANGS = "grid", "pipeline", "gil", "SIGSTOP", "barrier"
CRASHES = "raise", "leave", "SIGKILL", "size", "timeout", "slow_then_raise"
LEFT = "left", "left_on_nfs", "twice"
CUT_SHORT = "left_a_subgroup", "saving", "launcher_fails"
KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
keeps_status = pytest.mark.skipif(
    KERNEL < (6, 16), reason="before Linux 6.16, a launcher can take the exit status first"
)


def by_fault(folder, faults):
    runs = [tracecorr.load(folder, attempt=at) for at in range(len(faults))]
    return {next(iter({*faults} & {*run.counters["name"].to_pylist()})): run for run in runs}


@pytest.fixture(scope="module")
def stuck(tmp_path_factory):
    """Jobs that are read while they hang."""
    root, runs = tmp_path_factory.mktemp("stuck"), {}
    folder = root / "run"

    def all_hang():
        if len(list(folder.glob(".hang-*/*.alarm"))) == len(HANGS):
            runs.update(by_fault(folder, HANGS))
        return runs and all(run.status == "hung" for run in runs.values())

    with wrapped(folder, ["--hang-timeout", 2], sys.executable, FAULTS, root, *HANGS):
        eventually(all_hang, 120)
    return runs


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    root = tmp_path_factory.mktemp("crashed")
    record(root / "run", sys.executable, FAULTS, root, *CRASHES, check=False)
    return by_fault(root / "run", CRASHES)


def test_torchrun_is_diagnosed_while_stuck_and_then_killed(tmp_path):
    flags = "--hang-timeout", 2, "--kill-on-hang"
    with subprocess.Popen(["sleep", "600"]) as bystander:
        done = record(tmp_path, *torchrun(3, FAULTS, "data"), flags=flags, check=False)
        assert bystander.poll() is None
        bystander.kill()
    live = " ".join(done.stderr.partition("ending the hung job")[0].split())
    assert "Rank 2 never entered all_reduce" in live
    assert "in data at stuck_here" in live
    assert "Ranks 0-1: waiting in all_reduce" in live
    assert done.returncode
    run = tracecorr.load(tmp_path)
    report = tracecorr.analyze(run)
    assert (report.job.status, report.job.steps) == ("hung", 5)
    assert worst(run) == ("hang", "data_loading", [2])
    assert "crash" not in [finding.kind for finding in report.findings]
    pids = [Log(log).process["pid"] for log in tmp_path.glob("*.tclog")]
    eventually(lambda: not any(map(lives, pids)))


@pytest.mark.parametrize(
    ("fault", "cause", "state", "function"),
    [
        ("grid", "never_entered", "elsewhere", "stuck_here"),
        ("pipeline", "never_entered", "elsewhere", "stuck_here"),
        ("gil", "never_entered", "holding_gil", "hold_the_gil"),
        ("SIGSTOP", "stopped", "stopped", "misbehave"),
        ("barrier", "mismatched_collectives", "communicating", "misbehave"),
    ],
)
def test_the_culprit_is_told_from_those_who_wait(stuck, fault, cause, state, function):
    assert worst(stuck[fault]) == ("hang", cause, [2])
    ranks = hangs.diagnose(stuck[fault]).ranks
    assert [each.role for each in ranks] == ["waiting", "waiting", "culprit", "waiting"]
    culprit = ranks[2]
    assert (culprit.state, culprit.place.step) == (state, 5)
    assert (culprit.place.frame and culprit.place.frame.function) == function


def test_waits_lead_through_groups_and_stages(stuck):
    assert [each.waits_for for each in hangs.diagnose(stuck["grid"]).ranks] == [[2], [3], [], [2]]
    assert [each.waits_for for each in hangs.diagnose(stuck["pipeline"]).ranks] == [
        [1],
        [2],
        [],
        [2],
    ]


def test_the_report_shows_who_is_stuck_where(stuck):
    page = html_report.page(Live(stuck["grid"], "run", None))
    assert "<td>rank 2</td><td>culprit</td>" in page
    assert "Training thread\n  stuck_here (" in page
    assert "stuck in all-reduce" in page


def test_an_excerpt_gives_the_same_diagnosis_as_the_whole_log(stuck, tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "LAST_RECORDS", 2)
    whole = stuck["pipeline"]
    logs = [Log(path) for path in Path(whole.ranks["source"][0].as_py()).parent.glob("*.tclog")]
    job = next(log.job for log in logs if str(log.path) == whole.ranks["source"][0].as_py())
    for log in logs:
        if log.job == job:
            with log.path.open("rb") as file:
                (tmp_path / log.path.name).write_bytes(excerpts.Excerpt(file.fileno()).content())
    part = tracecorr.load(tmp_path)
    assert len(part.communications) < len(whole.communications) / 2
    assert repr(hangs.diagnose(part)) == repr(hangs.diagnose(whole))


@pytest.mark.parametrize(
    ("fault", "kind", "cause", "words"),
    [
        ("raise", "crash", "exception", "ValueError: bad batch, token=***"),
        ("leave", "crash", "rank_exited", "exited"),
        pytest.param("SIGKILL", "crash", "killed", "SIGKILL", marks=keeps_status),
        ("size", "crash", "mismatched_collectives", "16,384 bytes"),
        ("slow_then_raise", "crash", "exception", "the disk is full"),
        ("timeout", "hang", "never_entered", "never entered all_reduce"),
    ],
)
def test_the_first_to_fail_is_named_and_earlier_steps_are_kept(crashed, fault, kind, cause, words):
    report = tracecorr.analyze(crashed[fault])
    (finding,) = (each for each in report.findings if each.kind in ("hang", "crash"))
    assert (finding.kind, finding.cause, finding.ranks) == (kind, cause, [2])
    assert finding == report.findings[0]
    assert words in finding.summary
    if kind == "hang":  # with no dump
        assert [each.function for each in finding.code] == ["stuck_here"]
    assert (report.job.status, report.job.steps) == ({"hang": "hung"}.get(kind, "failed"), 5)


@keeps_status
def test_an_agent_that_starts_after_the_crash_still_tells_who_was_killed(tmp_path):
    folder = tmp_path / "run"
    record(folder, sys.executable, SCRIPTS / "late_agent.py", tmp_path, check=False)
    eventually(lambda: tracecorr.load(folder).exits["status"].to_pylist() == [-15, -9, -15])
    run = tracecorr.load(folder)
    assert len(set(run.exits["time_ns"].to_pylist())) == 1
    assert worst(run) == ("crash", "killed", [1])


@pytest.fixture(scope="module")
def reaped(tmp_path_factory):
    root = tmp_path_factory.mktemp("reaped")

    def run(how):
        job = sys.executable, SCRIPTS / "reaped.py", how, root / f"{how}.store"
        record(root / how, *job, check=how in LEFT)
        return tracecorr.load(root / how, attempt=0)

    return side_by_side(run, LEFT + CUT_SHORT, at_once=2)


@pytest.mark.parametrize("how", LEFT)
def test_a_rank_that_left_in_good_order_may_be_reaped(reaped, how):
    assert (reaped[how].status, "log_cut_short" in codes(reaped[how])) == ("completed", False)


@pytest.mark.parametrize("how", CUT_SHORT)
def test_any_other_kill_is_still_told(reaped, how):
    assert "log_cut_short" in codes(reaped[how])


def test_a_job_that_recovers_is_not_hung_and_never_felt_the_dump(tmp_path):
    code = """
import gc, os, signal, threading, time, tracecorr
seen = []
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
    signal.signal(number, lambda number, frame: seen.append(number))
def collect():
    while True:
        gc.collect(); time.sleep(0.05)
threading.Thread(target=collect, daemon=True).start()
tracecorr.step()
input()
tracecorr.step()
print(seen)
"""
    folder = tmp_path / "run"
    with wrapped(folder, ["--hang-timeout", 0.5], *python(code)) as (wrapper, said):
        eventually(lambda: "left running" in said())
        assert tracecorr.load(folder).status == "hung"
        maps = psutil.Process(wrapper.pid).memory_maps()
        assert not any("numpy" in each.path or "arrow" in each.path for each in maps)
        assert wrapper.communicate(b"\n")[0] == b"[]\n"
    report = tracecorr.analyze(tracecorr.load(folder))
    assert (wrapper.returncode, report.job.status, report.findings) == (0, "completed", [])
    assert "silence_passed" in codes(report)


@pytest.mark.parametrize(
    "code",
    [
        "time.sleep(2.5); tracecorr.step()",
        "tracecorr.step()\nfor _ in range(50): tracecorr.log(a=1); time.sleep(0.05)",
        "tracecorr.step(); loop.recorder._sink._fail(OSError(28, 'full')); time.sleep(2.5)",
    ],
    ids=["start-up", "any record", "full disk"],
)
def test_what_is_no_hang_is_not_killed(tmp_path, code):
    prelude = (
        "import time, tracecorr\nfrom tracecorr_collectors import startup\n"
        "loop = startup.annotations_api._loop\nloop.claim()\n"
    )
    flags = "--hang-timeout", 1, "--kill-on-hang"
    done = record(tmp_path, *python(prelude + code), flags=flags, report=False)
    assert "no rank advances" not in done.stderr
    assert not any(Log(log).notes["stacks"] for log in tmp_path.glob("agent-*"))


def test_a_rank_that_never_reaches_the_rendezvous(tmp_path):
    flags = "--startup-timeout", 2, "--kill-on-hang"
    record(tmp_path / "run", sys.executable, FAULTS, tmp_path, "late", flags=flags, check=False)
    assert worst(tracecorr.load(tmp_path / "run")) == ("hang", "missing_rank", [2])


@pytest.mark.parametrize(
    ("number", "findings"), [(signal.SIGINT, []), (signal.SIGKILL, [("crash", [])])]
)
def test_ending_all_ranks_at_once_names_nobody(tmp_path, number, findings):
    code = "import time, tracecorr; tracecorr.step(); print(flush=True); time.sleep(600)"
    job = (
        "import os, subprocess, sys\n"
        "ranks = [subprocess.Popen([sys.executable, '-c', sys.argv[1]], "
        "env={**os.environ, 'RANK': str(rank), 'WORLD_SIZE': '3'}) for rank in range(3)]\n"
        "try: [rank.wait() for rank in ranks]\n"
        "finally: sys.exit(any([rank.wait() for rank in ranks]))"
    )
    folder = tmp_path / "run"
    with wrapped(folder, [], *python(job), code) as (wrapper, _):
        assert wrapper.stdout.read(3) == b"\n\n\n"
        eventually(lambda: any(folder.glob("agent-*")))
        if number == signal.SIGINT:
            os.killpg(wrapper.pid, number)
        else:
            for log in folder.glob("rank*"):
                os.kill(Log(log).process["pid"], number)
        wrapper.wait(60)
    report = tracecorr.analyze(tracecorr.load(folder))
    assert [(finding.kind, finding.ranks) for finding in report.findings] == findings
    assert ("interrupted" in codes(report)) == (number == signal.SIGINT)


@pytest.mark.skipif(bool(hosts.unavailable()), reason=str(hosts.unavailable()))
def test_hosts_with_a_folder_each_wait_for_one_at_work_and_one_wrapper_speaks(tmp_path):
    folders = [tmp_path / f"host{at}" for at in range(2)]
    flags = "--hang-timeout", 2, "--kill-on-hang"
    place = "WORLD_SIZE=2", f"MASTER_ADDR={hosts.MASTER}", "MASTER_PORT=29500"
    job = sys.executable, FAULTS, "work_then_sleep"
    told = hosts.hang_report(folders, lambda at: [*flags, "--", "env", f"RANK={at}", *place, *job])
    assert "Rank 1 never entered all_reduce #5 of group 0: it is at stuck_here" in told
    run = tracecorr.load(*folders)
    assert (run.status, worst(run)) == ("hung", ("hang", "never_entered", [1]))
    assert run.phases["name"].to_pylist().count("eval") == 40
