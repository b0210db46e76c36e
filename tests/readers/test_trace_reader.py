"""One profiler trace in, its tables out: clean, oddly saved, and damaged."""

import bz2
import gzip
import json
import os
import random

import msgspec
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracecorr
from testkit.answers import codes
from testkit.commands import cli
from testkit.simulated import EPOCH
from testkit.simulated.programs import ddp
from testkit.simulated.simulation import Simulation
from testkit.writers import traces
from testkit.writers.traces import event, text_of
from tracecorr.readers.formats.kineto import reduce, scanner
from tracecorr.readers.formats.kineto.windows import Window

JOB = Simulation(2, 3, ddp(2), noise=0.02)
EVENTS = traces.events_of(JOB, 0, metadata="group")
CLEAN = text_of(EVENTS, distributedInfo={"rank": 0, "world_size": 2})
NAME = b'"aten::linear"'
DAMAGE = {
    "backslash": (NAME, rb'"C:\users\x\1"', r"C:\users\x\1"),
    "last backslash": (NAME, b'"dir\\"', "dir\\"),
    "quotes": (NAME, b'"say "hi", then "bye"', 'say "hi", then "bye'),
    "newline": (NAME, b'"two\nlines"', "two\nlines"),
    "control": (NAME, b'"bell\x07\x00"', "bell\x07\x00"),
    "utf-8": (NAME, b'"caf\xe9"', "caf\ufffd"),
    "blank": (b'"dtype": "Float"', b'"Process Group Description": ', "aten::linear"),
    "nan": (b'"dtype": "Float"', b'"blocks per SM": inf', "aten::linear"),
}


def loaded(folder, content, name="trace.json"):
    (folder / name).write_bytes(content)
    return tracecorr.load(folder / name)


def us(start, length):
    return EPOCH + start * 1000, length * 1000


def test_gpu_time_and_what_launched_each_kernel(tmp_path):
    gpu, comm = {"track": (0, 7)}, {"track": (0, 20)}
    run = loaded(tmp_path, text_of([
        event("user_annotation", "ProfilerStep#4", *us(0, 100)),
        event("user_annotation", "Optimizer.step#SGD.step", *us(5, 90)),
        event("cpu_op", "outer", *us(10, 30)),
        event("cpu_op", "inner", *us(12, 10)),
        event("cuda_runtime", "cudaLaunchKernel", *us(13, 2), correlation=1),
        event("cuda_runtime", "cudaLaunchKernel", *us(30, 2), correlation=2),
        event("cuda_runtime", "cudaLaunchKernel", *us(33, 2), correlation=3),
        event("cuda_runtime", "cudaMemcpyAsync", *us(90, 2), correlation=4),
        event("kernel", "a", *us(20, 20), **gpu, correlation=1),
        event("kernel", "ncclDevKernel_Generic", *us(35, 20), **comm, correlation=2),
        event("kernel", "b", *us(60, 10), **gpu, correlation=3),
        event("gpu_memcpy", "Memcpy DtoH", *us(110, 5), **gpu, correlation=4),
    ]))  # fmt: skip
    found = {
        name: round(value * 1e6)
        for name, value in vars(tracecorr.analyze(run).ranks[0].gpu).items()
    }
    assert found == {
        "total_s": 95,
        "compute_s": 30,
        "comm_s": 20,
        "exposed_comm_s": 15,
        "memcpy_s": 5,
        "exposed_memcpy_s": 5,
        "idle_s": 45,
        "idle_host_s": 40,
        "idle_stream_s": 5,
        "overlap": 250_000,
    }
    events = run.events(0).to_pandas().set_index("name")
    assert events.loc[["a", "b"], "operator"].tolist() == ["inner", "outer"]
    assert events.loc["Memcpy DtoH", ["step", "phase"]].tolist() == [4, "optimizer"]
    own = run.to_pandas("operators").set_index("name")["self_ns"]
    assert (own["outer"], own["inner"]) == (16_000, 8_000)


def test_epoch_microseconds_keep_their_nanoseconds(tmp_path):
    text = b'[{"ph":"X","cat":"cpu_op","name":"a","ts":1712195495505583.127,"dur":0.003}]'
    (row,) = loaded(tmp_path, text).events(0).to_pylist()
    assert (row["start_ns"], row["end_ns"]) == (1712195495505583127, 1712195495505583130)


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(CLEAN),
        gzip.compress(CLEAN[:999]) + gzip.compress(CLEAN[999:]),
        bz2.compress(CLEAN),
        json.dumps(json.loads(CLEAN), separators=(",", ":"), sort_keys=True).encode(),
        json.dumps(dict(reversed(json.loads(CLEAN).items()))).encode(),
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.decode().encode("utf-16"),
    ],
    ids=["gzip", "members", "bzip2", "minified", "header last", "windows", "utf-16"],
)
def test_however_it_was_saved_it_reads_the_same(tmp_path, saved):
    expected = tracecorr.analyze(loaded(tmp_path, CLEAN))
    assert tracecorr.analyze(loaded(tmp_path, saved, "no extension")) == expected


@pytest.mark.parametrize("kind", DAMAGE)
def test_invalid_json_is_repaired_and_counted(tmp_path, kind):
    old, new, name = DAMAGE[kind]
    run = loaded(tmp_path, CLEAN.replace(old, new))
    assert len(run.events(0)) == len(EVENTS)
    assert name in run.events(0)["name"].to_pylist()
    assert {w.code: w.count for w in run.warnings}["repaired_events"] == CLEAN.count(old)
    assert set(run.communications["group"].to_pylist()) == {"(0, 1)"}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_off_file_gives_what_it_holds(tmp_path, pack):
    content = pack(CLEAN)
    run = loaded(tmp_path, content[: len(content) * 4 // 5])
    assert len(EVENTS) // 2 < len(run.events(0)) < len(EVENTS)
    assert "truncated_file" in codes(run)


def test_impossible_times_are_dropped_and_counted(tmp_path):
    kernel = EVENTS[-1]
    changes = [
        {"ts": 0},
        {"dur": 2**64 - 5},
        {"dur": 4e12},
        {"dur": -3},
        {"ts": None},
        {"ts": 1e300},
    ]
    run = loaded(tmp_path, text_of([*EVENTS, *({**kernel, **change} for change in changes)]))
    assert run.gpu == loaded(tmp_path, text_of(EVENTS), "clean.json").gpu
    assert {w.code: w.count for w in run.warnings}["impossible_times"] == len(changes)


def test_one_unreadable_file_and_unrelated_ones_do_not_lose_the_rest(tmp_path):
    traces.write(tmp_path, JOB)
    (tmp_path / "trace1.json.gz").write_bytes(b"\x1f\x8b" + bytes(range(200)))
    (tmp_path / "config.json").write_text('{"lr": 0.1}')
    (tmp_path / "list.json").write_text('[{"a": 1}]')
    (tmp_path / "data.gz").write_bytes(gzip.compress(b"text"))
    run = tracecorr.load(tmp_path)
    assert run.ranks["rank"].to_pylist() == [0]
    assert [w.count for w in run.warnings if w.code == "unreadable_file"] == [1]


@pytest.mark.parametrize("name", ["rank-{}.json.gz", "run7_RANK{}_step100.json.gz", "t{}.json.gz"])
def test_the_rank_comes_from_the_name_if_need_be(tmp_path, name):
    for rank in (0, 1):
        events = [
            {**each, "pid": each["pid"] and 50 - rank} for each in traces.events_of(JOB, rank)
        ]
        (tmp_path / name.format(rank)).write_bytes(gzip.compress(text_of(events)))
    run = tracecorr.load(tmp_path)
    assert run.ranks["source"].to_pylist() == [str(tmp_path / name.format(r)) for r in (0, 1)]
    assert ("rank_guessed" in codes(run)) == name.startswith("t")


def test_traces_of_different_jobs_are_refused_by_name(tmp_path):
    traces.write(tmp_path / "two", JOB)
    traces.write(tmp_path / "three", Simulation(3, 3, ddp(3)))
    with pytest.raises(tracecorr.InputError, match=r"three.* and .*two.*different jobs"):
        tracecorr.load(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: CLEAN.replace(NAME, b'"' + b"x" * (17 << 20) + b'"', 1), "over 16 MiB"),
        (lambda: CLEAN.replace(b'"Float"', b'"", "x":' + b"[" * 10**5 + b"]" * 10**5, 1), "nested"),
        (lambda: gzip.compress(b'{"traceEvents": [' + b" " * (80 << 20)), "expands"),
        (lambda: text_of([]), "no PyTorch operators"),
        (lambda: CLEAN[:70], "ends before"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "trace.json").write_bytes(content())
    done = cli("analyze", tmp_path)
    assert done.returncode == 2
    assert done.stderr.startswith(f"tracecorr: {tmp_path / 'trace.json'}: ")
    assert cause in done.stderr


def awkward(seed):
    """Damage, and valid events that hold what looks like the boundary between two."""
    choose = random.Random(seed)
    text = CLEAN.replace(b'"dtype": "Float"', b'"list": [{"a": 1}, {"ph": 2}], "s": "}, {"', 3)
    for old, new, _ in choose.sample(list(DAMAGE.values()), 3):
        text = text.replace(old, new, 1)
    return text[: choose.choice([None, choose.randrange(len(text) // 2, len(text))])]


@given(st.integers(0, 10**6), st.integers(1, 5000))
def test_where_chunks_are_cut_never_changes_the_events(tmp_path_factory, seed, chunk):
    path = tmp_path_factory.mktemp("chunks") / "trace.json"
    path.write_bytes(awkward(seed))
    results = []
    for size in (chunk, 1 << 20):
        scan = scanner.Scanner(path, size)
        events = [msgspec.json.encode(each) for part in scan for each in part]
        results.append((events, scan.header, scan.warnings))
    assert results[0] == results[1]


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(200, 5000), st.integers(2, 40))
def test_nor_does_how_time_is_sliced_change_the_tables(tmp_path_factory, seed, chunk, size):
    path = tmp_path_factory.mktemp("slices") / "trace.json"
    path.write_bytes(awkward(seed))
    results = []
    for options in ({"chunk": chunk, "slice_size": size}, {}):
        folder = tmp_path_factory.mktemp("reduced")
        reduce.reduce(path, folder, **options)
        window = Window(path, folder)
        tables = {**window.tables, "events": pq.read_table(window.events)}
        results.append(
            {name: sorted(map(str, table.to_pylist())) for name, table in tables.items()}
        )
    assert results[0] == results[1]


def test_the_cache_is_used_notices_a_change_and_mends_itself(tmp_path):
    first = loaded(tmp_path, CLEAN).event_files[0].path
    written = first.stat().st_mtime_ns
    assert tracecorr.load(tmp_path).event_files[0].path.stat().st_mtime_ns == written
    first.write_bytes(b"torn")
    assert len(tracecorr.load(tmp_path).events(0)) == len(EVENTS)

    before = (tmp_path / "trace.json").stat()
    (tmp_path / "trace.json").write_bytes(CLEAN.replace(b"aten::linear", b"aten::conv2d"))
    os.utime(tmp_path / "trace.json", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "aten::conv2d" in tracecorr.load(tmp_path).operators["name"].to_pylist()
    assert [path.name for path in tmp_path.iterdir()] == ["trace.json"]


def test_the_cache_keeps_to_its_bound_and_to_its_own_files(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    (cache / "mine").mkdir(parents=True)
    monkeypatch.setenv("TRACECORR_CACHE_DIR", str(cache))
    monkeypatch.setenv("TRACECORR_CACHE_GB", "0.000001")
    for name in ("a.json", "b.json", "c.json"):
        kept = loaded(tmp_path, CLEAN, name).event_files[0].path.parent
    assert set(cache.iterdir()) == {cache / "mine", kept}


def test_a_cache_that_cannot_be_made_is_done_without(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACECORR_CACHE_DIR", str(tmp_path / "trace.json" / "cache"))
    assert len(loaded(tmp_path, CLEAN).events(0)) == len(EVENTS)
