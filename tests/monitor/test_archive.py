"""A summary that has been stored gives the report that its windows would."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from testkit.paths import SAMPLES
from testkit.simulated.large import Fault, Job
from testkit.simulated.sweep import FAULTS, Case
from testkit.writers.run_folder import run_folder, sampled_run_folder
from tracecorr.analysis.search.pricing import Spells
from tracecorr.analysis.trends import paces
from tracecorr.loading import Opened
from tracecorr.monitor import windows
from tracecorr.monitor.archive import form, summaries
from tracecorr.monitor.archive.recalled import patterns
from tracecorr.monitor.summary import summarise
from tracecorr.readers.formats.recorded.log import RECORD
from tracecorr.readers.source import Source
from tracecorr_collectors import records


def summarised(folder, width):
    opened = Opened(Source([folder], may_fork=False))
    steps = windows.cut(opened.recording, opened.recording.steps, width)
    return [summarise(opened.window(each)) for each in steps]


def encoded(past, later):
    stored = summaries.stored(summaries.joined(past, later), None)
    return msgspec.json.encode(stored, enc_hook=lambda number: number.item())


def report(past, later, speedup=1.02):
    return summaries.joined(past, later).report(lambda steps, ranks: speedup)


def assert_alike(found):
    """All but the last window are stored, one after the other."""
    past = None
    for each in found[:-1]:
        past = msgspec.json.decode(encoded(past, [each]), type=form.Stored)
    stored, plain = report(past, found[-1:]), report(None, found)
    assert [
        (e.kind, e.cause, e.ranks, e.steps, e.summary, e.evidence) for e in stored.findings
    ] == [(e.kind, e.cause, e.ranks, e.steps, e.summary, e.evidence) for e in plain.findings]
    prices = ([each.lost_s or 0 for each in own.findings] for own in (stored, plain))
    assert next(prices) == pytest.approx(next(prices), rel=1e-4)
    assert (stored.verdict.kind, stored.ledger) == (plain.verdict.kind, plain.ledger)
    assert (stored.ranks, stored.communication) == (plain.ranks, plain.communication)
    return stored


@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_of_fault_is_told_in_the_same_words(tmp_path, fault):
    case = Case(2, "fsdp", 8, 80, "gaussian", fault).costing(0.2)
    run_folder(case.job, tmp_path)
    found = assert_alike(summarised(tmp_path, 20)).findings
    assert [(each.kind, each.cause, each.ranks) for each in found] == [case.answer]


def test_rare_spikes_and_counters_are_kept(tmp_path):
    faults = [Fault(2, "data", 140, at, at + 1) for at in range(10, 160, 25)]
    sampled_run_folder(Job(2, 1, 2, 160, faults), tmp_path)
    (finding,) = assert_alike(summarised(tmp_path, 20)).findings
    assert (finding.ranks, finding.steps) == ([2], [10, 135])


@pytest.mark.parametrize("name", sorted(p.parent.name for p in SAMPLES.glob("*/manifest-*")))
def test_real_recordings_can_be_stored(name):
    steps = Opened(Source([SAMPLES / name])).recording.steps
    assert_alike(summarised(SAMPLES / name, max(len(steps) // 2, 1)))


def test_a_leak_is_found_in_the_stored_levels(tmp_path):
    sampled_run_folder(Job(1, 1, 2, 2400), tmp_path)
    log = next(tmp_path.glob("agent*"))
    rows = np.frombuffer(log.read_bytes(), RECORD)
    used = rows[(rows["kind"] == records.SAMPLE) & (rows["name"] == 0) & (rows["ref"] == 1)].copy()
    used["name"], used["a"] = 99, (1e9 + (used["time"] - used["time"][0]) / 50).view(np.int64)
    name = records.note({"note": "name", "id": 99, "value": "memory_bytes"})
    log.write_bytes(rows.tobytes() + name + used.tobytes())
    assert [e.cause for e in assert_alike(summarised(tmp_path, 800)).findings] == ["host_memory"]


def test_fields_that_a_later_release_adds_are_passed_over(tmp_path):
    def with_more(value, name=""):
        if isinstance(value, list):
            return [with_more(each) for each in value]
        if not isinstance(value, dict) or name.endswith(("phases_s", "counters", "signs")):
            return value
        return {"new": [1], **{key: with_more(each, key) for key, each in value.items()}}

    run_folder(Job(2, 1, 2, 40, [Fault(3, "data", 20)]), tmp_path)
    content = encoded(None, summarised(tmp_path, 20)[:1])
    later = json.dumps(with_more(json.loads(content)))
    assert msgspec.json.decode(later, type=form.Stored) == msgspec.json.decode(
        content, type=form.Stored
    )


def test_a_summary_stops_growing(tmp_path, monkeypatch):
    def moved(by):
        steps, pace = range(window.steps.start + by, window.steps.stop + by), window.paces
        (seen,) = window.sightings
        ends = [(step, step) for step in steps[::2]]
        loss = replace(seen.loss, spells=Spells(len(ends), ends, 2))
        return replace(
            window,
            steps=steps,
            sightings=[seen._replace(loss=loss, window=steps)],
            paces=replace(pace, first=pace.first + by, last=pace.last + by),
            spikes=[],
            chores=[],
        )

    monkeypatch.setattr(paces, "MOST_BLOCKS", 64)
    monkeypatch.setattr(summaries, "MOST_WINDOWS", 8)
    monkeypatch.setattr(summaries.sightings, "MOST_OF_A_FINDING", 2)
    run_folder(Job(2, 1, 2, 60, [Fault(3, "data", 20)]), tmp_path)
    window, past, sizes = summarised(tmp_path, 20)[1], None, []
    for first in range(0, 8000, 1000):
        content = encoded(past, [moved(by) for by in range(first, first + 1000, 20)])
        past = msgspec.json.decode(content, type=form.Stored)
        sizes.append(len(content))
    assert max(sizes[4:]) < 1.1 * max(sizes[:4])
    (finding,) = report(past, [moved(8000)], speedup=None).findings
    assert (finding.steps, finding.ranks) == ([20, 8038], [3])
    assert finding.lost_s == pytest.approx(401 * window.sightings[0].loss.lost_s)
    assert np.sum(past.blocks.series[0].sums) == 8000


def test_the_patterns_that_summaries_name_are_still_known():
    """A stored finding is joined with a fresh one by the name of its evidence's type."""
    stored = """
        ExposedTransfers InputBound Jitter LateRanks LoadImbalance Pickling PoorOverlap Restarts
        SlowEpochStarts SlowHost SlowNetwork SlowTransfers SmallCollectives Stall Straggler Turns
        UnevenLengths UnevenPipeline UnexplainedSteps Waiting WorkerRestarts
    """
    assert set(stored.split()) <= set(patterns())
