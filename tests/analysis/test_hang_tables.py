"""Hangs and crashes as tables alone, which is all that any reader has to provide."""

import signal

import pyarrow as pa
import pytest

import tracecorr
from tracecorr.align import align
from tracecorr.analysis.failures import hangs
from tracecorr.model.run import assemble, groups_table
from tracecorr.model.schemas import SCHEMAS
from tracecorr.reports.failures import findings

SECOND = 10**9


def job(entered, groups=None, size=None, status="hung", states=None, exits=None, hosts=None):
    """`entered` has for each rank with data its rows: (op, group or peer, seq, finished, bytes)."""
    size = size or len(entered)
    rows = {name: [] for name in ("ranks", "communications", "silences", "exits")}
    for rank, operations in entered.items():
        host = hosts[rank] if hosts else "a"
        rows["ranks"].append({"rank": rank, "host": host, "clock": host})
        for at, (op, where, seq, finished, *sizes) in enumerate(operations):
            place = {"group": "all", "peer": where, "tag": 0} if op in ("send", "recv") else {}
            rows["communications"].append(
                {"rank": rank, "op": op, "group": where, "seq": seq, **place}
                | {"bytes": sizes[0] if sizes else 8, "start_ns": 100 * at}
                | {"end_ns": 100 * at + 50 if finished else None}
            )
    for rank, state in (states or {}).items():
        silence = {"start_ns": SECOND, "end_ns": 9 * SECOND}
        rows["silences"].append({"rank": rank, "state": state, **silence})
    for rank, (cause, seconds, code) in (exits or {}).items():
        time = None if seconds is None else int(seconds * SECOND)
        rows["exits"].append({"rank": rank, "cause": cause, "time_ns": time, "status": code})
    tables = {name: pa.Table.from_pylist(each, SCHEMAS[name]) for name, each in rows.items()}
    tables["groups"] = groups_table({"all": range(size), **(groups or {})})
    return align(assemble([tables], world_size=size, status=status))


def named(run):
    return [(finding.cause, finding.ranks) for finding in tracecorr.analyze(run).findings]


DONE, OPEN = ("all_reduce", "all", 0, True), ("all_reduce", "all", 1, False)


def test_a_rank_with_data_but_no_rows_is_absent():
    first = [("all_reduce", "all", 0, False)]
    assert named(job({0: first, 1: [], 2: first})) == [("never_entered", [1])]


def test_a_job_that_is_not_hung_has_no_hang():
    run = job({0: [DONE, OPEN], 1: [DONE]}, status="running")
    assert (findings(run), hangs.diagnose(run).ranks) == ([], [])


def test_all_inside_one_collective_names_nobody():
    run = job(dict.fromkeys(range(4), (DONE, OPEN)))
    assert named(run) == [("stuck_collective", [])]
    ranks = hangs.diagnose(run).ranks
    assert {(each.role, each.operation.op, each.operation.seq) for each in ranks} == {
        ("waiting", "all_reduce", 1)
    }


def test_those_who_wait_for_a_stuck_collective_do_not_make_its_members_culprits():
    pair = [DONE, ("all_reduce", "pair", 0, False)]
    run = job({0: pair, 1: pair, 2: [DONE, OPEN]}, {"pair": [0, 1]})
    assert named(run) == [("stuck_collective", [])]


def test_a_rank_that_was_stopped_inside_the_collective():
    states = {0: "communicating", 1: "stopped", 2: "communicating"}
    assert named(job(dict.fromkeys(range(3), (DONE, OPEN)), states=states)) == [("stopped", [1])]


def test_hosts_that_run_ahead_of_their_gpus_and_ends_that_were_never_read():
    ahead = [("all_reduce", "all", seq, False) for seq in range(6)]
    run = job({0: ahead, 1: ahead[:2], 2: ahead})
    assert named(run) == [("never_entered", [1])]
    assert "all_reduce #2" in findings(run)[0].summary


def test_a_source_that_keeps_only_its_latest_rows():
    run = job({0: [("broadcast", "all", 3, False), ("all_reduce", "all", 9, False)]}, size=3)
    assert named(run) == [("missing_rank", [])]
    late = [("all_reduce", "all", 9, False)]
    run = job({0: [("broadcast", "all", 3, False), *late], 1: late, 2: [(*DONE[:2], 8, True)]})
    assert named(run) == [("never_entered", [2])]


@pytest.mark.parametrize(("size", "culprits"), [(3, [2]), (4, [])])
def test_ranks_without_data_are_named_only_if_there_is_one(size, culprits):
    run = job({0: [DONE, OPEN], 1: [DONE, OPEN]}, size=size)
    assert named(run) == [("missing_rank", culprits)]
    assert hangs.diagnose(run).ranks[2].state == "no_data"


def test_a_recorded_absentee_comes_before_a_rank_without_data():
    assert named(job({0: [DONE, OPEN], 1: [DONE]}, size=3)) == [("never_entered", [1])]


def test_two_ranks_that_each_receive_first_and_a_third_that_merely_waits():
    run = job({0: [("recv", 1, 0, False)], 1: [("recv", 0, 0, False)], 2: [("recv", 1, 0, False)]})
    assert named(run) == [("deadlock", [0, 1])]
    assert hangs.diagnose(run).ranks[2].role == "waiting"


def test_one_rank_that_takes_the_groups_in_another_order():
    entered = dict.fromkeys(range(4), (DONE, OPEN)) | {1: [DONE, ("barrier", "twin", 0, False)]}
    assert named(job(entered, {"twin": range(4)})) == [("deadlock", [1])]


@pytest.mark.parametrize("odd", [("broadcast", "all", 1, False), (*OPEN, 16)])
@pytest.mark.parametrize(("size", "culprits"), [(3, [1]), (2, [])])
def test_a_mismatch_names_the_minority_and_a_tie_nobody(odd, size, culprits):
    entered = dict.fromkeys(range(size), (DONE, OPEN)) | {1: [DONE, odd]}
    assert named(job(entered)) == [("mismatched_collectives", culprits)]


def test_a_rank_that_died_before_the_silence_is_both_the_crash_and_the_hang():
    exits = {0: ("signal", 9, -signal.SIGABRT), 1: ("signal", 0.5, -signal.SIGSEGV)}
    run = job({0: [DONE, OPEN], 1: [DONE]}, states={0: None}, exits=exits)
    assert named(run) == [("signal", [1]), ("rank_exited", [1])]


def test_a_long_pipeline_leads_to_its_one_stuck_stage():
    entered = {rank: [("recv", rank - 1, 0, False)] for rank in range(1, 2000)} | {0: []}
    (finding,) = findings(job(dict(sorted(entered.items()))))
    assert (finding.ranks, len(finding.evidence) < 12) == ([0], True)


LOST, TERMINATED, KILLED = ("lost_peer", 1, 1), ("signal", 2, -15), ("signal", 1, -9)
VANISHED, ABORTED = ("vanished", None, None), ("signal", 1, -6)


@pytest.mark.parametrize(
    ("exits", "culprits"),
    [
        ([LOST, ("exception", 1.5, 1), TERMINATED, LOST], [1]),
        ([LOST, KILLED, ("signal", 32, -9), TERMINATED], [1]),
        ([LOST, ("signal", 0.9, -15), LOST, LOST], [1]),
        ([LOST, LOST, VANISHED, VANISHED], [2, 3]),
        ([LOST, VANISHED, VANISHED, LOST], []),
        ([ABORTED, TERMINATED, VANISHED, VANISHED], []),
        ([ABORTED, LOST, ("vanished", 0.9, None), TERMINATED], [2]),
        ([ABORTED, LOST, ("vanished", 1.1, None), TERMINATED], [0]),
        ([KILLED] * 4, []),
        ([("exception", 1, 1)] * 3 + [TERMINATED], []),
        ([TERMINATED] * 3 + [("exit", 2.5, 1)], []),
        ([LOST, TERMINATED, TERMINATED, TERMINATED], []),
    ],
)
def test_who_died_first(exits, culprits):
    hosts = "aabb" if VANISHED in exits else None
    entered = dict.fromkeys(range(4), (DONE,))
    (finding,) = findings(job(entered, status="failed", exits=dict(enumerate(exits)), hosts=hosts))
    assert (finding.kind, finding.ranks) == ("crash", culprits)


@pytest.mark.parametrize("end", [ABORTED, VANISHED])
def test_the_rank_that_dies_of_a_mismatch_is_not_the_one_that_made_it(end):
    entered = {rank: [DONE, (*OPEN, 64 if rank == 2 else 8)] for rank in range(4)}
    run = job(entered, status="failed", exits=dict(enumerate([LOST, end, LOST, LOST])))
    assert named(run) == [("mismatched_collectives", [2])]


def test_ranks_that_all_finish_and_return_a_failure_did_not_crash():
    exits = {0: ("exit", 1, 3), 1: ("exit", 1.1, None)}
    assert not findings(job({0: [DONE], 1: [DONE]}, status="failed", exits=exits))
