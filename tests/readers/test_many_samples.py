"""However long the agents sampled, only so much of it is held."""

import numpy as np
import pytest

import tracecorr
from testkit.simulated.large import Job
from testkit.writers.run_folder import sampled_run_folder
from tracecorr.readers.formats.recorded import agents
from tracecorr.readers.formats.recorded.index import RECORD
from tracecorr_collectors import records


def details(run):
    return [each.details for each in run.warnings if each.code == "counters_thinned"]


def test_thinned_counters_keep_their_totals_and_means(tmp_path, monkeypatch):
    sampled_run_folder(Job(1, 1, 4, 1500), tmp_path)
    full = tracecorr.load(tmp_path)
    monkeypatch.setattr(agents, "TRAINING_BYTES", 200_000)
    thin = tracecorr.load(tmp_path)
    assert (details(full), details(thin)) == ([], [("to one sample in 4 during the steps",)])
    assert len(thin.counters) == pytest.approx(len(full.counters) / 4, rel=0.02)
    own, true = (tracecorr.analyze(run).ranks[2].step_counters for run in (thin, full))
    assert own["gpu_energy_j"] == pytest.approx(true["gpu_energy_j"], rel=1e-4)
    assert own == pytest.approx(true, rel=0.005)


def test_a_long_wait_after_the_last_step_costs_the_steps_no_sample(tmp_path, monkeypatch):
    sampled_run_folder(Job(1, 1, 4, 200), tmp_path)
    before, log = tracecorr.load(tmp_path), next(tmp_path.glob("agent*"))
    rows = np.frombuffer(log.read_bytes(), RECORD)
    samples = rows[rows["kind"] == records.SAMPLE]
    later = np.tile(samples, 50)
    later["time"] += np.arange(1, 51).repeat(len(samples)) * (np.ptp(samples["time"]) + 10**8)
    later["a"].view("<f8")[-5000] = np.nan
    log.write_bytes(rows.tobytes() + later.tobytes())
    monkeypatch.setattr(agents, "IDLE_BYTES", 200_000)
    run = tracecorr.load(tmp_path)
    assert "before and after the steps" in details(run)[0][0]
    assert len(run.counters) < 5 * len(before.counters)
    assert run.counters["value"].null_count == 1
    assert set(before.counters["raw_time_ns"].to_pylist()) < set(
        run.counters["raw_time_ns"].to_pylist()
    )
