"""Counters and losses, summed by step, phase and epoch."""

import dataclasses

import numpy as np
import pytest

import tracecorr
from testkit.simulated import EPOCH
from testkit.simulated.programs import Work
from testkit.simulated.simulation import Simulation
from tracecorr.align import align
from tracecorr.arrays import columns
from tracecorr.model.schemas import COUNTERS


def test_counters_are_weighted_by_time_and_not_blurred_into_short_phases():
    raw = Simulation(1, 2, lambda rank, step: [Work("data", 100), Work("forward", 3900)]).raw()
    # Many samples crowd the first half second, where the value is high.
    seconds = np.array([*np.linspace(0, 0.5, 6), 0.5000001, *np.arange(1, 9.1, 0.5)])
    levels = np.where(seconds <= 0.5, 80.0, 40.0)
    values = {
        "gpu_temperature_c": levels,
        "gpu_power_w": 0 * levels + 100,
        "gpu_energy_j": 100 * seconds,
    }
    table = columns.table(
        COUNTERS,
        3 * len(seconds),
        rank=0,
        name=columns.Categorical(np.repeat(np.arange(3), len(seconds)), list(values)),
        time_ns=np.tile(EPOCH + (seconds * 1e9).astype(int), 3),
        value=np.concatenate(list(values.values())),
    )
    run = align(dataclasses.replace(raw, counters=table))
    steps, phases = tracecorr.summarize(run), tracecorr.summarize(run, "phase").set_index("phase")
    assert steps["gpu_temperature_c"].tolist() == pytest.approx([45, 40])
    assert steps["gpu_energy_j"].tolist() == pytest.approx([400, 400])
    assert steps["forward_s"].tolist() == pytest.approx([3.9, 3.9])
    assert phases.loc["forward", ["gpu_power_w", "gpu_energy_j"]].tolist() == pytest.approx(
        [100, 780]
    )
    assert np.isnan(phases.loc["data", "gpu_power_w"])
    assert phases.attrs["resolution_s"]["gpu_power_w"] == 1


def test_epochs_sum_their_steps(sample):
    run = tracecorr.load(sample)
    epochs = tracecorr.summarize(run, "epoch").query("rank == 2")
    assert epochs[["count", "samples"]].to_numpy().tolist() == [[20, 1280]] * 3
    assert epochs["loss"].is_monotonic_decreasing
    assert epochs["blame_s"].sum() == pytest.approx(tracecorr.analyze(run).ranks[2].blame_s)
