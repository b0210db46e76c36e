"""How the command ends on Ctrl-C, without memory, and in a locale that lacks its characters."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

from testkit.commands import TRACECORR, capped, environment
from testkit.paths import SAMPLES, SCRIPTS
from testkit.simulated.large import Job
from testkit.writers.large import profiler_traces

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs forked workers and ulimit")


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    profiler_traces(Job(1, 1, 4, 6), folder)
    return folder


@pytest.fixture
def mishap(traces, tmp_path):
    """Gives the status and stderr, having seen that nothing is left behind."""

    def run(where, what):
        process = subprocess.Popen(
            [sys.executable, SCRIPTS / "mishap.py", where, what, "analyze", traces],
            env=environment(TRACECORR_CACHE_DIR=tmp_path),
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            said = process.communicate(timeout=30)[1]
            with pytest.raises(ProcessLookupError):
                os.killpg(process.pid, 0)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert not list(tmp_path.glob("partial-*"))
        return process.returncode, said

    return run


@pytest.mark.parametrize(
    ("where", "what"), [("sending", "ctrl-c"), ("reading", "ctrl-c"), ("reading", "many")]
)
def test_ctrl_c_ends_all_quietly(mishap, where, what):
    assert mishap(where, what) in ((130, ""), (-signal.SIGINT, ""))


@pytest.mark.parametrize(
    ("where", "what"),
    [
        ("sending", "killed"),
        ("reading", "killed"),
        ("reading", "memory"),
        ("reading", "enomem"),
        ("analysing", "thread"),
        ("analysing", "library"),
    ],
)
def test_no_memory_is_no_verdict_and_no_tripped_gate(mishap, traces, where, what):
    status, said = mishap(where, what)
    assert (status, said.count("\n")) == (2, 1)
    assert said.startswith("tracecorr: out of memory")
    assert (str(traces) in said) == (where != "analysing")


@pytest.mark.parametrize("what", ["bug", "eof"])
def test_a_bug_keeps_its_traceback_and_is_no_tripped_gate(mishap, what):
    status, said = mishap("analysing", what)
    assert status == 2
    assert "Traceback" in said
    assert "oops" in said


@pytest.mark.parametrize("memory", ["-v 200", "-d 60", "-d 180", "-v 320"])
def test_a_real_cap_on_memory(tmp_path, memory):
    table = tmp_path / "t.csv"
    table.write_bytes(b"rank,name,start_s,duration_s\n" + b"0,a,0,1\n" * 4_000_000)
    done = capped("analyze", table, "--fail-above", 5, memory=memory)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines()[-1].startswith("tracecorr: out of memory")
    assert f"`ulimit {memory[:2]}` is {memory[3:]} MiB" in done.stderr


def test_a_reader_that_left_is_no_tripped_gate():
    ours, theirs = os.pipe()
    os.close(ours)
    command = [*TRACECORR, "analyze", SAMPLES / "ddp-healthy"]
    done = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE)
    os.close(theirs)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("locale", "name"), [("C", "josé".encode()), ("C.UTF-8", b"\xff")])
def test_names_that_the_locale_lacks(traces, tmp_path, locale, name):
    folder = tmp_path / os.fsdecode(name)
    shutil.copytree(traces, folder / "traces")
    rows = (
        f"{rank},wörk€,{step},{time},{step},compute\n"
        f"{rank},all_reduce,{step + time},{1 - time},{step},collective\n"
        for step in range(30)
        for rank, time in enumerate((0.25, 0.25, 0.75, 0.25))
    )
    (folder / "t.csv").write_text(
        "rank,name,start_s,duration_s,step,kind\n" + "".join(rows), "utf8"
    )
    env = environment(
        LC_ALL=locale, PYTHONCOERCECLOCALE="0", PYTHONUTF8="0", TRACECORR_CACHE_DIR=folder / "cache"
    )

    def said(*arguments):
        done = subprocess.run([*TRACECORR, *arguments], env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert (rb"w\xf6rk\u20ac" if locale == "C" else "wörk€".encode()) in said(
        "analyze", folder / "t.csv"
    )
    said("export", folder / "traces", "--to", "csv", "-o", folder / "out")
    assert (folder / "out" / "events.csv").stat().st_size > 1000
