"""Under a limit, old steps lose their detail, and the report stays that of the whole run."""

import gzip
import os
import shutil

import numpy as np
import pytest

import tracecorr
from testkit.simulated.large import Fault, Job
from testkit.writers.attempts import Attempt
from testkit.writers.run_folder import run_folder, sampled_run_folder
from testkit.writers.segments import Segments, segmented
from tracecorr.errors import InputError
from tracecorr.loading import Opened
from tracecorr.monitor import trimming, windows
from tracecorr.monitor.trimming import Trimmer
from tracecorr.readers.formats.recorded import abridged, stored
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.source import Source
from tracecorr_collectors import records
from tracecorr_collectors.storage import sealing

STEPS, LIMIT = 1800, 2_500_000
# The fault spans the border between what is dropped and what is kept.
JOB = Job(1, 2, 2, STEPS, [Fault(3, "forward", 12, 300, 1700)])


@pytest.fixture(autouse=True, scope="module")
def small_windows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "steps_a_window", lambda recording: 384)
        yield


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    sampled_run_folder(JOB, folder)
    return folder


@pytest.fixture(scope="module")
def expected(plain):
    return analysed(plain)


@pytest.fixture
def folder(plain, tmp_path):
    Segments(plain, tmp_path / "run").up_to(1)
    return tmp_path / "run"


def trim(folder, limit=LIMIT):
    trimmer = Trimmer(folder, limit)
    while trimmer.used() > trimming.LOW * limit and trimmer.trim():
        pass
    return trimmer.open().first_kept_step


def analysed(folder, **how):
    return windows.analysed(Source([folder], may_fork=False, **how)).report


def told(report):
    return [(each.summary, round(each.lost_s or 0, 3)) for each in report.findings]


def figures(report):
    entries = [each.seconds for each in report.ledger.entries]
    return [report.job.steps, *entries, *(each.matched_collectives for each in report.ranks)]


def said(result):
    return {each.code: each.message for each in result.warnings}


def assert_whole(report, expected):
    assert told(report) == told(expected)
    assert figures(report) == pytest.approx(figures(expected))
    assert set(said(report)) <= {"read_in_windows", "detail_dropped"}


def test_a_growing_run_keeps_to_its_limit_and_to_its_report(plain, expected, tmp_path):
    folder, limit = tmp_path / "run", 1_500_000 + LIMIT
    logs, trimmer, follower = Segments(plain, folder), Trimmer(folder, limit), None
    (folder / "model.pt").write_bytes(bytes(2 * limit))
    for share in np.linspace(0.2, 1, 5):
        logs.up_to(share)
        while trimmer.used() > trimming.HIGH * limit and trimmer.trim():
            pass
        assert trimmer.used() < limit
        follower = follower.again() if follower else Opened(Source([folder], may_fork=False))
    kept, report = follower.recording.first_kept_step, analysed(folder)
    assert 300 < kept < 1700
    assert_whole(report, expected)
    assert f"steps 0-{kept - 1}, and the report has their summary" in said(report)["detail_dropped"]
    assert (folder / "model.pt").stat().st_size == 2 * limit
    # One that has followed it all along reads what one that opens it now does, and what was there.
    steps = f"{kept}:{kept + 50}"
    runs = [tracecorr.load(each, steps=steps) for each in (plain, folder)]
    runs.append(follower.window(range(kept, kept + 50)))
    for table in ("steps", "phases", "communications", "counters"):
        assert len({str(getattr(run, table).to_pydict()) for run in runs}) == 1
    assert "detail_dropped" not in said(runs[1])


def test_dropped_steps_are_refused_or_left_out_with_a_word(folder):
    kept = trim(folder)
    with pytest.raises(InputError, match=f"steps 0-{kept - 1} have lost .* steps {kept}-1799"):
        tracecorr.load(folder, steps="100:200")
    for how in ({}, {"steps": "100:"}):
        run = tracecorr.load(folder, **how)
        assert len(run.steps) == 4 * (STEPS - kept)
        assert set(said(run)) == {"detail_dropped", "steps_chosen"}
    assert analysed(folder, steps="100:").job.steps == STEPS - kept
    assert analysed(folder, last="1d").job.steps == STEPS
    assert "detail_dropped" not in said(analysed(folder, last="2s"))
    shown = windows.analysed(Source([folder], may_fork=False))
    assert shown.life.windows[0].start == kept


def test_the_ends_that_a_hang_is_judged_by_can_be_read(folder, tmp_path, monkeypatch):
    trim(folder)
    monkeypatch.setattr(abridged, "END_BYTES", 1 << 17)
    (tmp_path / "ends").mkdir()
    abridged.gather(folder, "rank", [], tmp_path / "ends")
    run = tracecorr.load(tmp_path / "ends")
    assert (run.world_size, max(run.steps["step"].to_pylist())) == (4, STEPS - 1)
    assert not {"damaged_records", "detail_dropped", "missing_ranks"} & set(said(run))


def test_a_kill_at_any_change_to_the_folder_loses_nothing(expected, folder, monkeypatch):
    class KilledError(BaseException):
        pass

    def fatal(function):
        def call(*arguments):
            if os.path.exists(arguments[0]) and str(folder) in str(arguments[0]):
                done.append(function(*arguments))
                if len(done) % 4 == 1:
                    raise KilledError
            return

        return call

    done, kills = [], 0
    while True:
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(os, name, fatal(getattr(os, name)))
            try:
                trim(folder)
                break
            except KilledError:
                kills += 1
        assert_whole(analysed(folder), expected)
    assert kills > 2


@pytest.mark.parametrize("ask, reads", [(analysed, 3), (analysed, 40), (tracecorr.load, 14)])
def test_a_reader_that_is_overtaken_begins_again(expected, folder, monkeypatch, ask, reads):
    def read(*arguments):
        calls.append(None)
        if len(calls) == reads:
            kept.append(trim(folder))
        return original(*arguments)

    calls, kept, original = [], [], stored.read
    monkeypatch.setattr(stored, "read", read)
    found = ask(folder)
    assert kept[0] > 300
    if ask is analysed:
        assert_whole(found, expected)
    else:
        assert set(said(found)) == {"detail_dropped", "steps_chosen"}
        assert len(found.steps) == 4 * (STEPS - kept[0])


def test_nothing_goes_if_the_summary_cannot_be_written(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    before = sorted(folder.rglob("*"))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        trim(folder)
    assert sorted(folder.rglob("*")) == before


def test_nothing_goes_from_a_folder_that_lacks_other_hosts(folder):
    (folder / "rank3.tclog").unlink()
    before = sorted(folder.rglob("*"))
    assert (trim(folder), sorted(folder.rglob("*"))) == (0, before)
    assert "only 3 of 4 ranks" in trimming.obstacle(Trimmer(folder, LIMIT).open())


def test_a_lost_summary_leaves_a_report_on_the_rest(folder):
    kept = trim(folder)
    (file,) = folder.rglob("*.tcsum")
    content = gzip.decompress(file.read_bytes())
    for damaged in (
        file.read_bytes()[:-9],
        gzip.compress(content.replace(b'"first":[', b'"first":[1,')),
    ):
        file.write_bytes(damaged)
        report = analysed(folder)
        assert (report.job.steps, "damaged" in said(report)["unreadable_file"]) == (
            STEPS - kept,
            True,
        )
    file.write_bytes(gzip.compress(b'{"version": 99}'))
    with pytest.raises(InputError, match="upgrade tracecorr"):
        analysed(folder)
    file.unlink()
    assert "is missing" in said(analysed(folder))["unreadable_file"]
    with pytest.raises(InputError, match="is gone"):
        trim(folder, 1)


def test_an_agent_that_fills_the_disk_alone_is_trimmed(tmp_path):
    sampled_run_folder(
        Job(1, 1, 2, 600, [Fault(rank, "forward", 500) for rank in (0, 1)]), tmp_path
    )
    segmented(tmp_path)
    expected, kept = analysed(tmp_path), trim(tmp_path, 1_000_000)
    assert [file.parent.name for file in tmp_path.rglob("*.tchead")] == ["agent0.tcparts"]
    assert kept > 0
    assert figures(analysed(tmp_path)) == pytest.approx(figures(expected), abs=0.01)


def test_earlier_attempts_go_first_and_stay_in_the_ledger(tmp_path, monkeypatch):
    def train(attempt, steps, first):
        for at in range(0, steps, 100):
            attempt.train(100, numbered_from=first + at)
            # Records that no analysis reads, so that a few steps fill some segments.
            for log in attempt.logs:
                log.append(
                    records.RECORD.pack(round((attempt.now[0] + 1000) * 1e9), *[0] * 5, 14) * 5000
                )
            if at in (100, 300):
                attempt.spend(20, "checkpoint")
        return attempt

    first = Attempt(ranks=2, TORCHELASTIC_RESTART_COUNT="0").spend(30).join()
    ended = train(first, 900, 0).crash(tmp_path, 1)
    second = Attempt(ended + 100, ranks=2, TORCHELASTIC_RESTART_COUNT="1").spend(30).join()
    train(second, 900, 400).finish(tmp_path)
    segmented(tmp_path)
    monkeypatch.setattr(windows, "steps_a_window", lambda recording: 300)
    expected = {attempt: analysed(tmp_path, attempt=attempt) for attempt in (None, 0, 1)}
    assert "did 500 steps twice" in expected[None].findings[0].evidence[0]
    for limit, trimmed in ((7_000_000, [True, False]), (2_000_000, [True, True])):
        trim(tmp_path, limit)
        logs = sorted(map(Log, tmp_path.glob("rank0*.tclog")), key=lambda log: log.started_ns)
        assert [log.first_kept_step > 0 for log in logs] == trimmed
        for attempt, whole in expected.items():
            report = analysed(tmp_path, attempt=attempt)
            assert told(report) == told(whole)
            assert figures(report) == pytest.approx(figures(whole), abs=0.01)


def test_packed_and_sealed_logs_are_trimmed_too(tmp_path):
    run_folder(Job(1, 2, 1, 1500, [Fault(1, "forward", 12)]), tmp_path)
    expected = analysed(tmp_path)
    segmented(tmp_path, packed=True)
    sealing.seal(str(tmp_path / "rank0.tclog"))
    assert trim(tmp_path, 400_000) > 0
    sealing.seal(str(tmp_path / "rank1.tclog"))
    assert figures(analysed(tmp_path)) == pytest.approx(figures(expected))
    shutil.rmtree(stored.parts(tmp_path / "rank1.tclog"))
    assert "rank1.tcparts, which is missing" in said(tracecorr.load(tmp_path))["unreadable_file"]
