"""Looks behind a slow phase, in counters, GPU time and batch shapes, for why it is slow."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import causes
from tracecorr.analysis.detectors.delays import Delay, Delays
from tracecorr.analysis.hardware import counters
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import find, group_sum
from tracecorr.model.counters import THROTTLED
from tracecorr.text import wording

# A symptom names the cause when it accounts for this much of the delay.
LEAST_EXPLAINED = 0.5
LEAST_THROTTLED = 0.2
# Standard errors by which a rank's batches must be larger, for that to be the rank's own.
LEAST_T = 4


class Symptom(NamedTuple):
    cause: str
    evidence: list[str]


class Symptoms:
    def __init__(self, job: Attribution, delays: Delays) -> None:
        self._job, self._delays, self._steps = job, delays, job.graph.steps

    def of(self, delay: Delay) -> Symptom:
        found = self.contention(delay) if delay.cause == "cpu_contention" else None
        if delay.cause == "compute":
            found = self._throttling(delay) or self._launches(delay)
            found = found or self._batches(delay) or self._stage(delay)
        return found or Symptom(delay.cause, [])

    def peers(self, delay: Delay) -> Ints:
        everyone = np.arange(len(self._job.graph.ranks))
        alike = np.setdiff1d(self._job.replicas.peers(int(delay.ranks[0])), delay.ranks)
        return alike if len(alike) else np.setdiff1d(everyone, delay.ranks)

    def counters(self, steps: Bools, *names: str) -> dict[str, Floats]:
        """By rank, each level's mean and each total's increase over these steps."""
        own = self._steps
        rows = np.flatnonzero(steps[own.step])
        ranks, key = self._job.graph.ranks, own.rank[rows]
        found = counters.over(
            self._job.run, ranks[key], own.start[rows], own.end[rows], key, names=names
        )
        return {
            name: np.pad(each.values, (0, len(ranks) - len(each.values)), constant_values=np.nan)
            for name, each in found.items()
        }

    def queued_ns(self, steps: Bools) -> Floats:
        """By rank, the time spent ready to run but without a core; 0 where it is not known."""
        unknown = np.zeros(len(self._job.graph.ranks))
        return np.nan_to_num(self.counters(steps, "run_queue_s").get("run_queue_s", unknown)) * 1e9

    def contention(self, delay: Delay) -> Symptom | None:
        sampled, count = self.counters(delay.steps, "run_queue_s", "cpu_s"), delay.steps.sum()
        queued, peers_queued = self._against_peers(delay, sampled.get("run_queue_s"))
        used, peers_used = self._against_peers(delay, sampled.get("cpu_s"))
        net = delay.mean(self._delays.excess(self._delays.own_labels)) * count / 1e9
        extra = queued - peers_queued
        # A rank with more to compute queues for longer too, but it also gets more CPU time.
        if not (extra >= LEAST_EXPLAINED * net > 0 and used - peers_used < 0.3 * net):
            return None
        return Symptom(
            "cpu_contention",
            [
                f"Ready to run but without a core: {wording.duration(queued / count)} a step, "
                f"against {wording.duration(peers_queued / count)} on the others.",
                f"CPU time is alike: {wording.duration(used / count)} a step, "
                f"against {wording.duration(peers_used / count)}.",
            ],
        )

    def _throttling(self, delay: Delay) -> Symptom | None:
        sampled = self.counters(delay.steps, THROTTLED, "gpu_sm_clock_mhz", "gpu_temperature_c")
        share, peers_share = self._against_peers(delay, sampled.get(THROTTLED))
        clock, peers_clock = self._against_peers(delay, sampled.get("gpu_sm_clock_mhz"))
        # Healthy GPUs sit at their power cap too, so the flag counts only with a lower clock.
        lower = 1 - clock / peers_clock if peers_clock else np.nan
        slower = delay.mean(self._delays.excess(delay.labels, delay.across_stages))
        slower /= delay.mean(self._delays.time(delay.labels))
        explained = (
            share - peers_share >= 0.5
            if np.isnan(lower)
            else lower >= max(0.02, LEAST_EXPLAINED / 2 * slower)
        )
        if not (share >= LEAST_THROTTLED and explained):
            return None
        evidence = [
            f"NVML reports the GPU throttled for {wording.percent(share)} of those steps, "
            f"against {wording.percent(peers_share)} on the others."
        ]
        for name, what, unit in (
            ("gpu_sm_clock_mhz", "SM clock", "MHz"),
            ("gpu_temperature_c", "Temperature", "C"),
        ):
            own, usual = self._against_peers(delay, sampled.get(name))
            if abs(own - usual) >= 1:
                evidence.append(f"{what}: {own:.0f} {unit}, against {usual:.0f} {unit}.")
        return Symptom("gpu_throttling", evidence)

    def _launches(self, delay: Delay) -> Symptom | None:
        table, steps = self._job.run.gpu, self._steps
        rank = find(self._job.graph.ranks, columns.ints(table, "rank"))
        step = find(steps.numbers, columns.ints(table, "step"))
        first, last = np.flatnonzero(delay.steps)[[0, -1]]
        # Steps under our own profiler are not among those affected, but lie between them.
        chosen = (delay.steps | ~steps.steady) & (np.arange(len(steps.numbers)) >= first)
        chosen[last + 1 :] = False
        rows = np.flatnonzero((step >= 0) & np.append(chosen, False)[step])

        def a_step(name: str) -> tuple[float, float]:
            size = len(self._job.graph.ranks)
            count = np.bincount(rank[rows], minlength=size)
            sums = group_sum(rank[rows], columns.ints(table, name)[rows], size)
            return self._against_peers(delay, np.where(count, sums / count.clip(1), np.nan) / 1e9)

        idle, peers_idle = a_step("idle_host_ns")
        busy, peers_busy = a_step("compute_ns")
        extra = float(delay.excess.sum() / delay.affected.sum()) / 1e9
        if not idle - peers_idle >= max(LEAST_EXPLAINED * extra, busy - peers_busy):
            return None
        return Symptom(
            "kernel_launch",
            [
                f"The GPU idles for {wording.duration(idle)} a step until the host launches the "
                f"next kernel, against {wording.duration(peers_idle)} on the others.",
                f"The kernels themselves take {wording.duration(busy)} a step, "
                f"against {wording.duration(peers_busy)}.",
            ],
        )

    @cached_property
    def elements(self) -> Floats:
        """By rank and step, the number of elements in the batch; NaN where it is not known."""
        dimensions, sizes = columns.flattened(self._job.run.steps, "batch_shape")
        grid = np.full(self._steps.present.shape, np.nan)
        of = np.repeat(np.arange(len(dimensions)), dimensions)
        product = np.exp(np.bincount(of, np.log(sizes.clip(1)), len(dimensions))).round()
        grid[self._steps.rank, self._steps.step] = np.where(dimensions > 0, product, np.nan)
        return grid

    def _batches(self, delay: Delay) -> Symptom | None:
        steps, samples = self._steps, np.full(self._steps.present.shape, np.nan)
        samples[steps.rank, steps.step] = columns.floats(self._job.run.steps, "samples")
        (size, usual), (count, usual_count) = (
            self._against_peers(delay, grid[:, delay.steps].mean(axis=1))
            for grid in (self.elements, samples)
        )
        if self._across_stages(delay) or not size > 1.05 * usual:
            return None
        if count > 1.05 * usual_count:
            said = f"Batches hold {count:,.0f} samples, against {usual_count:,.0f} on the others."
            return Symptom("compute", [said])
        said = f"Batches have as many samples as the others', but {size / usual:.2f}x the elements."
        return Symptom("sequence_length", [said])

    def by_chance(self, delay: Delay) -> bool:
        """Whether the ranks drew long batches now and then, but no more of them than anyone may."""
        if delay.cause != "compute" or self.of(delay).cause != "sequence_length":
            return False
        first, last = np.flatnonzero(delay.steps)[[0, -1]]
        during = self.elements[:, first : last + 1]
        more = during[delay.ranks].mean(axis=0) - during[self.peers(delay)].mean(axis=0)
        more = more[np.isfinite(more)]
        return bool(len(more) > 1 and more.mean() < LEAST_T * more.std(ddof=1) / len(more) ** 0.5)

    def _stage(self, delay: Delay) -> Symptom | None:
        steady = self._steps.steady
        if not self._across_stages(delay) or delay.steps.sum() < 0.8 * steady.sum():
            return None
        role = self._job.replicas.role
        stages = set(role[delay.ranks].tolist())
        stage = f"{wording.numbered('stage', stages)} (counting from 0)"
        if stages in ({0}, {role.max()}):
            stage = f"the {'last' if max(stages) else 'first'} of {role.max() + 1} stages"
        if delay.across_stages:
            return Symptom("stage_imbalance", [f"All replicas of {stage} are slow alike."])
        # More layers cost more in both passes.
        for name in ("forward", "backward"):
            labels = tuple(label for label in delay.labels if causes.meaning(label) == name)
            extra = delay.mean(self._delays.excess(labels))
            if labels and extra < 0.15 * delay.excess.sum() / delay.affected.sum():
                return None
        said = f"This is {stage}. It has no replica, so a slower device would look alike."
        return Symptom("stage_imbalance", [said])

    def _across_stages(self, delay: Delay) -> bool:
        replicas = self._job.replicas
        return delay.across_stages or bool(replicas.pipeline and replicas.alone[delay.ranks].all())

    def _against_peers(self, delay: Delay, by_rank: Floats | None) -> tuple[float, float]:
        """The slow ranks' mean and their peers' median; NaN if either is unknown."""
        if by_rank is None:
            return np.nan, np.nan
        peers = by_rank[self.peers(delay)]
        peers = peers[np.isfinite(peers)]
        return float(by_rank[delay.ranks].mean()), float(np.median(peers)) if len(peers) else np.nan
