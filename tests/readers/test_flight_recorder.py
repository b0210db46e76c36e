"""Real dumps of a gloo job, synthetic ones in NCCL's manner, and the public ones."""

import gzip
import json
import os
import pickle
import shutil
import time

import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import cli, execute, torchrun
from testkit.paths import corpus
from testkit.simulated.programs import ddp
from testkit.simulated.simulation import Simulation
from testkit.writers import traces

GROUPS = {"0": [0, 1, 2, 3], "1": [0, 1], "2": [2, 3]}
NOW = time.time_ns() - 600 * 10**9


def entry(group, name, seq, state="scheduled", **more):
    paired = "send" in name or "recv" in name
    return {
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "pg_id": min(int(group), 1),
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": 0 if paired else seq,
        "p2p_seq_id": seq if paired else 0,
        "state": state,
        "retired": state == "completed",
        "time_created_ns": NOW + seq,
        "input_sizes": [[8]],
        "input_dtypes": ["Float"],
        **more,
    }


def done(group, seq):
    return entry(group, "all_reduce", seq, "completed")


def write(folder, ranks, active=False, name="nccl_trace_rank_{}", encode=pickle.dumps):
    for rank, entries in ranks.items():
        entries = [{**each, "record_id": 5000 + at} for at, each in enumerate(entries)]
        status = {}
        for each in entries:
            own = status.setdefault(str(each["pg_id"]), {"last_completed_collective": -1})
            own["last_enqueued_collective"] = each["collective_seq_id"] or each["p2p_seq_id"]
            if each["state"] == "completed":
                own["last_completed_collective"] = own["last_enqueued_collective"]
        dump = {
            "version": "2.9",
            "pg_config": {n: {"ranks": str(m)} for n, m in GROUPS.items() if rank in m},
            "pg_status": status,
            "entries": [each for each in entries if not active or each["state"] != "completed"],
        }
        (folder / name.format(rank)).write_bytes(encode(dump))
    return folder


def found(*paths):
    return [(f.cause, f.ranks) for f in tracecorr.analyze(tracecorr.load(*paths)).findings]


def host_stops():
    """Rank 3 stops; rank 2 waits for it in their pair, and the rest for both."""
    low, high = [done("0", 7), done("1", 4)], [done("0", 7), done("2", 3)]
    waiting = [*low, entry("0", "all_reduce", 8)]
    return {0: waiting, 1: waiting, 2: [*high, entry("2", "all_reduce", 4)], 3: high}


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("nccl_trace_rank_{}", pickle.dumps),
        ("job77_{}.json", lambda dump: json.dumps(dump, indent=1).encode()),
        ("rank{}_try2.pkl.gz", lambda dump: gzip.compress(pickle.dumps(dump, 2))),
    ],
)
def test_waits_are_followed_through_groups_to_a_host(tmp_path, active, name, encode):
    assert found(write(tmp_path, host_stops(), active, name, encode)) == [("never_entered", [3])]


@pytest.mark.parametrize("active", [False, True])
def test_a_gpu_that_never_finished_what_its_peers_did(tmp_path, active):
    ahead = [done("0", 7), done("0", 8), entry("0", "all_reduce", 9)]
    behind = [done("0", 7), entry("0", "all_reduce", 8), entry("0", "all_reduce", 9)]
    write(tmp_path, {0: ahead, 1: behind, 2: ahead, 3: ahead}, active)
    assert found(tmp_path) == [("gpu_stalled", [1])]


def test_only_timing_tells_which_gpu_never_started(tmp_path):
    queued = [done("0", 7), entry("0", "all_reduce", 8)]
    assert found(write(tmp_path, dict.fromkeys(range(4), queued))) == [("stuck_collective", [])]
    started = [done("0", 7), entry("0", "all_reduce", 8, "started", time_discovered_started_ns=NOW)]
    write(tmp_path, {**dict.fromkeys(range(4), started), 2: queued})
    assert found(tmp_path) == [("gpu_stalled", [2])]


@pytest.mark.parametrize("active", [False, True])
def test_a_pipeline_of_batched_messages(tmp_path, active):
    def stage(rank, waits):
        old = [entry("0", f"send {rank}->{(rank - 1) % 4}", 30), entry("0", "coalesced", 0)]
        old[1].update(p2p_seq_id=30, state="completed", retired=True)
        new = [entry("0", f"recv {rank}<-{rank + 1}", 31), entry("0", "coalesced", 0)]
        new[1].update(p2p_seq_id=31)
        return old + new * waits

    write(tmp_path, {rank: stage(rank, rank < 3) for rank in range(4)}, active)
    assert found(tmp_path) == [("never_entered", [3])]


def test_missing_dumps(tmp_path):
    write(tmp_path, host_stops())
    (tmp_path / "nccl_trace_rank_0").unlink()
    assert found(tmp_path) == [("never_entered", [3])]
    write(tmp_path, host_stops())
    cut = tmp_path / "nccl_trace_rank_3"
    cut.write_bytes(cut.read_bytes()[:200])
    assert found(tmp_path) == [("missing_rank", [3])]
    assert {"unreadable_file", "missing_ranks"} <= codes(tracecorr.load(tmp_path))


def test_a_dump_left_by_an_earlier_attempt_is_not_a_rank_that_stopped(tmp_path):
    old = [{**done("0", 2), "time_created_ns": NOW - 7200 * 10**9}]
    write(tmp_path, {**host_stops(), 0: old})
    os.utime(tmp_path / "nccl_trace_rank_0", ns=(NOW - 3600 * 10**9,) * 2)
    assert found(tmp_path) == [("never_entered", [3])]


def test_ranks_that_disagree(tmp_path):
    ranks = dict.fromkeys(range(4), (done("0", 7), entry("0", "all_reduce", 8)))
    write(tmp_path, {**ranks, 1: [done("0", 7), entry("0", "broadcast", 8)]})
    assert found(tmp_path) == [("mismatched_collectives", [1])]


def test_dumps_with_nothing_unfinished_are_no_hang(tmp_path):
    run = tracecorr.load(write(tmp_path, {rank: [done("0", 7)] for rank in range(4)}))
    assert (run.status, tracecorr.analyze(run).verdict.kind) == ("unknown", "cannot_tell")


def test_dumps_of_two_hangs_are_refused(tmp_path):
    write(write(tmp_path, host_stops()), {0: [done("0", 2)]}, name="other_{}")
    with pytest.raises(tracecorr.InputError, match="both dumps of rank 0"):
        tracecorr.load(tmp_path)


def test_two_dumps_of_a_rank_in_one_hang_read_as_the_earlier(tmp_path):
    ranks = dict.fromkeys(range(4), (done("0", 7), entry("0", "all_reduce", 8)))
    write(tmp_path, {**ranks, 1: [done("0", 7)]})
    alone = tracecorr.load(tmp_path)
    write(tmp_path, {2: [done("0", 7), done("0", 8)]}, name="again_{}")
    assert tracecorr.load(tmp_path).communications == alone.communications
    assert found(tmp_path) == [("never_entered", [1])]


def test_a_pickle_runs_nothing(tmp_path):
    class Touch:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "d_0").write_bytes(pickle.dumps({"pg_config": {}, "entries": [Touch()]}))
    with pytest.raises(tracecorr.InputError, match=r"d_0: .*mkdir"):
        tracecorr.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_dumps_join_profiler_traces_and_not_a_recorded_run(tmp_path, sample):
    (folder := tmp_path / "dumps").mkdir()
    write(folder, host_stops())
    assert "files_left_out" in codes(tracecorr.load(sample, folder))
    traces.write(folder, Simulation(4, 8, ddp(4)))
    report = tracecorr.analyze(tracecorr.load(folder))
    assert report.job.steps == 8
    assert [(finding.ranks, finding.steps) for finding in report.findings] == [([3], None)]


GLOO_JOB = """
import os, sys, time, datetime, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, group = dist.get_rank(), dist.new_group(timeout=datetime.timedelta(seconds=2))
for step in range(3):
    try:
        time.sleep(3) if (rank, step) == (1, 2) else dist.all_reduce(torch.ones(4), group=group)
    except RuntimeError:
        pass
dumps = torch._C._distributed_c10d
open(f"{sys.argv[1]}/trace_{rank}", "wb").write(dumps._dump_fr_trace())
open(f"{sys.argv[1]}/trace_{rank}.json", "wb").write(dumps._dump_fr_trace_json())
os._exit(0)
"""


def test_a_real_job_that_timed_out(tmp_path):
    (script := tmp_path / "job.py").write_text(GLOO_JOB)
    execute(*torchrun(3, script, tmp_path), env={"TORCH_FR_BUFFER_SIZE": "100"}, check=True)
    assert found(tmp_path) == found(*tmp_path.glob("*.json")) == [("never_entered", [1])]
    cli("analyze", tmp_path, "--html", tmp_path / "report.html", check=True)


@pytest.mark.parametrize(
    ("name", "cause"), [("gpu_error_2nd", "gpu_stalled"), ("lock_gil_1st", "never_entered")]
)
def test_public_dumps(tmp_path, name, cause):
    for dump in corpus(f"flight-recorder/nvrx-{name}").glob("_dump_*"):
        shutil.copy(dump, tmp_path)
    assert found(tmp_path) == [(cause, [9, 14])]
    for rank in (9, 14):
        (tmp_path / f"_dump_{rank}").unlink()
    assert found(tmp_path) == [("missing_rank", [9, 14])]


def test_what_dumps_cannot_say_is_warned_of(tmp_path):
    gloo = entry("0", "all_reduce", 8, profiling_name="gloo:all_reduce", op_id=11)
    write(tmp_path, {0: [gloo], 1: [gloo], 2: [gloo], 3: [done("0", 7)]})
    assert {"hang_assumed", "messages_unseen"} <= codes(tracecorr.load(tmp_path))
    write(tmp_path, {0: [entry("0", "all_reduce", 8)], 1: [], 2: [], 3: []})
    assert "progress_guessed" in codes(tracecorr.load(tmp_path))
