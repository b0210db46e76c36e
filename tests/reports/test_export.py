"""The merged trace against the Trace Event format's rules, and the tables read back."""

import csv
import gzip
import json
from collections import defaultdict

import pyarrow.parquet as pq
import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import cli
from testkit.paths import SAMPLES
from testkit.simulated.programs import ddp, slow
from testkit.simulated.simulation import Simulation
from testkit.writers import traces

SAMPLE = SAMPLES / "ddp-slow-data"
REQUIRED = {
    "X": {"name", "cat", "pid", "tid", "ts", "dur"},
    "C": {"name", "pid", "ts", "args"},
    "M": {"name", "pid", "tid", "args"},
    "s": {"name", "cat", "id", "pid", "tid", "ts"},
    "f": {"name", "cat", "id", "pid", "tid", "ts", "bp"},
}


def exported(source, file):
    """Its events by kind, once they have passed the format's rules."""
    cli("export", source, "--to", "perfetto", "-o", file, check=True)
    text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    kinds, threads = defaultdict(list), defaultdict(list)
    for event in json.loads(text, parse_constant=pytest.fail)["traceEvents"]:
        assert REQUIRED[event["ph"]] <= set(event)
        assert min(event.get("ts", 0), event.get("dur", 0)) >= 0
        kinds[event["ph"]].append(event)
        if event["ph"] == "X":
            start = round(event["ts"] * 1000)
            threads[event["pid"], event["tid"]].append((start, start + round(event["dur"] * 1000)))
    for spans in threads.values():
        stack = []
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            stack = [outer for outer in stack if outer > start]
            assert all(end <= outer for outer in stack), "slices of a thread must nest"
            stack.append(end)
    for out, into in zip(kinds["s"], kinds["f"], strict=True):
        assert (out["id"], out["ts"] <= into["ts"]) == (into["id"], True)
        for end in (out, into):
            spans = threads[end["pid"], end["tid"]]
            assert any(low <= round(end["ts"] * 1000) <= high for low, high in spans)
    assert set(threads) <= {(each["pid"], each["tid"]) for each in kinds["M"]}
    return kinds


def test_a_recording_has_its_ranks_flows_and_counters(tmp_path):
    kinds = exported(SAMPLE, tmp_path / "trace.json.gz")
    names = {e["pid"]: e["args"]["name"] for e in kinds["M"] if e["name"] == "process_name"}
    assert sum(names[flow["pid"]].startswith("rank 2") for flow in kinds["s"]) >= 3 * 59
    assert {"loss", "cpu_s"} <= {counter["name"] for counter in kinds["C"]}
    assert sum(each["cat"] == "steps" for each in kinds["X"]) == 4 * 60


def test_skewed_traces_come_out_aligned_and_the_export_is_no_new_rank(tmp_path):
    job = Simulation(3, 8, ddp(3, slow([1], "forward", 9)))
    traces.write(tmp_path, job, metadata="seq", clock=lambda rank, time: time + rank * 10**9)
    before = tracecorr.analyze(tracecorr.load(tmp_path))
    slices = exported(tmp_path, tmp_path / "trace.json")["X"]
    ends = [e["ts"] + e["dur"] for e in slices if e.get("args", {}).get("seq") == 5]
    assert (len(ends), max(ends) - min(ends) < 30) == (3, True)
    assert sum(each["name"] == "forward_kernel" for each in slices) == 3 * 8
    assert tracecorr.analyze(tracecorr.load(tmp_path)) == before


def test_parquet_holds_the_tables_as_they_are(sample):
    cli("export", sample, "--to", "parquet", "-o", sample / "tables", check=True)
    run = tracecorr.load(sample)
    assert not codes(run)
    for name in ("steps", "communications"):
        written = pq.read_table(sample / "tables" / f"{name}.parquet")
        assert written.to_pylist() == getattr(run, name).to_pylist()


def test_csv_never_holds_a_formula(tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", 'plain, "quoted"']
    with (tmp_path / "in.csv").open("w", newline="") as file:
        rows = [(0, name, at, 1, "=host") for at, name in enumerate(names)]
        csv.writer(file).writerows([("rank", "name", "start_s", "duration_s", "host"), *rows])
    cli("export", tmp_path / "in.csv", "--to", "csv", "-o", tmp_path / "out", check=True)

    def column(table, name):
        with (tmp_path / "out" / f"{table}.csv").open(newline="") as file:
            return [row[name] for row in csv.DictReader(file)]

    assert column("phases", "name") == [*(f"'{name}" for name in names[:-1]), names[-1]]
    assert column("ranks", "host") == ["'=host"]


@pytest.mark.parametrize("verb", [["export", "--to", "perfetto", "-o"], ["analyze", "--html"]])
def test_the_input_is_never_overwritten_and_a_bad_place_is_named(sample, verb):
    log = next(sample.glob("rank0*"))
    content = log.read_bytes()
    for target, words in ((log, "part of the input"), (log / "below", "cannot write")):
        done = cli(*verb, target, sample)
        assert (done.returncode, words in done.stderr, log.name in done.stderr) == (2, True, True)
    assert log.read_bytes() == content
