"""Every release must open a run of format version 2. Never record or edit runs/format-2 again.

It is simulated: FSDP2 on two ranks of the stand-in GPU, with hosts that never wait for it, and
rank 1's GPU 1.5 times slower. A last all-reduce is awaited only by torch.cuda.synchronize.
"""

import hashlib

import pytest

import tracecorr
from testkit.answers import named
from testkit.paths import ROOT

FOLDER = ROOT / "tests" / "runs" / "format-2"


def test_the_folder_is_as_it_was_recorded():
    content = b"".join(file.name.encode() + file.read_bytes() for file in sorted(FOLDER.iterdir()))
    assert hashlib.sha256(content).hexdigest()[:16] == "ea612adf2338ee2a"


def test_it_opens_whole():
    run = tracecorr.load(FOLDER)
    rows = [len(table) for table in (run.steps, run.phases, run.communications, run.counters)]
    assert (rows, run.status, run.warnings) == ([24, 263, 148, 134], "completed", ())
    table = run.to_pandas("communications")
    assert table["matched"].all()
    assert table["await_end_ns"].notna().all()
    assert table["on_side_stream"].sum() == 144
    assert run.ranks["gpu_uncertainty_ns"].null_count == 0


def test_the_planted_fault_is_named():
    report = tracecorr.analyze(tracecorr.load(FOLDER))
    assert named(report) == [([1], "backward")]
    assert report.findings[0].speedup_if_fixed == pytest.approx(1.49, abs=0.01)
