"""Whole jobs whose logs are rotated, and packed by their agent."""

import os
import sys

import psutil

import tracecorr
from testkit.answers import codes, worst
from testkit.commands import eventually, lives, python, record, torchrun
from testkit.paths import SCRIPTS
from tracecorr.readers.formats.recorded import stored
from tracecorr_collectors import records, sinks
from tracecorr_collectors.agent.watched import Watched
from tracecorr_collectors.storage import layout


def suffixes(log):
    return sorted(file.suffix for file in stored.parts(log).glob("*"))


def test_a_hang_after_many_rotations_is_diagnosed(tmp_path):
    job = torchrun(2, SCRIPTS / "rotating.py", 200, 400, "hang")
    flags = "--hang-timeout", 3, "--kill-on-hang"
    done = record(tmp_path, *job, flags=flags, report=False, check=False)
    live = " ".join(done.stderr.partition("ending the hung job")[0].split())
    assert "Rank 1 never entered barrier" in live
    assert "stuck_here" in live
    run = tracecorr.load(tmp_path)
    assert worst(run) == ("hang", "never_entered", [1])
    assert (len(run.steps), len(run.communications)) == (400, 1601)
    assert "damaged_records" not in codes(run)
    for log in tmp_path.glob("rank*.tclog"):
        assert stored.size(log) > 10 * layout.FRAME
        assert ".tcpack" in suffixes(log)


# The job starts this agent, which has small segments, and makes it write notes.
AGENT = """#!{python}
import os, pathlib, runpy
from tracecorr_collectors.storage import layout
layout.SEGMENT = layout.FRAME
pathlib.Path(__file__ + ".pid").write_text(str(os.getpid()))
runpy.run_module("tracecorr_collectors.agent", run_name="__main__")
"""
JOB = """
import glob, os, psutil, sys, time, tracecorr
from tracecorr_collectors import startup
loop = startup.annotations_api._loop
loop.recorder.settings = loop.recorder.settings._replace(python=sys.argv[2])
tracecorr.step()

def until_packed(segment):
    def found(number):
        return glob.glob(f"{sys.argv[1]}/agent*/{number:08}.tcseg")
    while not found(segment + 1):
        for _ in range(20):
            loop.lifeline.say("unrecorded")
        time.sleep(0.001)
    while found(segment):
        time.sleep(0.01)
    return psutil.Process(int(open(sys.argv[2] + ".pid").read())).children()[0]

packer = until_packed(1)
packer.kill()
while packer.status() != psutil.STATUS_ZOMBIE:
    time.sleep(0.01)
packer = until_packed(2)
print(packer.pid, packer.nice() > os.nice(0))
"""


def test_the_agent_packs_its_own_log_and_replaces_a_packer_that_died(tmp_path):
    agent, folder = tmp_path / "agent", tmp_path / "run"
    agent.write_text(AGENT.format(python=sys.executable))
    agent.chmod(0o755)
    flags = "--hang-timeout", 0
    done = record(folder, *python(JOB), folder, agent, flags=flags, report=False)
    pid, nicer = done.stdout.split()
    assert nicer == "True" or psutil.Process().nice() == 19
    eventually(lambda: not lives(int(pid)))
    (log,) = folder.glob("agent*.tclog")
    assert suffixes(log).count(".tcseg") <= 1
    assert codes(tracecorr.load(folder)) == set()


def test_a_log_whose_parts_are_out_of_sight_is_no_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "SEGMENT", layout.FRAME)
    log, step = tmp_path / "rank0.tclog", records.RECORD.pack(1, 0, 0, 0, 0, 0, records.STEP)
    sink = sinks.Sink(str(log), print, print)
    rank = Watched(os.getpid(), "1 2 0", sink.descriptor(), *os.pipe())
    for _ in range(3):
        sink.write(step * 7000)
        assert [rank.advanced(), rank.advanced()] == [True, False]
    stored.parts(log).rename(tmp_path / "elsewhere")
    assert [rank.advanced(), rank.advanced()] == [True, True]
    rank.close()
