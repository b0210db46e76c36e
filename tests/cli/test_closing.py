"""Once the job has ended, nothing changes the wrapper's status."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import tracecorr
from testkit.commands import TRACECORR, cli, eventually, execute, lives, python, record, wrapped

JOB = "import sys, tracecorr\nfor _ in range(3): tracecorr.step()\n"


def held_report(wrapper):
    """The closing report's process, stopped so that it takes as long as a test needs."""
    found = []

    def started():
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(wrapper.pid).children()
            found.extend(each for each in children if "tracecorr.cli.closing" in each.cmdline())
        return found

    eventually(started)
    found[0].suspend()
    return found[0]


@pytest.mark.parametrize("name", ["TERM", "USR1", "HUP", "INT", "XCPU"])
def test_a_signal_ends_the_report_and_leaves_the_status(tmp_path, name):
    folder, status = tmp_path / "run", 7 if name == "INT" else 0
    with wrapped(folder, [], *python(JOB + f"sys.exit({status})")) as (wrapper, said):
        report = held_report(wrapper)
        os.killpg(wrapper.pid, getattr(signal, "SIG" + name))
        assert wrapper.wait(60) == status
    assert said().endswith(f"For the verdict: tracecorr analyze {folder}")
    assert not lives(report.pid)


def test_the_report_yields_to_others_and_may_be_killed(tmp_path):
    with wrapped(tmp_path / "run", [], *python(JOB)) as (wrapper, said):
        report = held_report(wrapper)
        eventually(lambda: Path(f"/proc/{report.pid}/oom_score_adj").read_text() == "1000\n")
        assert report.nice() > psutil.Process().nice()
        report.kill()
        assert wrapper.wait(60) == 0
    assert "no closing report, as it was killed" in said()


def test_a_long_report_gives_the_allocation_back(tmp_path):
    hurried = "from tracecorr.cli import main, wrapper; wrapper.REPORT_S = 0; main()"
    done = execute(*python(hurried), "run", "-o", tmp_path, "--", *python(JOB), check=True)
    assert done.stderr.endswith(f"more than 0 s. For the verdict: tracecorr analyze {tmp_path}\n")


def test_a_job_that_obeys_sigterm_is_not_kept_for_the_sigkill(tmp_path):
    code = (
        JOB + "import signal; signal.signal(15, lambda *_: sys.exit()); print(flush=True); input()"
    )
    with wrapped(tmp_path / "run", [], *python(code)) as (wrapper, said):
        wrapper.stdout.readline()
        wrapper.terminate()
        held_report(wrapper)
        assert wrapper.wait(60) == 0
    assert "we were told to end" in said()


def test_the_report_stops_before_the_kernel_would_kill_for_memory(tmp_path):
    own = re.search(r"^\d+:memory:(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    group = Path(f"/sys/fs/cgroup/memory{own and own[1]}", f"tracecorr-test-{os.getpid()}")
    try:
        group.mkdir()
    except OSError:
        pytest.skip("needs a memory control group of version 1")
    try:
        (group / "memory.limit_in_bytes").write_text("100M")
        flags = "--hang-timeout", 0
        done = record(
            tmp_path,
            *python(JOB.replace("(3)", "(200_000)")),
            flags=flags,
            preexec_fn=lambda: (group / "cgroup.procs").write_text("0"),
        )
        assert "memory ran short" in done.stderr
        assert "oom_kill 0" in (group / "memory.oom_control").read_text()
    finally:
        eventually(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


@pytest.mark.parametrize(
    "before", ["trap '' CHLD", "ulimit -s 4000000; ulimit -v 1000000"], ids=["reaped", "no_thread"]
)
def test_what_the_wrapper_inherits_leaves_the_status(tmp_path, before):
    wrapper = *TRACECORR, "run", "-o", tmp_path, "--", "sh", "-c", "exit 3"
    assert execute("bash", "-c", f'{before}; exec "$@"', "bash", *wrapper).returncode == 3


def test_no_report(tmp_path):
    done = record(tmp_path, *python(JOB), flags=["--no-report"])
    assert done.stderr == f"tracecorr: for the verdict: tracecorr analyze {tmp_path}\n"
    assert len(tracecorr.load(tmp_path).steps) == 3


@pytest.mark.parametrize("closing", ["2>&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_a_stderr_that_cannot_be_written(tmp_path, closing):
    """What is meant for it must reach neither our log nor the job's next file."""
    code = JOB + (
        "from tracecorr_collectors.recorder import complain\n"
        "with open(sys.argv[1], 'wb') as file: complain('noise'); file.write(b'weights')"
    )
    wrapper = *TRACECORR, "run", "-o", tmp_path / "run", "--", *python(code), tmp_path / "saved"
    execute("sh", "-c", f'exec "$@" {closing}', "sh", *wrapper, check=True)
    assert (tmp_path / "saved").read_bytes() == b"weights"
    run = tracecorr.load(tmp_path / "run")
    assert (run.status, len(run.steps), run.warnings) == ("completed", 3, ())


def test_a_stderr_whose_reader_has_left(tmp_path):
    command = [*TRACECORR, "run", "-o", tmp_path, "--", *python(JOB)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as wrapper:
        wrapper.stderr.close()
    assert wrapper.returncode == 0


@pytest.mark.parametrize(
    ("code", "status", "words"),
    [("import absent", 1, "exit status 1"), ("import os; os.kill(os.getpid(), 9)", -9, "SIGKILL")],
)
def test_a_job_that_dies_before_it_has_ranks_is_said_to_have_failed(tmp_path, code, status, words):
    done = record(tmp_path, sys.executable, "-c", code, check=False)
    assert done.returncode == status
    assert done.stderr.splitlines()[-1].startswith(f"tracecorr: the job failed with {words}")
    assert "python -I" not in done.stderr
    assert f"the job failed with {words}" in cli("analyze", tmp_path).stderr
