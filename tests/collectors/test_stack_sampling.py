"""The agent's samples of Python stacks."""

import collections
import json
import os
import platform
import shutil
import socket
import sys
from pathlib import Path

import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import execute, importing, record
from testkit.paths import PROGRAMS, ROOT, SCRIPTS
from tracecorr.readers.formats.recorded import stacks
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors.agent.stack_samples import Sampled
from tracecorr_collectors.pystacks import offer

SELF_PORTRAIT = """
import argparse, dis, json, sys, types
from tracecorr_collectors.pystacks import layout, lines, offer

class Ä:
    def __init__(self):
        with offer.own_process() as (description, memory):
            self.stack = offer.described(description, memory).stack(layout.own_thread())

def generator():
    yield next(map(lambda _: Ä(), [1]))

def wrong_lines(code):
    table = getattr(code, "co_linetable", None) or code.co_lnotab
    for at, line in dis.findlinestarts(code):
        yield line not in (None, lines.line_of(sys.version_info, table, code.co_firstlineno, at))
    for each in code.co_consts:
        yield from wrong_lines(each) if isinstance(each, types.CodeType) else ()

wrong = list(wrong_lines(compile(open(argparse.__file__).read(), "argparse", "exec")))
print(json.dumps([next(generator()).stack, len(wrong), sum(wrong)]))
"""
UNHEARD_WORKERS = """
import ctypes, os, resource, socket
from tracecorr_collectors.agent import joining
from tracecorr_collectors.pystacks.offer import Offer

offer = Offer("launch")
if os.geteuid() == 0:  # the limit does not hold for root
    os.setuid(65534)
    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
offer.workers()
for _ in range(200):
    offer.as_worker(os.getpid())
sender, receiver = socket.socketpair()
socket.send_fds(sender, [b"a batch"], [0])
"""


def pythons():
    """One of each release that is installed."""
    found = {}
    for minor in range(8, 16):
        kept = sorted(Path.home().glob(f".pyenv/versions/3.{minor}.*/bin/python"))
        named = shutil.which(f"python3.{minor}")
        found[minor] = next(iter(kept), None if "shims" in str(named) else named)
    found[sys.version_info.minor] = sys.executable
    return [pytest.param(path, id=f"3.{minor}") for minor, path in found.items() if path]


def sampled(folder):
    """Seconds by worker and function, for each function anywhere on the stack; and all frames."""
    samples, frames = stacks.decoded(Log(next(folder.glob("agent-*.tclog"))).records())
    frames, seconds = {row["stack"]: row for row in frames.to_pylist()}, collections.Counter()
    for worker, weight_ns, stack in zip(*samples[2:], strict=True):
        while stack is not None:
            seconds[bool(worker), frames[stack]["function"]] += weight_ns / 1e9
            stack = frames[stack]["caller"]
    return seconds, list(frames.values())


@pytest.mark.parametrize("python", pythons())
def test_every_pythons_frames_and_lines_are_read(python):
    done = execute(python, "-c", SELF_PORTRAIT, env=importing(ROOT / "collectors"), check=True)
    stack, lines, wrong = json.loads(done.stdout)
    expected = [(21, "<module>"), (11, "generator"), (11, "<lambda>"), (8, "__init__")]
    assert [tuple(frame[1:]) for frame in stack] == expected
    assert (lines > 1000, wrong) == (True, 0)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_time_falls_where_it_was_spent_whoever_has_the_gil(tmp_path, start):
    """The ranks start the agent, so it too may trace nobody."""
    confined = sys.executable, PROGRAMS / "without_ptrace.py"
    confined = confined if platform.machine() == "x86_64" else ()
    job = *confined, sys.executable, SCRIPTS / "stacked.py", start
    done = record(tmp_path, *job, flags=["--stack-hz", 60], report=False)
    seconds, frames = sampled(tmp_path)
    names, true_s = ("brief_python", "sleeps", "holds_the_gil"), map(float, done.stdout.split())
    true_s = dict(zip(names, true_s, strict=True))
    for name in names:
        share = seconds[False, name] / sum(seconds[False, each] for each in names)
        assert share == pytest.approx(true_s[name] / sum(true_s.values()), abs=0.15)
    assert seconds[True, "décode"] > 0 == seconds[False, "décode"]
    assert not seconds[True, "_launch"] + seconds[True, "spawn_main"]
    assert not any("tracecorr_collectors" in frame["file"] for frame in frames)
    assert {frame["line"] for frame in frames if frame["function"] == "sleeps"} <= {21, 22}


def test_a_python_whose_frames_are_not_known_is_said_to_be_unsampled(tmp_path):
    script = (
        "from tracecorr_collectors.pystacks import layout; import tracecorr;"
        "wrong = layout.own_layout()._replace(first_line=0); layout.own_layout = lambda: wrong;"
        "import time; tracecorr.step(); time.sleep(1); tracecorr.step()"
    )
    record(tmp_path, sys.executable, "-c", script, report=False)
    run = tracecorr.load(tmp_path)
    assert ("stacks_off" in codes(run), len(run.steps)) == (True, 2)
    assert not len(run.stack_samples)


def test_workers_that_no_agent_hears_leave_the_job_room_to_pass_descriptors():
    execute(sys.executable, "-c", UNHEARD_WORKERS, check=True)


def test_a_worker_that_is_slow_to_speak_is_sampled_all_the_same():
    def _worker_loop():
        """This process plays the worker too, which is sampled only within torch's loop."""
        return rank.worker_stack()

    with socket.socket(socket.AF_UNIX) as call, offer.own_process() as (description, memory):
        calls = socket.socket(socket.AF_UNIX)
        calls.bind("")
        calls.listen()
        rank = Sampled(offer.described(description, os.dup(memory)), calls)
        call.connect(calls.getsockname())
        rank.worker_stack()
        socket.send_fds(call, [description.encode()], [memory])
        assert rank.worker_stack() is None
        _, turns, stack = _worker_loop()
        rank.close()
    assert (turns, __file__ in [frame[0] for frame in stack]) == (1, True)
