"""A job that receives from any rank is read in windows too."""

import numpy as np
import pytest

import tracecorr
from testkit.simulated.large import Fault, Job
from testkit.writers.run_folder import run_folder
from testkit.writers.segments import segmented
from tracecorr.loading import Opened
from tracecorr.monitor import windows
from tracecorr.readers.formats.recorded import dropping, scan
from tracecorr.readers.formats.recorded.index import BLOCK, RECORD
from tracecorr.readers.source import Source
from tracecorr_collectors import records


def from_any(folder, job, late_steps=0):
    """Most receives name no source, and a few of those are awaited up to so many steps late."""
    run_folder(job, folder)
    random = np.random.default_rng(0)
    for rank in range(job.ranks):
        log = folder / f"rank{rank}.tclog"
        rows = np.frombuffer(log.read_bytes(), RECORD).copy()
        names = [n for n, action in enumerate(job.actions(rank), 1) if action.name == "recv"]
        wild = (rows["kind"] == records.ISSUE) & np.isin(rows["name"], names)
        wild &= random.random(len(rows)) < 0.7
        waits = np.flatnonzero(
            (rows["kind"] == records.AWAIT) & np.isin(rows["ref"], rows["ref"][wild])
        )
        rows["b"][waits], rows["b"][wild] = rows["b"][wild], -1
        late = waits[::7]
        ends = rows["time"][rows["kind"] == records.STEP]
        delay = random.integers(late_steps + 1, size=len(late)) * (ends[1] - ends[0])
        for field in ("time", "a"):
            rows[field][late] += delay * (rows["time"][late] + delay < ends[-1])
        body = rows[np.flatnonzero(rows["kind"] == records.NOTE)[-1] + 1 :]
        body[:] = body[np.argsort(body["time"], kind="stable")]
        log.write_bytes(rows.tobytes())


def test_windows_match_every_message_and_name_the_rank(tmp_path):
    from_any(tmp_path, Job(1, 3, 2, 400, [Fault(3, "forward", 12)]))
    whole = tracecorr.analyze(tracecorr.load(tmp_path))
    parts = windows.analysed(Source([tmp_path], may_fork=False), 100).report
    assert [each.code for each in parts.warnings] == ["read_in_windows"]
    assert [each.ranks for each in parts.findings] == [[3]]
    assert [r.matched_collectives for r in parts.ranks] == [r.collectives for r in whole.ranks]


@pytest.mark.parametrize("late_steps", [3, 300])
@pytest.mark.parametrize("grows", [False, True])
def test_a_receive_that_is_awaited_late_keeps_its_turn(tmp_path, monkeypatch, late_steps, grows):
    def turns(recording):
        table = recording.read(opened.source).communications
        names = "rank", "start_ns", "peer", "tag", "seq"
        return set(zip(*(table[name].to_pylist() for name in names), strict=True))

    monkeypatch.setattr(scan, "CHUNK", 2 * BLOCK)
    from_any(tmp_path, Job(1, 3, 1, 1200), late_steps)
    log = tmp_path / "rank1.tclog"
    content, opened = log.read_bytes(), Opened(Source([tmp_path], may_fork=False))
    for size in [*range(50_016, len(content), 50_016), None] if grows else ():
        log.write_bytes(content[:size])
        opened = opened.again()
    whole = turns(opened.recording)
    for first in range(0, 1200, 75):
        part = turns(opened.recording.around(range(first, first + 75)))
        assert len(part) >= 75 * 8
        assert part <= whole


def test_a_receive_that_is_pending_when_its_records_are_dropped_keeps_its_turn(tmp_path):
    def turns(opened):
        table = opened.recording.around(range(2300, 2400)).read(opened.source).communications
        return [table[name].to_pylist() for name in ("rank", "start_ns", "peer", "tag", "seq")]

    from_any(tmp_path, Job(1, 3, 1, 2400), late_steps=1000)
    segmented(tmp_path)
    before = Opened(Source([tmp_path], may_fork=False))
    whole = turns(before)
    assert dropping.drop(before.recording.ranks[1].around(range(2200, 2400)))
    assert turns(before.again()) == turns(Opened(before.source)) == whole
