"""The report's figures for the job and for each rank."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracecorr.analysis import thresholds, verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.work import Work, reported_name
from tracecorr.analysis.hardware import counters
from tracecorr.analysis.hardware.operators import GPU_KINDS, OperatorTimes, gpu_times
from tracecorr.analysis.measures import samples
from tracecorr.analysis.search.pricing import Loss
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Floats
from tracecorr.arrays.grouping import among, find, group_sum
from tracecorr.model.counters import COUNTERS, LEVEL
from tracecorr.model.coverage import Coverage
from tracecorr.model.report import Clock, Job, Rank
from tracecorr.model.run import Run, missing_ranks


def whole(job: Attribution, ranks: Sequence[Rank], lost_ns: float | None) -> Job:
    run, steps = job.run, job.graph.steps
    balanced = None if verdict.replay_doubt(job) else job.replay.speedup_with(job.balance)
    steady = int(steps.training.sum())
    energy = _step_energy(run, ranks)
    batch = samples.by_step(job)[steps.training].sum() / max(steady, 1)
    batches = samples.Batches(job)
    return Job(
        status=run.status,
        world_size=run.world_size,
        missing_ranks=missing_ranks(run),
        steps=len(steps.numbers),
        warmup_steps=steps.warmup,
        warmup_s=float(steps.duration[: steps.warmup].sum()) / 1e9 if len(steps.numbers) else None,
        step_time_s=steps.mean_s if steady else None,
        training_s=steps.training_ns / 1e9 if steady else None,
        lost_s=_seconds(lost_ns),
        balanced_speedup=balanced,
        replay_error=verdict.replay_error(job),
        collector_overhead=overhead(job, "collector_ns"),
        step_energy_j=energy,
        sample_energy_j=float(energy / batch) if energy is not None and batch > 0 else None,
        padding_waste=batches.waste,
        length_imbalance=batches.imbalance,
    )


def _step_energy(run: Run, ranks: Sequence[Rank]) -> float | None:
    """Of all the job's GPUs, each counted once however many ranks share it."""
    joules = {rank.rank: rank.step_counters.get("gpu_energy_j") for rank in ranks}
    if not joules or None in joules.values() or len(ranks) < run.world_size:
        return None
    return sum(joules[rank] or 0 for rank in counters.one_rank_a_gpu(run))


def _step_counters(job: Attribution) -> list[dict[str, float]]:
    count = job.graph.steps.steady_by_rank
    found: list[dict[str, float]] = [{} for _ in count]
    for name, values in counters.by_rank(job, job.graph.steps.training).items():
        for at in np.flatnonzero(np.isfinite(values)).tolist():
            divisor = count[at] if COUNTERS.get(name, LEVEL).total else 1
            found[at][name] = float(values[at] / divisor)
    return found


def overhead(job: Attribution, column: str) -> float | None:
    """The share of the training steps that this cost of recording takes."""
    steps, cost = job.graph.steps, columns.floats(job.run.steps, column)
    rows = (steps.steady | steps.untimed)[steps.step] & ~np.isnan(cost)
    taken = (steps.end - steps.start)[rows].sum()
    return float(cost[rows].sum() / taken) if taken else None


def ranks(job: Attribution, losses: Sequence[Loss]) -> list[Rank]:
    run, graph, work = job.run, job.graph, job.work
    size, steps = len(graph.ranks), graph.steps
    rank = find(graph.ranks, columns.ints(run.communications, "rank"))
    if run.cut_before or run.cut_after:  # partners from other steps count there
        step = columns.ints(run.communications, "step")
        rank[(step != NULL) & ~among(step, steps.numbers)] = -1
    issued = group_sum(rank, np.ones(len(rank)), size)
    issued += np.nansum(job.step_column("unrecorded_collectives"), axis=1)
    matched = group_sum(rank, columns.bools(run.communications, "matched"), size)
    unrecorded = Coverage.COLLECTIVES not in run.coverage
    timed = (np.bincount(graph.rank, minlength=size) > 0) & (size > 1) | (run.world_size == 1)
    waits = [job.waits_by_rank(graph.wait), job.waits_by_rank(graph.exposed), job.blame_by_rank()]
    waits[0] = waits[0] + _waits_in_cut_steps(job)
    steady = job.training_by_label
    total = (
        work.by_label(~work.in_steps(steps.training)) + steady if steps.sampled else work.by_label()
    )
    steady = steady / steps.steady_by_rank.clip(1)[:, None]
    sampled = _step_counters(job)
    gpu, operators = gpu_times(run, graph.ranks), OperatorTimes(run, graph, job.replicas)
    top_kernels, top_operators = operators.top(*GPU_KINDS, "comm_kernel"), operators.top("operator")
    suspects: dict[int, list[int] | None] = {
        loss.rank_numbers[0]: loss.spells.span for loss in losses[::-1] if loss.rank_numbers
    }
    if not losses and waits[2].any():
        suspects = {int(graph.ranks[waits[2].argmax()]): None}
    return [
        Rank(
            rank=row["rank"],
            host=row["host"],
            collectives=None if unrecorded else int(issued[at]),
            matched_collectives=None if unrecorded else int(matched[at]),
            wait_s=_seconds(waits[0][at] if timed[at] else None),
            exposed_wait_s=_seconds(waits[1][at] if timed[at] else None),
            blame_s=_seconds(waits[2][at] if timed[at] else None),
            phases_s=_phases(work, total[at]),
            step_phases_s=_phases(work, steady[at]),
            step_counters=sampled[at],
            gpu=gpu[at],
            top_kernels=top_kernels[at],
            top_operators=top_operators[at],
            slower_than_peers=operators.differences(at, suspects[row["rank"]])
            if row["rank"] in suspects
            else [],
            clock=Clock(
                offset_s=_seconds(row["clock_offset_ns"]),
                drift_ppm=row["clock_drift_ppm"],
                uncertainty_s=_seconds(row["clock_uncertainty_ns"]),
                method=row["clock_method"],
            ),
        )
        for at, row in enumerate(run.ranks.to_pylist())
    ]


def _waits_in_cut_steps(job: Attribution) -> Floats | int:
    """A trace opens and closes in mid-step, and a rank's total wait includes what is brief there.

    Anything longer is start-up or shutdown. Neither is in any share or figure for a step.
    """
    steps = job.graph.steps
    if steps.from_launch or job.run.cut_before or job.run.cut_after:
        return 0
    waits = job.graph.waits_outside_steps()
    return waits if waits.max(initial=0) <= thresholds.CUT_STEP_SHARE * steps.training_ns else 0


def _phases(work: Work, time: Floats) -> dict[str, float]:
    phases: dict[str, float] = {}
    for code in np.flatnonzero(time).tolist():
        name = reported_name(work.label.values[code])
        phases[name] = phases.get(name, 0.0) + float(time[code]) / 1e9
    return phases


def _seconds(ns: float | None) -> float | None:
    return None if ns is None else float(ns) / 1e9
