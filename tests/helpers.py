import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import tracecorr

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = ROOT / "tests" / "scripts"
SAMPLES = ROOT / "sample_traces"
TRAIN = ROOT / "examples" / "train.py"
TRACECORR = [sys.executable, "-m", "tracecorr"]


def corpus(name):
    if not os.environ.get("TRACECORR_CORPUS"):
        pytest.skip("TRACECORR_CORPUS does not name the corpus")
    return Path(os.environ["TRACECORR_CORPUS"], name)


def environment(**extra):
    return {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "COLUMNS": "100",
        **extra,
    }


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


def record(folder, *command, flags=(), check=True, **options):
    return cli("run", "-o", folder, *flags, "--", *command, check=check, **options)


def python(code):
    return [sys.executable, "-c", code]


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    return [*launcher, "--local-addr", "127.0.0.1", "--nproc-per-node", ranks, *arguments]


def report_json(*paths):
    return json.loads(cli("analyze", *paths, "--json", check=True).stdout)


def codes(run_or_report):
    return {warning.code for warning in run_or_report.warnings}


def named(report):
    return [(finding.ranks, finding.phase) for finding in report.findings]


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


def worst(run):
    finding = tracecorr.analyze(run).findings[0]
    return finding.kind, finding.cause, finding.ranks
