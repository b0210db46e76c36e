"""Every reader refuses what is past its limits, under a cap on memory and time."""

import gzip
import json
import lzma
import os
import pickle
import sqlite3
import struct
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tracecorr
from testkit.commands import capped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

MIB, GIB = 1 << 20, 1 << 30
STARTS = {
    "timings": b"rank,name,start_s,duration_s\n0,work,0,1\n",
    "kineto": b'{"schemaVersion": 1, "traceEvents": [',
    "horovod": b'[{"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": 1, "pid": 1},\n',
    "dump": b'{"pg_config": {}, "entries": [',
    "smi": b"timestamp, index, utilization.gpu [%]\n2026/03/24 10:00:00.000, 0, 95 %\n",
    "nccl": b"# nThread 1 nGpus 1 minBytes 8\n#  size  count  type  redop  time  algbw  busbw\n",
}


def refused(path, cause, named=None):
    done = capped("analyze", path)
    assert done.returncode == 2, done.stderr[-2000:]
    assert done.stderr.startswith(f"tracecorr: {named or path}: "), done.stderr[-2000:]
    assert cause in done.stderr


def written(path, content, size=None):
    path.write_bytes(content)
    os.truncate(path, size or len(content))
    return path


def table(rows, **others):
    at = np.arange(rows)
    own = {"rank": at % 2, "name": ["work"] * rows, "start_s": at // 2 * 0.37}
    return pa.table({**own, "duration_s": np.full(rows, 0.25), **others})


def repeated(text, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [text])


@pytest.mark.parametrize("kind", STARTS)
def test_a_file_that_expands_without_end(tmp_path, kind):
    start = STARTS[kind] + b"\n" * (kind == "timings")
    filling = b"0,work,0,1\n" if kind == "timings" else b" "
    member = gzip.compress(filling * (4 * MIB // len(filling)))
    refused(written(tmp_path / "input.gz", gzip.compress(start) + member * 2000), "expands")


@pytest.mark.parametrize(
    ("kind", "limit"),
    [*zip(STARTS, ["16 GiB", "256 GiB", "1 GiB", "1 GiB", "256 MiB", "256 MiB"], strict=True)],
)
def test_a_giant_file(tmp_path, kind, limit):
    start = STARTS[kind] + b"\n" * (1 << 18)
    refused(written(tmp_path / "input", start, 300 * GIB), f"over {limit}")


def test_a_dump_that_inflates_past_its_limit_is_not_kept_meanwhile(tmp_path):
    member = gzip.compress(os.urandom(40_000) + b" " * (4 * MIB))
    refused(written(tmp_path / "rank_0", gzip.compress(STARTS["dump"]) + member * 300), "1 GiB")


def test_too_many_rows_or_too_long_a_row(tmp_path):
    start = STARTS["timings"]
    refused(written(tmp_path / "rows.csv", start + b"\n" * 50_000_000), "50,000,000 rows")
    (tmp_path / "rows.csv").unlink()
    refused(written(tmp_path / "row.csv", start, 8 * GIB), "row 3 is over 1 MiB")


@pytest.mark.parametrize(
    ("groups", "cause"), [(51, "50,000,000 rows"), (45, "expands")], ids=["rows", "runs"]
)
def test_parquet_of_one_row_repeated(tmp_path, groups, cause):
    same = pa.table(
        dict.fromkeys(("rank", "name", "start_s", "duration_s"), pa.nulls(10**6, pa.int64()))
    )
    with pq.ParquetWriter(tmp_path / "t.parquet", same.schema) as file:
        for _ in range(groups):
            file.write_table(same)
    refused(tmp_path / "t.parquet", cause)


def test_parquet_with_long_cells(tmp_path):
    path, rows = tmp_path / "t.parquet", 20_000
    long = repeated("x" * 100_000, rows)
    pq.write_table(table(rows).set_column(2, "start_s", long), path, store_schema=False)
    refused(path, "expands")
    pq.write_table(table(2, host=[[1], [2]]), path)
    refused(path, "the column host holds list")
    # Neither a text that is stored once nor a column of the user's own is spelled out.
    pq.write_table(table(rows, host=long, notes=long), path, store_schema=False)
    assert capped("analyze", path).returncode == 0


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_in_any_encoding(tmp_path, encoding):
    options = {"use_dictionary": False, "column_encoding": {"name": encoding}}
    pq.write_table(table(1000), tmp_path / "t.parquet", row_group_size=300, **options)
    assert len(tracecorr.load(tmp_path / "t.parquet").phases) == 1000


@pytest.mark.parametrize(
    ("compress", "rows"), [(lambda text: gzip.compress(text, 1), 80_000), (lzma.compress, 2000)]
)
def test_a_sound_table_that_shrinks_well_is_read(tmp_path, compress, rows):
    lines = (f"{at % 2},work,{at // 2},0.5,{'x' * 1000}\n" for at in range(rows))
    text = "rank,name,start_s,duration_s,notes\n" + "".join(lines)
    assert len(tracecorr.load(written(tmp_path / "t", compress(text.encode()))).phases) == rows


@pytest.mark.parametrize(
    ("pattern", "size", "cause"),
    [
        ("rank0*.tclog", 40 * GIB, "over 32 GiB"),
        ("rank0*.tclog", 8 * GIB, "are zeros"),
        ("manifest*", 8 * GIB, "over 16 MiB"),
    ],
)
def test_a_giant_file_in_a_run_folder(sample, pattern, size, cause):
    file = next(sample.glob(pattern))
    os.truncate(file, size)
    refused(sample, cause, file)


def entry(**fields):
    own = {"process_group": ("0", ""), "profiling_name": "nccl:all_reduce", "time_created_ns": 1}
    return {**own, **fields}


def test_a_pickle_that_asks_for_more_than_it_holds(tmp_path):
    start = pickle.dumps({"pg_config": {}, "entries": []}, 2)[:-1]
    memo = written(tmp_path / "rank_0", start + b"r" + struct.pack("<I", 1 << 30) + b".")
    refused(memo, "far beyond its size")
    shared = {"pg_config": {}, "entries": [entry(input_sizes=[[1] * 3000] * 3000)] * 3000}
    refused(written(tmp_path / "rank_0", pickle.dumps(shared)), "far beyond its size")


def test_small_files_that_claim_huge_groups(tmp_path):
    size, names = 10**6, list(map(str, range(500)))
    groups = [{"pg_name": name, "pg_size": size} for name in names]
    trace = {
        "distributedInfo": {"rank": 0, "world_size": size, "pg_config": groups},
        "traceEvents": [{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": 5, "dur": 1}],
    }
    refused(written(tmp_path / "trace.json", json.dumps(trace).encode()), "members in all")
    dump = {
        "pg_config": {name: {"ranks": "[]"} for name in names},
        "entries": [entry(process_group=(name, "")) for name in names],
    }
    path = written(tmp_path / f"rank_{size - 1}", pickle.dumps(dump))
    refused(path, "members in all", tmp_path)


def test_the_highest_rank_is_cheap(tmp_path):
    path = written(tmp_path / "t.csv", STARTS["timings"] + b"1048575,work,0,1\n")
    assert capped("analyze", path).returncode == 0
    refused(written(path, STARTS["timings"] + b"1048576,work,0,1\n"), "from 0 to 1,048,575")


def test_a_timeline_of_broken_events(tmp_path):
    refused(written(tmp_path / "timeline", STARTS["horovod"] + b"{" * (8 * MIB)), "not JSON")


@pytest.mark.parametrize("kernels", ["VIEW", "VIRTUAL TABLE"])
def test_a_database_whose_rows_never_end(tmp_path, kernels):
    path, fields = tmp_path / "rank0.sqlite", "start, end, globalPid, deviceId"
    made = "AS SELECT * FROM endless"
    if kernels != "VIEW":
        made = f"USING fts5({fields}, content=endless, content_rowid=start)"
    database = sqlite3.connect(path)
    database.executescript(
        f"""CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
        CREATE VIEW endless({fields}) AS
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
            SELECT i, i + 1, 1, 0 FROM n;
        CREATE {kernels} CUPTI_ACTIVITY_KIND_KERNEL {made};"""
    )
    database.close()
    refused(path, "holds no CUDA")
    os.truncate(path, 300 * GIB)
    refused(path, "over 256 GiB")


@pytest.mark.parametrize("part", ["traces.def", "traces/0.evt"])
def test_a_giant_part_of_an_archive(tmp_path, part):
    pytest.importorskip("otf2", reason="needs the otf2 extra")
    from testkit.writers.otf2 import training

    folder = training(tmp_path / "archive", size=2, steps=1)
    os.truncate(folder / part, 8 * GIB)
    refused(folder, "1 GiB", folder / ("traces.def" if part == "traces.def" else "traces.otf2"))
