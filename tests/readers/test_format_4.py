"""Every release must open a run of format version 4. Never record or edit runs/format-4 again.

It is tests/scripts/dropping.py, with a wrapper for each of two ranks and `--max-disk 600kB`. The
ranks' logs are sealed, and have lost their first steps. The folders in its stacks were renamed.
"""

import hashlib

import pytest

import tracecorr
from testkit.answers import codes
from testkit.paths import ROOT

FOLDER = ROOT / "tests" / "runs" / "format-4"


def test_the_folder_is_as_it_was_recorded():
    files = sorted(file for file in FOLDER.rglob("*") if file.is_file())
    content = b"".join(file.name.encode() + file.read_bytes() for file in files)
    assert hashlib.sha256(content).hexdigest()[:16] == "410858d117f545aa"


def test_the_steps_that_are_left_open_whole():
    run = tracecorr.load(FOLDER)
    rows = [len(table) for table in (run.steps, run.phases, run.communications)]
    assert (rows, run.status) == ([756, 1512, 756], "completed")
    assert codes(run) == {"detail_dropped", "steps_chosen"}


def test_the_report_has_the_steps_that_were_dropped():
    report = tracecorr.analyze(FOLDER)
    (straggler,) = (each for each in report.findings if each.kind == "straggler")
    assert (straggler.cause, straggler.ranks) == ("data_loading", [1])
    assert (straggler.steps, straggler.lost_s) == ([100, 1399], pytest.approx(12.04, abs=0.3))
    assert "100-1399" in straggler.summary
    assert [report.job.steps, *(each.matched_collectives for each in report.ranks)] == [1400] * 3
    assert report.ledger.wall_s == pytest.approx(38.952, abs=0.01)
    assert codes(report) - {"collector_overhead"} == {"detail_dropped", "read_in_windows"}
