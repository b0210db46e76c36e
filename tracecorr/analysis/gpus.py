"""Each GPU over all the time that it was sampled, and how it differs from the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracecorr.analysis import counters
from tracecorr.model.counters import COUNTERS, LEVEL, THROTTLED
from tracecorr.model.report import SampledGpu
from tracecorr.model.run import Run, without_job

UTILIZATION, TEMPERATURE, CLOCK = "gpu_utilization", "gpu_temperature_c", "gpu_sm_clock_mhz"
# Below this utilisation a GPU is not in use, and no measure for the others.
IDLE = 0.05
# By how much a GPU must be worse than the others' median: a difference, or a share of it.
_WORSE = {
    THROTTLED: (0.2, 0.0),
    CLOCK: (0.0, -0.05),
    TEMPERATURE: (10.0, 0.0),
    UTILIZATION: (-0.2, 0.0),
}


def sampled(run: Run) -> list[SampledGpu]:
    """Only those of counter logs: a recording's counters are given for each step."""
    rows = [row for row in run.ranks.to_pylist() if row["gpu_index"] is not None]
    if not rows:
        return []
    alone = without_job(run)
    timed = all(warning.code != "times_missing" for warning in run.warnings)
    found: dict[int, list[counters.Series]] = defaultdict(list)
    for each in counters.series(run, least=1):
        if each.name.startswith(("gpu_", "pcie_", "nvlink_", "ecc_")):
            found[each.rank].append(each)
    gpus = [
        SampledGpu(
            rank=row["rank"],
            index=row["gpu_index"],
            source=row["source"] if alone else None,
            sampled_s=max(float(each.covered[-1]) for each in own) / 1e9 if timed else None,
            counters={each.name: _overall(each) for each in own},
            peaks={
                each.name: each.peak for each in own if not each.total and each.name != THROTTLED
            },
            stands_out=[],
        )
        for row in rows
        if (own := found[row["rank"]])
    ]
    # Logs alone may be of different jobs.
    source = {row["rank"]: (row["source"], row["host"]) if alone else None for row in rows}
    together = defaultdict(list)
    for gpu in gpus:
        together[source[gpu.rank]].append(gpu)
    odd = {name: {r for own in together.values() for r in _odd(own, name)} for name in _WORSE}
    return [
        replace(gpu, stands_out=[name for name in odd if gpu.rank in odd[name]]) for gpu in gpus
    ]


def _overall(series: counters.Series) -> float:
    if COUNTERS.get(series.name, LEVEL).total:
        return float(series.integral[-1])
    return float(series.integral[-1] / series.covered[-1]) if series.covered[-1] else series.peak


def in_use(gpus: Sequence[SampledGpu], name: str) -> dict[int, float]:
    """A counter by rank."""
    busy = [gpu for gpu in gpus if gpu.counters.get(UTILIZATION, 1) >= IDLE]
    return {gpu.rank: gpu.counters[name] for gpu in busy if name in gpu.counters}


def _odd(gpus: Sequence[SampledGpu], name: str) -> list[int]:
    """None if many are: a chassis has a warm row and a cool one."""
    values, (difference, share) = in_use(gpus, name), _WORSE[name]
    if len(values) < 2:
        return []
    ranks, own = np.array(list(values)), np.array(list(values.values()))
    usual = np.array([np.median(np.delete(own, at)) for at in range(len(own))])
    margin = difference + share * usual
    odd: list[int] = ranks[
        (margin != 0) & ((own - usual) * np.sign(margin) >= abs(margin))
    ].tolist()
    return odd if len(odd) <= max(1, len(own) / 3) else []
