"""Healthy only when the data could have shown otherwise."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.stand_ins import StandIns
from tracecorr.analysis.graph.waits import Graph
from tracecorr.analysis.graph.work import GAPS, OTHER
from tracecorr.analysis.ledger import planned
from tracecorr.arrays import columns, series
from tracecorr.arrays.columns import NULL, Floats, Ints
from tracecorr.arrays.grouping import among
from tracecorr.model.coverage import WAITS, Coverage
from tracecorr.model.run import missing_ranks, without_job


class Doubt(Enum):
    """Why a job cannot be called healthy, or a change be predicted. The reports word each."""

    NO_JOB = auto()
    NOTHING_UNFINISHED = auto()
    ONE_OF_MANY_RANKS = auto()
    MISSING_RANKS = auto()
    NO_KERNELS = auto()
    UNTIMED_GRAPHS = auto()
    UNRECORDED_MPI = auto()
    ONE_RANK = auto()
    NO_COMMUNICATION = auto()
    NO_DEVICE_TIMES = auto()
    UNALIGNED_CLOCKS = auto()
    FEW_MATCHES = auto()
    NO_STEPS = auto()
    FEW_STEPS = auto()
    FEW_TIMED_STEPS = auto()
    UNSEEN_WAITS = auto()
    UNAWAITED = auto()
    SLOW_UNTIMED_STEPS = auto()
    UNEXPLAINED_WAITS = auto()
    UNEVEN_WAITS = auto()
    UNSTEADY_PACE = auto()
    STOPPED = auto()
    PARTLY_RECORDED = auto()
    NOTHING_TO_REPLAY = auto()
    INEXACT_REPLAY = auto()
    UNKNOWN_SIZES = auto()
    NO_LENGTHS = auto()
    SHARED_DATA = auto()
    FEW_BATCHES = auto()
    ONE_LENGTH = auto()
    POOR_FIT = auto()


def doubt(job: Attribution) -> Doubt | None:
    """About a job in which no loss was found."""
    return Doubt.NO_JOB if without_job(job.run) else blind_spot(job) or _unexplained(job)


def replay_doubt(job: Attribution) -> Doubt | None:
    if not job.graph.steps.steady.any():
        return Doubt.NOTHING_TO_REPLAY
    if not replayable(job) or missing_ranks(job.run):
        return blind_spot(job) or Doubt.NOTHING_TO_REPLAY
    return None if job.replay.trusted else Doubt.INEXACT_REPLAY


def replayable(job: Attribution) -> bool:
    alone = job.run.world_size == 1 and Coverage.KERNELS in job.run.coverage
    return bool((alone or comparable(job)) and job.graph.steps.steady.any())


def replay_error(job: Attribution) -> float | None:
    return job.replay.error if replayable(job) else None


def comparable(job: Attribution) -> bool:
    """Whether enough is known of the ranks' waiting to tell a rank's own work from it."""
    run, graph, steps = job.run, job.graph, job.graph.steps
    if Coverage.MPI_CALLS | Coverage.KERNELS not in run.coverage:
        return False
    if run.ranks["clock_uncertainty_ns"].null_count:
        return False
    # Ranks may have profiled different steps, and only those that all have can match.
    issued = among(columns.ints(graph.table, "step"), steps.numbers[steps.shared & ~steps.untimed])
    issued |= not issued.any()
    enough = issued[graph.rows].sum() >= max(1, thresholds.MATCHED_SHARE * issued.sum())
    return bool(len(graph.ranks) > 1 and enough)


def blind_spot(job: Attribution) -> Doubt | None:
    run, graph, issued = job.run, job.graph, len(job.run.communications)
    if Coverage.KERNELS not in run.coverage and len(graph.ranks) > 1:
        return Doubt.NO_KERNELS
    if run.snapshots and not (issued or len(run.steps) or len(run.phases) or run.status == "hung"):
        return Doubt.NOTHING_UNFINISHED
    if missing_ranks(run):
        if len(graph.ranks) == 1:
            return Doubt.ONE_OF_MANY_RANKS
        if comparable(job) or not issued:
            return Doubt.MISSING_RANKS
    if Coverage.GRAPHS not in run.coverage:
        return Doubt.UNTIMED_GRAPHS
    if Coverage.MPI_CALLS not in run.coverage:
        return Doubt.UNRECORDED_MPI
    if len(graph.ranks) == 1:
        return Doubt.ONE_RANK
    if graph.steps.untimed.any() and not graph.steps.steady.any() and _counted(job):
        return Doubt.FEW_TIMED_STEPS
    if not issued:
        return Doubt.NO_COMMUNICATION
    if Coverage.DEVICE_TIMES not in run.coverage and not comparable(job):
        return Doubt.NO_DEVICE_TIMES
    if Coverage.CLOCKS not in run.coverage and len(graph.rank) > thresholds.MATCHED_SHARE * issued:
        return Doubt.UNALIGNED_CLOCKS
    return None if comparable(job) else Doubt.FEW_MATCHES


def _counted(job: Attribution) -> bool:
    """Whether the collector chose to count some collectives, and not to time them."""
    return bool((columns.ints(job.run.steps, "unrecorded_collectives") > 0).any())


def _unexplained(job: Attribution) -> Doubt | None:
    graph, steps = job.graph, job.graph.steps
    if steps.compared.sum() < thresholds.VERDICT_STEPS:
        if steps.sampled:
            return Doubt.FEW_TIMED_STEPS
        return Doubt.FEW_STEPS if len(steps.numbers) else Doubt.NO_STEPS
    if _unseen_wait_ns(job) / len(graph.ranks) > thresholds.LOSS_SHARE * max(steps.training_ns, 1):
        return Doubt.UNSEEN_WAITS
    if unawaited(graph):
        return Doubt.UNAWAITED
    if _untimed_steps_are_slower(job):
        return Doubt.SLOW_UNTIMED_STEPS
    waits = waiting_shares(graph, job.avoidable)
    if waits.mean() - job.overstated_ns / max(steps.training_ns, 1) > thresholds.NOTABLE_WAIT:
        return Doubt.UNEXPLAINED_WAITS
    if np.ptp(waits) > thresholds.UNEVEN_WAIT:
        return Doubt.UNEVEN_WAITS
    if best_pace_ns(job) < (1 - thresholds.LARGE_SHARE) * steps.typical_ns:
        return Doubt.UNSTEADY_PACE
    if not job.replay.trusted:
        return Doubt.INEXACT_REPLAY
    if job.run.status in ("failed", "hung"):
        return Doubt.STOPPED
    return None if WAITS in job.run.coverage else Doubt.PARTLY_RECORDED


def _untimed_steps_are_slower(job: Attribution) -> bool:
    """Than the timed ones, once those are rid of what timing them cost."""
    steps = job.graph.steps
    if job.stand_ins:
        return _beyond_stand_ins_ns(job, job.stand_ins) > thresholds.LOSS_SHARE * steps.training_ns
    timed, untimed = steps.duration[steps.steady], steps.duration[steps.untimed]
    if not len(untimed):
        return False
    cost = np.nan_to_num(job.step_column("collector_ns")).mean(axis=0)
    # The collector's own figure runs high, so it only bounds what the usual steps show.
    most = max(cost[steps.steady].mean() - cost[steps.untimed].mean(), 0)
    usual = timed.mean() - np.clip(np.median(timed) - np.median(untimed), 0, most)
    return bool((untimed - usual).sum() > thresholds.LOSS_SHARE * (timed.sum() + untimed.sum()))


def _beyond_stand_ins_ns(job: Attribution, sample: StandIns) -> float:
    """What the untimed steps took beyond their stand-ins, but for design and luck."""
    steps, odd = job.graph.steps, sample.odd
    beyond = sample.lengths - sample.lengths[steps.stand_in]
    meant = planned.chores(job, odd) | planned.more_work(job, odd) | planned.epoch_starts(job, odd)
    by_design = odd.excess[meant & sample.unmatched[odd.step]].sum()
    noise = series.noise(steps.net[steps.untimed]) if steps.untimed.sum() > 1 else 0
    luck = 2 * noise * np.linalg.norm(steps.weight[steps.steady] - 1)
    return float(beyond.sum() - by_design - luck)


def best_pace_ns(job: Attribution) -> float:
    """The shortest step that the job kept up for a while, with full batches and without luck.

    A slowdown of an odd shape, or right after the start, is no finding, but shows against this.
    """
    steps = job.graph.steps
    times = steps.net[steps.training]
    # Second differences leave a pace that rises and falls smoothly out of the noise.
    noise = series.noise(np.diff(times)) / 3**0.5 if len(times) > 2 else 0
    luck = (np.sqrt(2 * np.log(len(times))) + 1) * noise
    for sizes in (job.batch_elements, job.step_column("samples")):
        size = np.nansum(sizes[:, steps.training], axis=0)
        smaller = size * thresholds.LARGER_BATCH < np.median(size)
        times = np.where(smaller, np.maximum(times, steps.typical_ns), times)
    # One quick step alone may be one that was recorded only in part.
    best = np.maximum(times[1:], times[:-1]).min(initial=steps.typical_ns) + luck / 2**0.5
    if len(times) >= (width := thresholds.BEST_PACE_STEPS):
        best = min(best, series.running_mean(times, width).min() + luck / width**0.5)
    return float(best)


def _unseen_wait_ns(job: Attribution) -> float:
    """The most waiting that may have held ranks up without being seen to."""
    graph, work = job.graph, job.work
    # A GPU that idles beside a collective, and computes again before it ends, may have waited.
    idled = columns.ints(job.run.gpu, "exposed_comm_ns").sum() - graph.blocked.total()
    idled = min(idled, (graph.wait - graph.exposed).sum())
    # Only a phase is known to be work. Outside one, a rank may have been polling.
    gaps = work.label.among(OTHER, *GAPS) & work.in_steps(graph.steps.steady)
    waiting = graph.union(graph.rank, graph.start, graph.wait_end)
    polled = waiting.within(work.start[gaps], work.end[gaps]) * graph.steps.weight_of(
        work.step[gaps]
    )
    return float(max(graph.weighted(graph.wait * ~graph.awaited).sum(), idled, polled.sum()))


def unawaited(graph: Graph) -> int:
    """How many communications on GPUs have no known wait, in the steps that count.

    On a host, a wait that is not recorded leaves a gap. A GPU's passes for its kernels' time.
    """
    table, steps = graph.table, graph.steps
    counted = among(columns.ints(table, "step"), steps.numbers[steps.compared])
    counted &= columns.bools(table, "on_gpu")
    return int((counted & (columns.ints(table, "await_start_ns") == NULL)).sum())


def waiting_shares(graph: Graph, waits: Ints | Floats) -> Floats:
    """By rank, of the training time."""
    return graph.totals(waits) / max(graph.steps.training_ns, 1)
