"""--kill-on-hang spares a rank that writes, and needs neither memory nor the whole logs."""

import contextlib
import os
import shutil
import subprocess
import sys

import psutil
import pytest

import tracecorr
from testkit.answers import worst
from testkit.commands import TRACECORR, eventually, execute, python, record, side_by_side, wrapped
from testkit.paths import SCRIPTS
from tracecorr_collectors import records
from tracecorr_collectors.agent import excerpts

FLAGS = "--hang-timeout", 2, "--kill-on-hang", "--no-report"
SPARED = "torch", "one_call", "own_format", "thread", "child", "serialising"
KILLED = "stuck_in_checkpoint", "on_sigterm", "logging", "rewriting"
STUCK = "import time, tracecorr\nfor _ in range({}): tracecorr.step()\ntime.sleep(600)"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Side by side, as they mostly sleep."""
    root = tmp_path_factory.mktemp("saved")

    def run(how):
        job = sys.executable, SCRIPTS / "saving.py", how, root / f"{how}.pt"
        return record(root / how, *job, flags=FLAGS, check=False)

    return root, side_by_side(run, SPARED + KILLED)


@pytest.mark.parametrize("how", SPARED)
def test_a_rank_that_saves_is_not_killed(saved, how):
    root, done = saved
    run = tracecorr.load(root / how)
    assert (done[how].returncode, run.status, len(run.steps)) == (0, "completed", 3)
    # A checkpoint that writes nothing is reported, and only its kill is put off.
    assert ("no rank advances" in done[how].stderr) == (how == "serialising")


@pytest.mark.parametrize("how", KILLED)
def test_a_rank_that_only_logs_or_never_writes_is_killed(saved, how):
    root, done = saved
    assert done[how].stderr.count("no rank advances") == 1
    assert "ending the hung job" in done[how].stderr
    assert ("gets longer" in done[how].stderr) == (how == "stuck_in_checkpoint")
    assert tracecorr.load(root / how).status == "hung"


def test_a_checkpoint_that_answers_the_sigterm_may_finish(saved):
    assert (saved[0] / "on_sigterm.pt").read_bytes().endswith(b"end")


def kill_diagnoses(wrapper):
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(wrapper.pid).children():
            if "tracecorr.cli.stuck" in child.cmdline():
                child.kill()  # as the kernel does when memory runs out


def test_the_kill_needs_no_diagnosis(tmp_path):
    with wrapped(tmp_path / "run", FLAGS, *python(STUCK.format(2))) as (wrapper, said):
        eventually(lambda: kill_diagnoses(wrapper) or wrapper.poll() is not None)
    assert "There is no diagnosis, as it was killed" in said()
    assert (wrapper.returncode, worst(tracecorr.load(tmp_path / "run"))[0]) == (-15, "hang")


def test_a_job_that_hangs_on_a_full_stderr_is_killed(tmp_path):
    flood = "import os, tracecorr\ntracecorr.step()\nwhile True: os.write(2, bytes(4096))"
    command = [*TRACECORR, "run", "-o", tmp_path, *map(str, FLAGS), "--", *python(flood)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as wrapper:
        try:
            eventually(lambda: kill_diagnoses(wrapper) or wrapper.poll() is not None)
        finally:
            wrapper.kill()
    assert wrapper.returncode == -15


def test_without_a_diagnosis_a_job_with_unseen_ranks_is_spared(tmp_path):
    job = "env", "WORLD_SIZE=2", *python(STUCK.format(2))
    with wrapped(tmp_path / "run", FLAGS, *job) as (wrapper, said):
        eventually(lambda: kill_diagnoses(wrapper) or "some ranks do not advance" in said())
        assert not list(tmp_path.glob("run/.hang-*/kill"))


def test_the_diagnosis_reads_no_whole_log(tmp_path):
    """A finished attempt's log is made too large to be read, and the stuck one's is 20 MB."""
    folder = tmp_path / "run"
    record(folder, *python("import tracecorr; tracecorr.step()"), flags=["--no-report"])
    os.truncate(next(folder.glob("rank*")), 1 << 40)
    with wrapped(folder, FLAGS, *python(STUCK.format(300_000))) as (wrapper, said):
        eventually(lambda: any(folder.glob(".hang-*/*.alarm")))
        sizes = [file.stat().st_size for file in folder.glob(".hang-*/rank*")]
        wrapper.wait(60)
    assert "Rank 0: at <module> (<string>:3)" in said().partition("ending the hung job")[0]
    assert 0 < sum(sizes) < 100_000


def test_an_excerpt_is_the_same_however_it_was_followed_and_rereads_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "BLOCK", 1 << 12)
    monkeypatch.setattr(excerpts, "UNSETTLED", 1 << 13)
    monkeypatch.setattr(excerpts, "MAX_CHANNELS", 1 << 8)
    channel = records.note({"note": "name", "id": 1, "value": {"op": "send"}})
    with (tmp_path / "log").open("w+b", 0) as log:
        log.write(records.header() + channel)
        followed, sizes = excerpts.Excerpt(log.fileno()), []
        for at in range(1, 20_001):  # every tag is new
            log.write(records.RECORD.pack(at, 8, at, at, 1, 0, records.ISSUE))
            followed.follow()
            if not at % 10_000:
                sizes.append(len(followed.content()))
        expected = excerpts.Excerpt(log.fileno()).content()
        os.pwrite(log.fileno(), bytes(1 << 19), 0)
        assert followed.content() == expected
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.parametrize("shift", ["+0", "+600"])
def test_a_silent_rank_on_another_host_is_running_until_its_agent_stops(tmp_path, shift):
    """Here, 2 s stand for the 120 s. The reader's clock may differ from the host's."""
    if not shutil.which("faketime") or execute("unshare", "-u", "true").returncode:
        pytest.skip("needs faketime and a UTS namespace")
    folder = tmp_path / "run"
    code = (
        "import sys, tracecorr; from tracecorr.readers.formats.recorded import liveness\n"
        "liveness.RECENT_NS = 2 * 10**9; print(tracecorr.load(sys.argv[1]).status)"
    )

    def status():
        return execute("faketime", "-f", shift, *python(code), folder, check=True).stdout.strip()

    elsewhere = "unshare", "-u", "sh", "-c", 'hostname elsewhere && exec "$@"', "sh"
    with wrapped(folder, [], *elsewhere, *python(STUCK.format(2))) as (wrapper, _):
        eventually(lambda: any(folder.glob("agent-*")))
        execute("sleep", 2.5)
        assert status() == "running"
        # So that no exit file is written.
        wrapper.kill()
        eventually(lambda: status() != "running")
