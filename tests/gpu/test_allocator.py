"""torch's own caching allocator, on a stand-in GPU of 40 GiB."""

import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import TRACECORR, execute
from testkit.real import gpus
from tracecorr.readers.formats.recorded.launches import exit_file
from tracecorr.readers.formats.recorded.log import Log

pytestmark = pytest.mark.cuda


def crash(bed, folder, job):
    with pytest.raises(RuntimeError, match="out of memory"):
        bed.run_into(folder, 1, f"{job} --rank 0")
    # As its launcher would, but the bed's goes on to other jobs.
    exit_file(Log(next(folder.glob("rank*.tclog")))).write_text('{"status": 1}')
    finding = tracecorr.analyze(folder).findings[0]
    assert (finding.kind, finding.cause, finding.ranks) == ("crash", "out_of_memory", [0])
    return finding


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ("keeps-outputs --since 0 --steps 80", "Its memory had crept up by"),
        ("long-batch", "It came with the largest batch yet, 40.0x the mean."),
        ("fragments", "Its memory was fragmented"),
        ("mallocs", "Another process, or a library outside torch's allocator, holds 30.1 GB."),
        ("never-fits --since 0", "It never fitted"),
        ("never-fits", "The recording does not show why."),
    ],
)
def test_a_crash_has_its_line_and_only_its_own_reason(stand_in, tmp_path, job, reason):
    finding = crash(stand_in, tmp_path, job)
    where, why = finding.summary.split(". ", 1)
    assert "_layouts.py:" in where
    assert "asking for" in where
    assert why.startswith(reason)
    assert ". " not in why


def test_the_oldest_torch_words_its_error_alike(oldest, tmp_path):
    assert (
        "asking for 15.0 GB. Its memory was fragmented"
        in crash(oldest, tmp_path, "fragments").summary
    )


@pytest.mark.parametrize("name", [gpus.NEWEST, gpus.OLDEST])
def test_a_job_that_catches_the_error_goes_on_and_keeps_its_peak(beds, tmp_path, name):
    beds(name).run_into(tmp_path, 1, "catches --rank 0 --since 4 --steps 24")
    run = tracecorr.load(tmp_path)
    report = tracecorr.analyze(run)
    assert "crash" not in [each.kind for each in report.findings]
    assert [each.count for each in report.warnings if each.code == "out_of_memory_caught"] == [3]
    last = run.to_pandas("counters").groupby("name", observed=True)["value"].last()
    names = ("allocated", "after_forward", "peak", "reserved", "capacity")
    levels = [last[f"cuda_{each}_bytes"] for each in names]
    assert 0 < levels[0] < levels[1] < levels[2] <= levels[3] < levels[4] == 40 << 30


def test_a_rank_that_is_slow_from_retries(stand_in):
    _, run = stand_in.run("retries --steps 40 --since 16", STANDIN_FREE_US="5000")
    report = tracecorr.analyze(run)
    assert (report.findings[0].cause, report.findings[0].ranks) == ("allocator_retries", [2])
    assert "allocator_retries" in codes(report)


@pytest.mark.parametrize(("allocator", "read"), [("async", True), ("pluggable", False)])
def test_other_allocators(oldest, tmp_path, allocator, read):
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"} if read else {}
    done = execute(
        *TRACECORR, "run", "-o", tmp_path, "--no-report", "--",
        *gpus.python(gpus.OLDEST), gpus.JOB.with_name("other_allocator.py"), allocator,
        env=settings, check=True,
    )  # fmt: skip
    assert "probe is off" not in done.stderr
    run = tracecorr.load(tmp_path)
    assert len(run.steps) == 3
    assert ("cuda_allocated_bytes" in run.counters["name"].to_pylist()) == read
