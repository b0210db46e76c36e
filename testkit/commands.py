"""Runs the command line and other programs, as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

TRACECORR = [sys.executable, "-m", "tracecorr"]


def environment(**extra):
    return {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "COLUMNS": "100",
        **extra,
    }


def importing(folder):
    """The variable that lets a job import the modules in `folder`."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def execute(*command, env=None, check=False, **options):
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=400,
        env=environment(**(env or {})),
        **options,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def cli(*arguments, **options):
    return execute(*TRACECORR, *arguments, **options)


def record(folder, *command, flags=(), report=True, check=True, **options):
    """The closing report takes a second, so a test that never reads it may go without."""
    flags = flags if report else [*flags, "--no-report"]
    return cli("run", "-o", folder, *flags, "--", *command, check=check, **options)


def python(code):
    return [sys.executable, "-c", code]


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    return [*launcher, "--local-addr", "127.0.0.1", "--nproc-per-node", ranks, *arguments]


def capped(*arguments, memory="-d 600", seconds=20, **options):
    """`memory` is a flag of ulimit, and MiB."""
    flag, size = memory.split()
    caps = f'ulimit {flag} {int(size) << 10}; ulimit -t {seconds}; ulimit -c 0; exec "$@"'
    return execute("bash", "-c", caps, "bash", *TRACECORR, *arguments, **options)


def report_json(*paths):
    return json.loads(cli("analyze", *paths, "--json", check=True).stdout)


def side_by_side(function, cases, at_once=None):
    """The result for each case. It is for jobs that mostly sleep, or that keep no pace."""
    with ThreadPoolExecutor(at_once or len(cases)) as pool:
        return dict(zip(cases, pool.map(function, cases), strict=True))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


@contextlib.contextmanager
def wrapped(folder, flags, *command, **options):
    """The wrapper, and a function that gives what it has said so far."""
    said = folder.with_suffix(".err")
    with said.open("w") as stderr:
        wrapper = subprocess.Popen(
            list(map(str, [*TRACECORR, "run", "-o", folder, *flags, "--", *command])),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=environment(),
            start_new_session=True,
            **options,
        )
    try:
        yield wrapper, lambda: " ".join(said.read_text().split())
    finally:
        with contextlib.suppress(ProcessLookupError):
            if wrapper.poll() is None:
                os.killpg(wrapper.pid, signal.SIGKILL)
        wrapper.communicate()


def lives(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
