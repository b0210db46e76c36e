import json
import random
import shutil
import struct

import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.commands import cli, report_json
from testkit.paths import SAMPLES


def log_of(folder, rank):
    return next(folder.glob(f"rank{rank}-*"))


def assert_refused(path, *words):
    done = cli("analyze", path, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert len(done.stderr.splitlines()) == 1
    assert all(str(word) in done.stderr for word in words)


def test_a_missing_path(tmp_path):
    assert_refused(tmp_path / "nowhere", tmp_path / "nowhere", "No such file")


def test_an_empty_folder(tmp_path):
    assert_refused(tmp_path, tmp_path, "empty")


def test_an_unknown_file(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert_refused(tmp_path / "notes.txt", "notes.txt", "tracecorr run")


def test_a_newer_log(sample):
    with log_of(sample, 1).open("r+b") as file:
        file.seek(16)
        file.write(struct.pack("<I", 99))
    assert_refused(sample, log_of(sample, 1), "version 99", "upgrade")


def test_a_newer_manifest(sample):
    path = next(sample.glob("manifest-*"))
    path.write_text(
        json.dumps({**json.loads(path.read_text()), "format_version": 99}, sort_keys=True)
    )
    assert_refused(sample, path, "version 99")


@pytest.mark.parametrize("filler", [b"", bytes(4096 + 7)], ids=["cut", "reserved space"])
def test_a_torn_last_record(sample, filler):
    path = log_of(sample, 1)
    path.write_bytes(path.read_bytes()[:-7] + filler)
    report = tracecorr.analyze(tracecorr.load(sample))
    assert "truncated_file" in codes(report)
    assert named(report) == [([2], "data")]


def test_one_unreadable_log_does_not_lose_the_rest(sample):
    log_of(sample, 0).write_bytes(b"")
    report = tracecorr.analyze(tracecorr.load(sample))
    assert {"unreadable_file", "missing_ranks"} <= codes(report)
    assert named(report) == [([2], "data")]


def test_renamed_and_copied_files_read_the_same(sample):
    expected = report_json(sample)
    log_of(sample, 3).rename(sample / "renamed")
    shutil.copy(log_of(sample, 1), sample / "copy of rank 1.tclog")
    (sample / "._rank0.tclog").write_bytes(b"resource fork")
    (sample / "train.log").write_text("epoch 1")
    assert report_json(sample, sample) == expected


@pytest.mark.parametrize("seed", range(40))
def test_random_damage_gives_a_report_or_a_message(sample, seed):
    choose = random.Random(seed)
    path = log_of(sample, choose.randrange(4))
    content = bytearray(path.read_bytes())
    for _ in range(choose.choice([1, 10, 300])):
        content[choose.randrange(len(content))] = choose.randrange(256)
    path.write_bytes(content[: choose.choice([None, choose.randrange(len(content))])])
    try:
        report = tracecorr.analyze(tracecorr.load(sample))
    except tracecorr.InputError as error:
        assert path.name in str(error)
    else:
        assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["schema"] == 1


@pytest.mark.parametrize("value", ["-1", "101", "nan", "much"])
def test_an_impossible_threshold(value):
    done = cli("analyze", SAMPLES / "ddp-healthy", "--fail-above", value)
    assert done.returncode == 2
    assert "percentage" in done.stderr
