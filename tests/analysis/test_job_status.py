"""What is judged of ranks' histories, which is all that a source that watches them has to state."""

import os
import shutil
import signal
import time

import numpy as np
import pytest

import tracecorr
from testkit.paths import ROOT
from tracecorr.analysis.failures.status import judge
from tracecorr.model.histories import NEVER, Frame, History, ProcessEnd, Raised, StackDump
from tracecorr.model.run import assemble
from tracecorr.readers.formats.recorded.log import RECORD
from tracecorr_collectors import records

SECOND = 10**9
RUNS = ProcessEnd(None, False, None, None, None, False, False, None, False)
ALARM = StackDump(100 * SECOND, True, False, False, False, True, [[Frame("train.py", 7, "load")]])
EARLY = ALARM._replace(early=True)


def seconds(*times):
    return np.array(times, np.int64) * SECOND


def rank(*dumps, steps=(1, 2, 3), end=RUNS, **facts):
    return {
        "clock": "a",
        "progress": seconds(*steps),
        "step_ends": seconds(*steps),
        "achieved_ns": steps[-1] * SECOND,
        "gpu_stalls": (seconds(), seconds()),
        "dumps": list(dumps),
        "end": end,
        **dict.fromkeys(("in_call", "in_rendezvous", "on_gpu", "gpu_unread", "unrecorded"), False),
        **facts,
    }


def judged(status, *ranks):
    histories = [History(rank=number, **facts) for number, facts in enumerate(ranks)]
    return judge(assemble([], world_size=len(ranks), status=status, histories=histories))


def died(status, at=50, **facts):
    return RUNS._replace(gone_ns=at * SECOND, status=status, **facts)


STALLED = (seconds(4), np.array([NEVER]))


@pytest.mark.parametrize(
    ("ranks", "status"),
    [
        ([rank(ALARM), rank(ALARM)], "hung"),
        ([rank(ALARM), rank(clock="b")], "running"),
        ([rank(ALARM), rank(clock="b", end=died(0))], "hung"),
        ([rank(ALARM), rank(clock="b", end=died(None))], "running"),
        ([rank(ALARM), rank(ALARM, steps=(1, 2, 101))], "running"),
        ([rank(ALARM._replace(stopped=True))] * 2, "running"),
        ([rank(EARLY), rank(EARLY)], "running"),
        ([rank(EARLY, in_call=True), rank(EARLY)], "hung"),
        ([rank(EARLY, gpu_stalls=STALLED), rank(EARLY)], "hung"),
        ([rank(EARLY, gpu_stalls=(seconds(4), seconds(5))), rank(EARLY)], "running"),
    ],
)
def test_a_running_job_is_hung_only_if_no_rank_may_be_at_work(ranks, status):
    run = judged("running", *ranks)
    assert (run.status, len(run.silences) > 0) == (status, status == "hung")


def test_a_silence_that_the_job_came_out_of_is_a_warning():
    run = judged("completed", *[rank(ALARM, steps=(1, 2, 122), end=died(0, 123))] * 2)
    assert (run.status, len(run.exits)) == ("completed", 0)
    assert [(w.code, w.details) for w in run.warnings] == [
        ("silence_passed", ("120 s, after 2 steps",))
    ]


@pytest.mark.parametrize(("unrecorded", "status"), [(False, "hung"), (True, "failed")])
def test_an_abort_after_a_long_wait_is_a_hang_unless_a_log_stopped(unrecorded, status):
    waiter = rank(in_call=True, end=died(-signal.SIGABRT), unrecorded=unrecorded)
    assert judged("failed", waiter, rank(end=died(-signal.SIGTERM))).status == status


def test_a_death_overrules_a_launcher_that_succeeded_and_a_reaped_rank_does_not():
    reaped = rank(end=died(-signal.SIGKILL, has_left=True))
    assert judged("completed", reaped, rank(end=died(0))).status == "completed"
    run = judged("completed", reaped, rank(end=died(-signal.SIGSEGV)))
    assert (run.status, [w.details for w in run.warnings]) == ("failed", [("rank 0",)])


def raised(error):
    return Raised(4 * SECOND, error, [])


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (died(1, raised=raised("OSError: read timed out")), "exception"),
        (died(1, raised=raised("RuntimeError: gloo: Timed out")), "timeout"),
        (died(1, raised=raised("RuntimeError: gloo: closed by peer")), "lost_peer"),
        (died(0, raised=raised("ValueError: handled")), "exit"),
        (died(1, call_failed=True), "lost_peer"),
        (died(-signal.SIGTERM), "signal"),
        (died(-signal.SIGTERM, interrupted_ns=49 * SECOND), "interrupted"),
        (died(None), "vanished"),
        (RUNS, "vanished"),
    ],
)
def test_the_cause_of_an_exit(end, cause):
    assert judged("failed", rank(end=end)).exits["cause"].to_pylist() == [cause]


def test_a_counter_log_is_kept_through_a_silence_that_is_judged_after_it_is_read(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "runs" / "format-1", tmp_path / "run")
    whole = tracecorr.load(folder, attempt=1)
    # As if the ranks had been killed in the silence, so that only their agents saw it.
    for path, silence in zip(
        whole.ranks["source"].to_pylist(), whole.silences.to_pylist(), strict=True
    ):
        rows = np.fromfile(path, RECORD)
        timed = (rows["kind"] >= records.CLOCK) & (rows["kind"] <= records.LAST_KIND)
        later = np.flatnonzero(timed & (rows["time"] > silence["raw_start_ns"]))
        os.truncate(path, later[0] * records.RECORD_SIZE)
    start = whole.manifest["started_wall_ns"] // SECOND
    stamps = (time.strftime("%Y/%m/%d %H:%M:%S.000", time.gmtime(start + at)) for at in range(90))
    header = "timestamp, index, power.draw [W]\n"
    (log := tmp_path / "gpu.csv").write_text(header + "".join(f"{t}, 0, 98.75 W\n" for t in stamps))
    run = tracecorr.load(folder, log, attempt=1, time_zone="UTC", gpu_ranks="gpu.csv=0")
    times = [row["time_ns"] for row in run.counters.to_pylist() if row["value"] == 98.75]
    assert max(times) >= run.silences["end_ns"][0].as_py()
