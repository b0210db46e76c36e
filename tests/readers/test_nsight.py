"""Nsight Systems exports: synthetic ones, and the public ones under TRACECORR_CORPUS."""

import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.writers.nsight import ALL_REDUCE, EPOCH, KERNELS, MS, WORLD, Process, job, write
from tracecorr.model.run import group_members
from tracecorr.readers.io.cache import READER_FAULT

CORPUS = Path(os.environ.get("TRACECORR_CORPUS", "corpus"), "nsys")
needs_corpus = pytest.mark.skipif(
    not os.environ.get("TRACECORR_CORPUS"), reason="TRACECORR_CORPUS does not name the corpus"
)


def one_file(folder, processes, **options):
    return tracecorr.load(write(folder / "job.sqlite", processes, **options))


def a_file_a_rank(folder, processes):
    """On hosts whose clocks differ by seconds, with names in the reverse order of the ranks."""
    for rank, process in enumerate(processes):
        environment = f"RANK={rank};WORLD_SIZE={len(processes)}"
        path, epoch = folder / f"report{9 - rank}.sqlite", EPOCH + rank * 3 * 10**9
        write(path, [process], f"node{rank}", environment, late_ns=rank * 1000, epoch=epoch)
    return tracecorr.load(folder)


def column(table, *names):
    values = list(zip(*(table[name].to_pylist() for name in names), strict=True))
    return values if len(names) > 1 else [value for (value,) in values]


@pytest.mark.parametrize("layout", [one_file, a_file_a_rank])
@pytest.mark.parametrize("backend", ["nccl", "nccl-json", "mpi", "mpi-late", "mpi-ranges"])
def test_a_straggler_is_named_and_its_healthy_twin_is_not(tmp_path, backend, layout):
    run = layout(tmp_path / "slow", job(backend, slow=2))
    report = tracecorr.analyze(run)
    assert named(report) == [([2], "data")]
    assert report.findings[0].speedup_if_fixed == pytest.approx(40.6 / 28.7, rel=0.03)
    assert all(column(run.communications, "matched"))
    assert ("rank_guessed" in codes(run)) == (layout is one_file and "nccl" in backend)
    healthy = tracecorr.analyze(layout(tmp_path / "healthy", job(backend)))
    assert (healthy.verdict.kind, healthy.findings) == ("healthy", [])


def test_slow_kernels_are_found_and_summed(tmp_path):
    run = one_file(tmp_path, job("nccl", slow=1, phase="backward"))
    assert named(tracecorr.analyze(run)) == [([1], "backward")]
    sums = dict(column(run.operators, "name", "self_ns"))
    assert sums["cudaLaunchKernel"] == 4 * 2000
    assert sums["void backward_gemm<float>(float *)"] == pytest.approx(16 * MS, rel=0.03)
    kernels = [row for row in run.events(1).to_pylist() if row["name"] == "adam"]
    assert [(row["step"], row["phase"]) for row in kernels] == [(n, "optimizer") for n in range(14)]


def test_an_mpi_program_with_no_ranges_gets_its_steps_from_its_calls(tmp_path):
    report = tracecorr.analyze(one_file(tmp_path, job("mpi", slow=3, step_name=None)))
    assert "steps_inferred" in codes(report)
    assert [finding.ranks for finding in report.findings] == [[3]]


@pytest.mark.parametrize(
    "name, first", [("ProfilerStep#1{:02}", 100), ("train_step", 0), ("Step 7", 0), ("work", 0)]
)
def test_steps_are_ranges_or_else_end_at_the_optimizer(tmp_path, name, first):
    run = one_file(tmp_path, job("nccl", ranks=1, steps=6, step_name=name))
    assert column(run.steps, "step") == list(range(first, first + 6))
    assert column(run.steps, "start_ns")[1:] == column(run.steps, "end_ns")[:-1]


@pytest.mark.parametrize("name, lengths", [("step", []), ("train_step", [1, 10, 10])])
def test_a_short_range_is_a_step_only_if_its_name_leaves_no_doubt(tmp_path, name, lengths):
    process = Process(9)
    for at in range(10 * MS, 40 * MS, 10 * MS):
        process.range(at, at + MS, name)
    steps = column(one_file(tmp_path, [process]).steps, "start_ns", "end_ns")
    assert [(end - start) / MS for start, end in steps] == lengths


def test_gpu_time_and_operators_on_the_wall_clock(tmp_path):
    process = Process(9)
    process.range(MS, 2 * MS, "aten::mm, seq = 3, op_id = 71, sizes = [[2, 2]]")
    process.range(2 * MS, 3 * MS, "aten::mm, op_id = 72")
    process.gpu(MS + 5, 2 * MS, 6 * MS, "gemm")
    process.gpu(3 * MS, 5 * MS, 8 * MS, ALL_REDUCE, stream=20)
    process.gpu(4 * MS, 9 * MS, 11 * MS, table="CUPTI_ACTIVITY_KIND_MEMCPY", copyKind=1)
    process.gpu(5 * MS, 11 * MS, 12 * MS, table="CUPTI_ACTIVITY_KIND_MEMSET")
    process.range(90_000 * MS, 90_001 * MS, "left open at exit")
    run = one_file(tmp_path, [process], ANALYSIS_DETAILS=[{"duration": 20 * MS}])
    names = ("total", "compute", "exposed_comm", "exposed_memcpy", "idle")
    assert [run.gpu[f"{name}_ns"][0].as_py() / MS for name in names] == [10, 5, 2, 2, 1]
    events = column(run.events(0), "name", "operator", "start_ns")
    assert {("gemm", "aten::mm", EPOCH + 2 * MS), ("Memcpy HtoD", None, EPOCH + 9 * MS)} < set(
        events
    )
    assert dict(column(run.operators, "name", "count"))["aten::mm"] == 2
    assert codes(run) == {"impossible_times"}
    cached = run.event_files[0].path.parent.iterdir()
    assert not any(b"hunter2" in file.read_bytes() for file in cached)


def test_times_that_the_export_put_on_the_wall_clock_stay(tmp_path):
    process = Process(9)
    process.gpu(EPOCH + MS, EPOCH + 2 * MS, EPOCH + 3 * MS, "gemm")
    process.joins(0, 2, initialised=False)
    for at, size in ((4, 2), (6, 1)):  # one handle, used again; its times are not moved
        process.communicator(at * MS, 5, localRank=0, size=size, groupRoot=0, groupRootUid=at)
        start = EPOCH + (at + 1) * MS
        process.mpi("COLLECTIVES", start, start + 9, "MPI_Barrier", commHandle=5)
    shift = [{"name": "EXPORT_CONFIG_TIME_SHIFT", "value": str(EPOCH)}]
    run = one_file(tmp_path, [process], META_DATA_EXPORT=shift)
    assert dict(column(run.events(0), "name", "end_ns"))["gemm"] == EPOCH + 3 * MS
    assert column(run.communications, "start_ns") == [EPOCH + 5 * MS]


def test_an_impossible_size_of_communicator_is_no_size_of_job(tmp_path):
    process = Process(9)
    process.joins(0, 2**62)
    assert one_file(tmp_path, [process]).world_size == 1


@pytest.mark.parametrize("backend", ["nccl-json", "nccl-blob"])
def test_nccl_payloads_give_groups_and_sizes(tmp_path, backend):
    run = one_file(tmp_path, job(backend))
    assert set(column(run.communications, "op", "bytes")) == {("all_reduce", 4_000_000)}
    assert list(group_members(run).values()) == [[0, 1, 2, 3]]
    assert "groups_inferred" not in codes(run)


def test_nccl_numbers_the_ranks_and_describes_grouped_calls(tmp_path):
    processes, identity = [Process(20 + at, at) for at in range(3)], {"NCCL communicator ID": 7}
    for process, rank in zip(processes, (2, 0, 1), strict=True):
        process.nccl(MS, "ncclCommInitRankConfig", {**identity, "No. of ranks": 3, "Rank": rank})
        sized = {**identity, "Message size [bytes]": 100}
        for at, name, more in ((2, "ncclAllGather", {}), (4, "ncclSend", {"Peer rank": 1})):
            process.nccl(at * MS, "ncclGroupStart")
            process.nccl(at * MS + 10_000, name, {**sized, **more})
            process.nccl(at * MS + 20_000, "ncclGroupEnd")
            process.gpu(at * MS + 21_000, at * MS + 30_000, (at + 1) * MS, "ncclDevKernel_Generic")
    run = one_file(tmp_path, processes)
    assert column(run.events(2), "track")[0] == "20/20" and "rank_guessed" not in codes(run)
    found = column(run.communications, "op", "bytes", "peer")
    assert found[:2] == [("all_gather", 300, None), ("send", 100, 1)]


def test_mpi_communicators_requests_and_exchanges(tmp_path):
    processes = [Process(30 + rank) for rank in range(4)]
    for rank, process in enumerate(processes):
        process.joins(rank, 4)
        half, copy, place = 10 + rank, 20 + rank, 1 - rank // 2  # halves: [2, 0] and [3, 1]
        split = {"localRank": place, "size": 2, "groupRoot": 2 + rank % 2, "groupRootUid": 0}
        process.communicator(3 * MS, half, **split)
        process.communicator(4 * MS, copy)
        right, left = ({"remoteRank": (rank + by) % 4, "commHandle": WORLD} for by in (1, -1))
        inside = {"remoteRank": 1 - place, "commHandle": half}
        for table, start, end, name, more in [
            ("COLLECTIVES", 5, 6, "Bcast", {"commHandle": half, "rootRank": 0, "recvSize": 40}),
            (
                "COLLECTIVES",
                6,
                7,
                "Iallreduce",
                {"commHandle": copy, "size": 160, "requestHandle": 1},
            ),
            ("START_WAIT", 8, 9, "Wait", {"requestHandle": 1}),
            ("P2P", 10, 10, "Sendrecv", {**right, "tag": 1}),
            ("P2P", 10, 11, "Sendrecv", {**left, "tag": 1}),
            ("P2P", 12, 13, "Sendrecv", {**inside, "tag": 2}),
            ("OTHER", 13, 14, "Send", {}),
            ("P2P", 14, 15, "Recv_init", {**left, "tag": 3, "requestHandle": 1}),
            ("START_WAIT", 16, 17, "Start", {"requestHandle": 1}),
            ("P2P", 17, 18, "Send", {**right, "tag": 3}),
            ("START_WAIT", 18, 19, "Waitall", {"requestHandle": 1}),
            ("P2P", 20, 21, "Irecv", {"commHandle": WORLD, "remoteRank": -1, "requestHandle": 1}),
            ("P2P", 21, 22, "Send", {**right, "tag": 4}),
        ]:
            process.mpi(table, start * MS, end * MS, f"MPI_{name}", **more)
    run = one_file(tmp_path, processes)
    rows = [row for row in run.communications.to_pylist() if row["rank"] == 1]
    for row in rows:
        row["times"] = [
            row[f"{name}_ns"] and (row[f"{name}_ns"] - EPOCH) // MS
            for name in ("start", "await_start", "end")
        ]
    assert [(r["op"], r["peer"], r["times"], r["matched"]) for r in rows] == [
        ("broadcast", None, [5, 5, 6], True),
        ("all_reduce", None, [6, 8, 9], True),
        ("send", 2, [10, 10, 11], True),
        ("recv", 0, [10, 10, 11], True),
        ("send", 3, [12, 12, 13], True),
        ("recv", 3, [12, 12, 13], True),
        ("recv", 0, [16, 18, 19], True),
        ("send", 2, [17, 17, 18], True),
        ("recv", None, [20, None, None], False),
        ("send", 2, [21, 21, 22], False),
    ]
    assert [(row["root"], row["bytes"]) for row in rows[:2]] == [(3, 40), (None, 40)]
    assert [group_members(run)[row["group"]] for row in rows[:2]] == [[1, 3], [0, 1, 2, 3]]
    assert tracecorr.analyze(run).verdict.kind == "cannot_tell"


def test_a_wait_in_mpi_starts_when_the_gpu_runs_dry(tmp_path):
    process = Process(9)
    process.joins(0, 2)
    process.gpu(3 * MS, 4 * MS, 8 * MS, "gemm")
    process.mpi("COLLECTIVES", 5 * MS, 9 * MS, "MPI_Barrier", commHandle=WORLD)
    run = one_file(tmp_path, [process])
    assert column(run.communications, "await_start_ns") == [EPOCH + 8 * MS]


@pytest.mark.parametrize("code", ["mpi_unseen", "graphs_opaque"])
def test_waits_that_cannot_be_seen_forbid_a_clean_bill(tmp_path, code):
    processes = job("mpi-ranges" if code == "mpi_unseen" else "nccl")
    for process in processes:
        if code == "mpi_unseen":
            process.range(3 * MS, 4 * MS, textId="MPI_Irecv")
        else:
            process.gpu(MS, 3 * MS, 4 * MS, table="CUPTI_ACTIVITY_KIND_GRAPH_TRACE")
    report = tracecorr.analyze(one_file(tmp_path, processes))
    assert code in codes(report) and report.verdict.kind == "cannot_tell"


def test_a_file_a_host_and_a_host_missing(tmp_path):
    processes = job("nccl", slow=2)
    for host in range(2):
        arguments = ["--nnodes=2", "--node_rank", str(host), "train.py"]
        capture = [{"name": f"PROCESS_0:ARGUMENT_{n}", "value": v} for n, v in enumerate(arguments)]
        own = processes[2 * host : 2 * host + 2]
        write(tmp_path / f"{5 - host}.sqlite", own, f"node{host}", META_DATA_CAPTURE=capture)
    run = tracecorr.load(tmp_path)
    assert column(run.ranks, "host") == column(run.ranks, "clock") == ["node0"] * 2 + ["node1"] * 2
    assert named(tracecorr.analyze(run)) == [([2], "data")]
    half = tracecorr.analyze(tracecorr.load(tmp_path / "5.sqlite"))
    assert "missing_ranks" in codes(half) and (half.verdict.kind, half.findings) == (
        "cannot_tell",
        [],
    )


@pytest.mark.parametrize("name, guessed", [("rank{}.sqlite", False), ("pid{}5.sqlite", True)])
def test_ranks_from_file_names(tmp_path, name, guessed):
    for rank, process in enumerate(job("nccl", slow=1)):
        write(tmp_path / name.format(rank), [process])
    report = tracecorr.analyze(tracecorr.load(tmp_path))
    assert named(report) == [([1], "data")] and ("rank_guessed" in codes(report)) == guessed


def test_each_gpu_of_a_process_is_a_rank_and_a_helper_is_none(tmp_path):
    driver, helper = Process(40), Process(41)
    for driver.device in range(3):
        for at in range(1, 40 if driver.device else 2):  # on GPU 0, one stray kernel
            driver.gpu(at * MS, at * MS + 9000, at * MS + 9000 * (1 + driver.device), ALL_REDUCE)
    helper.gpu(MS, 2 * MS, 3 * MS, "decode")
    run = one_file(
        tmp_path,
        [driver, helper],
        TARGET_INFO_GPU=[{"id": at, "uuid": f"AB-{at}"} for at in range(8)],
        TARGET_INFO_CUDA_DEVICE=[{"pid": 40, "cudaId": at, "gpuId": 4 + at} for at in range(3)],
    )
    assert column(run.ranks, "gpu") == ["GPU-ab-5", "GPU-ab-6"]
    assert column(run.gpu, "comm_ns") == [39 * 9000, 39 * 18_000]
    assert "processes_left_out" in codes(run)


@pytest.mark.parametrize(
    "one, other",
    [
        ({}, {"epoch": EPOCH + 3600 * 10**9, "host": "node1"}),
        ({}, {"epoch": EPOCH + MS}),
        ({"environment": "SLURM_JOB_ID=1"}, {"environment": "SLURM_JOB_ID=2", "host": "node1"}),
    ],
    ids=["later", "same host", "other allocation"],
)
def test_different_jobs_stay_apart(tmp_path, one, other):
    write(tmp_path / "a.sqlite", job("nccl", ranks=2, slow=1), **one)
    write(tmp_path / "b.sqlite", job("nccl", ranks=2), **other)
    for attempt, name in enumerate(("a.sqlite", "b.sqlite")):
        run = tracecorr.load(tmp_path, attempt=attempt)
        assert column(run.ranks, "source") == [str(tmp_path / name)] * 2
        assert "other_attempts" in codes(run)


def test_a_copy_is_left_out_and_input_is_only_read(tmp_path):
    folder = tmp_path / "a b?c#d%20é"
    path = write(folder / "x?.sqlite", job("mpi"))
    shutil.copy(path, folder / "y.sqlite")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    folder.chmod(0o555)
    run = tracecorr.load(folder)
    folder.chmod(0o755)
    assert len(run.ranks) == 4 and codes(run) == {"files_left_out"}
    assert before == {file: file.read_bytes() for file in folder.iterdir()}


def test_a_report_gets_its_command_unless_its_export_is_there(tmp_path):
    report = tmp_path / "my job.nsys-rep"
    report.write_bytes(b"NVIDIA Tegra Profiler Report 37166530.\n")
    with pytest.raises(tracecorr.InputError) as error:
        tracecorr.load(tmp_path)
    options = f"--type=sqlite --include-json=true -o '{tmp_path}/my job.sqlite'"
    assert str(error.value).endswith(f"nsys export {options} '{report}'")
    write(tmp_path / "my job.sqlite", job("mpi"))
    assert codes(tracecorr.load(tmp_path)) == codes(tracecorr.load(report)) == set()
    (tmp_path / "other.qdstrm").write_bytes(b"\1")
    assert "QdstrmImporter -i" in tracecorr.load(tmp_path).warnings[0].message


@pytest.mark.parametrize(
    "tables, message",
    [
        (["StringTable", "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL"], "nvprof's"),
        (["StringIds"], "no CUDA, NVTX or MPI events"),
        (["StringIds", KERNELS], "has no start and end"),
        (["experiments"], "nothing here is in a format"),
    ],
)
def test_other_databases(tmp_path, tables, message):
    with closing(sqlite3.connect(tmp_path / "some.sqlite")) as database:
        for table in tables:
            database.execute(f"CREATE TABLE {table} (id)")
    with pytest.raises(tracecorr.InputError, match=message):
        tracecorr.load(tmp_path)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:40], "cut off"),
        (lambda data: data[: len(data) // 2], "cut off at"),
        (lambda data: data[:8192] + bytes(len(data) - 8192), "damaged"),
        (lambda data: data[:100] + b"\xff" * (len(data) - 100), "damaged"),
    ],
)
def test_a_damaged_database_gets_a_message_and_costs_only_its_rank(tmp_path, damage, message):
    a_file_a_rank(tmp_path, job("mpi", ranks=3))
    path = tmp_path / "report8.sqlite"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(tracecorr.InputError, match=f"report8.sqlite: .*{message}"):
        tracecorr.load(path)
    assert codes(tracecorr.load(tmp_path)) >= {"unreadable_file", "missing_ranks"}


@pytest.mark.parametrize("seed", range(8))
def test_any_column_may_be_absent_or_hold_anything(tmp_path, seed):
    choose = random.Random(seed)
    processes = job(choose.choice(["nccl-json", "nccl-blob", "mpi"]), ranks=3, steps=6)
    for table in list(processes[0].rows):
        rows = [row for process in processes for row in process.rows[table]]
        gone = choose.choice([name for name in rows[0] if name not in ("start", "end")] + [""] * 3)
        for row in rows:
            row.pop(gone, None)
        for row in choose.choices(rows, k=3):
            name = choose.choice(list(row))
            odd = [None, -1, 0, 2**63 - 1, 1.5]
            row[name] = choose.choice(
                odd + ["x", b"\xff"] * (name not in ("start", "end", "timestamp"))
            )
    try:
        assert tracecorr.analyze(one_file(tmp_path, processes)).ranks
    except tracecorr.InputError as error:
        assert READER_FAULT not in str(error)


def busy_ns(path, pid, *selections):
    """The union of intervals, by SQL alone."""
    spans = " UNION ALL ".join(
        f"SELECT start, end FROM CUPTI_ACTIVITY_KIND_{each} AND globalPid >> 24 & 0xFFFFFF = {pid}"
        for each in selections
    )
    before = "MAX(end) OVER (ORDER BY start ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    query = f"SELECT MAX(0, end - MAX(start, COALESCE({before}, start))) AS new FROM ({spans})"
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        return database.execute(f"SELECT SUM(new) FROM ({query})").fetchone()[0]


@needs_corpus
@pytest.mark.parametrize(
    "name, pids, matched",
    [
        ("h100_2gpu_1s", [111, 112], 0),
        ("mfu_2gpu_before", [144, 145], 66),
        ("mfu_2gpu_after", [148, 149], 62),
        ("saxpy-mpi-cuda_nsys_perlmutter0", [1230493], 0),
    ],
)
def test_public_exports_agree_with_sql_and_blame_nobody(name, pids, matched):
    path = next(CORPUS.absolute().rglob(f"{name}.sqlite"))
    run = tracecorr.load(path)
    report = tracecorr.analyze(run)
    assert (report.verdict.kind, report.findings) == ("cannot_tell", [])
    assert sum(column(run.communications, "matched")) == matched
    compute = "KERNEL WHERE shortName NOT IN (SELECT id FROM StringIds WHERE value LIKE 'nccl%')"
    for pid, gpu in zip(pids, run.gpu.to_pylist(), strict=True):
        assert gpu["compute_ns"] == busy_ns(path, pid, compute, "MEMSET WHERE 1")
        everything = (f"{table} WHERE 1" for table in ("KERNEL", "MEMSET", "MEMCPY"))
        assert gpu["total_ns"] - gpu["idle_ns"] == busy_ns(path, pid, *everything)


@needs_corpus
def test_public_exports_name_their_job_host_and_gpu():
    three = tracecorr.load(CORPUS / "nsys-ai-2gpu")
    assert len(set(column(three.ranks, "source"))) == 1 and "other_attempts" in codes(three)
    old = tracecorr.load(CORPUS / "pipit-saxpy-mpi")
    assert old.world_size == 2
    assert column(old.ranks, "host", "gpu") == [
        ("nid001608", "GPU-74e128b2-90b6-b409-07c8-33bee5ff6f88")
    ]
