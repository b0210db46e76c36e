"""Why a rank ran out of GPU memory, from synthetic messages and histories."""

import json
import sys

import numpy as np
import pytest

import tracecorr
from testkit.commands import TRACECORR, execute
from tracecorr.analysis.failures.places import Place
from tracecorr.monitor.windows import analysed
from tracecorr.readers.formats.recorded.allocator import failed_allocation
from tracecorr.readers.source import Source
from tracecorr.reports.failures.out_of_memory import describe
from tracecorr_collectors.past import Past

GIB = 2**30
NO_REASON = "The recording does not show why."


def message(request=2, free=1, allocated=76, cached=0.5, more=""):
    return (
        f"CUDA out of memory. Tried to allocate {request:.2f} GiB. GPU 0 has a total capacity of "
        f"80.00 GiB of which {free:.2f} GiB is free. {more}Of the allocated memory "
        f"{allocated:.2f} GiB is allocated by PyTorch, and {cached * 1024:.2f} MiB is reserved by "
        "PyTorch but unallocated."
    )


def why(text=None, steps=500, level=lambda step: 40, length=lambda step: 512, padded=None):
    past = Past()
    for step in range(steps + 1):
        past.shapes.saw((8, int(length(step))))
        if padded:
            past.lengths.saw((padded(step),))
        if step < steps:
            past.step_ended(step + 1)
            past.held(int(level(step) * GIB))
    note = json.loads(json.dumps({"memory": {"message": text or message(), **past.noted()}}))
    assert len(note["memory"]["allocated"]) < 150
    return describe("Rank 0", failed_allocation(note), Place()).summary.split(". ", 1)[1]


@pytest.mark.parametrize("steps", [12, 500, 20_000])
def test_creep(steps):
    assert why(steps=steps, level=lambda at: 30 + 30 * at / steps).startswith(
        "Its memory had crept"
    )


@pytest.mark.parametrize("since", [250, 480])
def test_one_rise_that_stays_is_no_creep(since):
    assert why(level=lambda step: 30 + 20 * (step > since)).startswith("What it keeps")


@pytest.mark.parametrize("steps", [30, 500])
def test_levels_that_follow_the_batches_have_not_grown(steps):
    for seed in range(20):
        level = np.random.default_rng(seed).uniform(30, 40, steps)
        assert why(steps=steps, level=level.__getitem__) == NO_REASON


@pytest.mark.parametrize(
    ("long", "said"),
    [
        ({500: 2048}, "It came with the largest batch yet, 4.0x the mean."),
        ({499: 2048}, "It came right after it fetched the largest batch yet, 4.0x the mean."),
        ({100: 2048, 500: 2048}, NO_REASON),
        ({500: 520}, NO_REASON),
    ],
)
def test_a_long_batch_is_larger_than_all_that_fitted(long, said):
    assert why(length=lambda step: long.get(step, 512)) == said


def test_a_longer_batch_of_as_many_tokens():
    assert "the longest batch yet, 8.0x" in why(padded=lambda step: 4096 if step == 500 else 512)


OWN = "Including non-PyTorch memory, this process has 48.00 GiB memory in use. "
OTHER = "Process 77 has 31.00 GiB memory in use. "


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (message(allocated=46, more=OTHER + OWN), "Another process holds 33.3 GB of that GPU."),
        # In a container, the rank is listed under the host's pid.
        (message(more="Process 9 has 79.00 GiB memory in use. "), NO_REASON),
        (
            message(allocated=46, more=OTHER + "Process 9 has 48.00 GiB memory in use. "),
            "Another process holds 33.3",
        ),
        (message(allocated=66, cached=11), "Its memory was fragmented"),
        (message(request=20, allocated=66, cached=11), NO_REASON),
        (message(request=0.1, free=0), NO_REASON),
        (message(request=300), "That alone is more than the 85.9 GB"),
        (message(free=20, allocated=39, more="40.00 GiB allowed; "), NO_REASON),
        ("CUDA error: out of memory", NO_REASON),
        ("Allocation on device ", NO_REASON),
    ],
)
def test_what_the_message_shows(text, said):
    assert why(text).startswith(said)


def test_only_a_job_that_had_just_begun_never_fitted():
    assert "its first step" in why(steps=0)
    assert "its second step" in why(steps=1)
    assert why(steps=2) == NO_REASON
    stepless = {"memory": {"message": message(), "steps": 0, "batches": 5000}}
    assert NO_REASON in describe("Rank 0", failed_allocation(stepless), Place()).summary


@pytest.mark.parametrize("memory", [None, 7, {"message": "", "allocated": [[-1, "x"]]}])
def test_an_older_or_damaged_note_still_has_its_message(memory):
    assert failed_allocation({"text": message(), "memory": memory}).request == 2 * GIB
    assert failed_allocation({"text": "Ray: the node is out of memory", "memory": memory}) is None


JOB = """
import gc, sys, time, tracecorr
loop = next(each for each in gc.get_objects() if type(each).__name__ == "Loop")
def forward():
    raise RuntimeError(sys.argv[1])
for step in range(200):
    with tracecorr.phase("forward"):
        time.sleep(0.002)
    tracecorr.step()
    loop.past.held((30 << 30) + (step << 27))  # as the allocator's probe would
try:
    forward()
except RuntimeError as error:
    raise ValueError("the step failed") from error
"""


def test_the_last_steps_alone_tell_of_the_creep(tmp_path):
    (script := tmp_path / "train.py").write_text(JOB)
    folder, alert = tmp_path / "run", tmp_path / "alert.json"
    options = ["-o", folder, "--no-report", "--on-finding", f"cat >> {alert}"]
    assert execute(*TRACECORR, "run", *options, "--", sys.executable, script, message()).returncode
    told = [json.loads(line)["finding"] for line in alert.read_text().splitlines()]
    summaries = [
        *(each["summary"] for each in told if each["kind"] == "crash"),
        tracecorr.analyze(folder).findings[0].summary,
        tracecorr.analyze(tracecorr.load(folder, steps="190:")).findings[0].summary,
        analysed(Source([folder]), window_steps=32).report.findings[0].summary,
    ]
    assert summaries == 4 * summaries[:1]
    assert f"at forward ({script}:5), asking for 2.15 GB. Its memory had crept" in summaries[0]
