"""Synthetic timelines, written as Horovod's coordinator writes them, and the public ones."""

import json
import random

import pytest

import tracecorr
from helpers import codes, corpus

FUSED = [["dense_1", "dense_0"], ["conv"]]
EPOCH = {"start_time_since_epoch_in_micros": 1_700_000_000_000_000}


def events(slow_us=0, steps=20, cached=False):
    noise, now = random.Random(1), 0
    pids = {name: at + 1 for at, name in enumerate(name for each in FUSED for name in each)}
    yield {"name": "process_name", "ph": "M", "pid": 0, "args": EPOCH}
    for name, pid in pids.items():
        yield {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": name}}
    for step in range(steps):
        for at, names in enumerate(FUSED):
            due = now + 60_000 + 30_000 * at
            ready = sorted((due + noise.randrange(900) + slow_us * (r == 2), r) for r in range(4))
            own, last = [pids[name] for name in names], ready[-1][0]
            for pid in own:
                yield {"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": ready[0][0], "pid": pid}
                for time, rank in () if cached and step else ready:
                    yield {"ph": "X", "name": str(rank), "ts": time, "pid": pid, "dur": 0}
                yield {"ph": "E", "ts": last, "pid": pid}
            for name in ("ALLREDUCE", "NCCL_ALLREDUCE"):
                yield from ({"ph": "B", "name": name, "ts": last + 9, "pid": pid} for pid in own)
            for args in ({}, {"dtype": "float32", "shape": "[10, 100]"}):
                yield from ({"ph": "E", "ts": last + 4000, "pid": p, "args": args} for p in own)
        now = last + 4000


def write(path, **options):
    """Never closed, as by the older releases."""
    path.write_text("[\n" + "".join(json.dumps(each) + ",\n" for each in events(**options)))
    return path


def test_the_rank_that_is_ready_last_is_named(tmp_path):
    report = tracecorr.analyze(tracecorr.load(write(tmp_path / "t.json", slow_us=20_000)))
    [finding] = report.findings
    assert (finding.ranks, report.job.steps) == ([2], 19)
    assert finding.speedup_if_fixed == pytest.approx(114.5 / 94.8, rel=0.02)
    assert {each.bytes for each in report.communication} == {4000, 8000}


def test_an_even_job_is_healthy_however_it_was_saved(tmp_path):
    plain = tracecorr.analyze(tracecorr.load(write(tmp_path / "t.json")))
    assert plain.verdict.kind == "healthy"
    (pretty := tmp_path / "pretty").write_text(json.dumps(list(events()), indent=2), "utf-16")
    assert tracecorr.analyze(tracecorr.load(pretty)) == plain


def test_the_response_cache_hides_who_was_ready(tmp_path):
    run = tracecorr.load(write(tmp_path / "t.json", slow_us=20_000, cached=True))
    assert "ready_times_missing" in codes(run)
    assert tracecorr.analyze(run).verdict.kind == "cannot_tell"


def test_damage_is_counted(tmp_path):
    text = write(tmp_path / "t.json", slow_us=20_000).read_text()
    text = text.replace('{"ph": "B", "name": "NEG', '{"ph": "B" "name": "NEG', 1)
    (tmp_path / "t.json").write_text(text[:-500])
    report = tracecorr.analyze(tracecorr.load(tmp_path))
    assert {"truncated_file", "damaged_records"} <= codes(report)
    assert report.findings[0].ranks == [2]


def test_public_timelines():
    for file in corpus("horovod").rglob("*.json"):
        if "NEGOTIATE" in file.read_text():
            run = tracecorr.load(file)
            assert 4 in run.ranks["rank"].to_pylist()
            assert tracecorr.analyze(run).verdict.kind == "cannot_tell"
        else:
            with pytest.raises(tracecorr.InputError, match="never says when a rank was ready"):
                tracecorr.load(file)
