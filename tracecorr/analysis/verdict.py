"""Healthy only when the data could have shown otherwise."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors.suspects import LEAST_SHARE
from tracecorr.analysis.graph.waits import Graph
from tracecorr.analysis.graph.work import GAPS, OTHER
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL
from tracecorr.arrays.grouping import among
from tracecorr.model.coverage import WAITS, Coverage
from tracecorr.model.report import Finding, Verdict
from tracecorr.model.run import Run, missing_ranks
from tracecorr.text import wording

LEAST_STEPS = 5
LEAST_MATCHED_SHARE = 0.5
# Waiting beyond this share of the training time deserves a word even without a finding.
NOTABLE_WAIT = 0.1
UNEVEN_WAIT = 0.12


def comparable(run: Run, graph: Graph) -> bool:
    """Whether enough is known of the ranks' waiting to tell a rank's own work from it."""
    steps, table = graph.steps, graph.table
    # Ranks may have profiled different steps, and only those that all have can match.
    shared = steps.present.all(axis=0) & ~steps.untimed
    issued = np.isin(columns.ints(table, "step"), steps.numbers[shared])
    issued |= not issued.any()
    if Coverage.MPI_CALLS not in run.coverage:
        return False
    enough = issued[graph.rows].sum() >= max(1, LEAST_MATCHED_SHARE * issued.sum())
    return bool(
        len(graph.ranks) > 1 and enough and not run.ranks["clock_uncertainty_ns"].null_count
    )


def verdict(job: Attribution, findings: Sequence[Finding]) -> Verdict:
    if findings:
        return Verdict("findings", findings[0].summary)
    doubt = blind_spot(job.run, job.graph) or _unexplained(job)
    if doubt:
        return Verdict("cannot_tell", doubt)
    share = _waiting_share(job.graph, job.avoidable.sum())
    summary = f"No rank holds the others up. Ranks wait {wording.percent(share)} of the time"
    if job.replicas.pipeline:
        bubbles = _waiting_share(job.graph, job.graph.exposed.sum()) - share
        summary += f" beyond the pipeline's bubbles ({wording.percent(bubbles)})"
    return Verdict(
        "healthy", summary + (", for each other in turn." if share > NOTABLE_WAIT else ".")
    )


def blind_spot(run: Run, graph: Graph) -> str | None:
    if missing := missing_ranks(run):
        who = wording.numbered("rank", missing)
        if len(graph.ranks) == 1:
            return (
                f"Only rank {graph.ranks[0]} of {run.world_size} is here, with no peer to compare."
            )
        if comparable(run, graph) or not len(run.communications):
            return f"There is no data for {who}, which may be what the others wait for."
    if Coverage.GRAPHS not in run.coverage:
        return (
            "The job runs CUDA graphs whose insides could not be timed, so waiting would pass for "
            "work. Do as the warning says, or run it for some steps without graphs."
        )
    if Coverage.MPI_CALLS not in run.coverage:
        return "Some of the program's MPI calls are not recorded, so waiting would pass for work."
    if len(graph.ranks) == 1:
        return "There is one rank, so there is no peer to compare it with."
    if not len(run.communications):
        return "No communication was recorded, so waiting cannot be told from work."
    if Coverage.DEVICE_TIMES not in run.coverage and not comparable(run, graph):
        return "The collectives ran on GPUs, and their times on the device were not recorded."
    if Coverage.CLOCKS not in run.coverage and len(graph.rank) > LEAST_MATCHED_SHARE * len(
        run.communications
    ):
        return "The clocks cannot be aligned, so it is not known who arrived last."
    if not comparable(run, graph):
        return (
            f"Too little matches across ranks to blame any: {len(graph.rank):,} of "
            f"{wording.count(len(run.communications), 'communication')}."
        )
    return None


def _unexplained(job: Attribution) -> str | None:
    run, graph, work = job.run, job.graph, job.work
    blamed = graph.by_rank(job.blame)
    steady = int((graph.steps.steady & graph.steps.present.all(axis=0)).sum())
    top = int(blamed.argmax())
    share = blamed[top] / max(blamed.sum(), 1)
    lead = (
        f" Rank {graph.ranks[top]} causes the most waiting ({wording.percent(share)})."
        if share
        else ""
    )
    if steady < LEAST_STEPS:
        if not len(graph.steps.numbers):
            return f"With no steps to compare, no rank can be shown to be slow.{lead}"
        return f"{wording.count(steady, 'step')} cannot show a rank to be slow beyond noise.{lead}"
    # A GPU that idles beside a collective, and computes again before it ends, may have waited.
    idled = columns.ints(run.gpu, "exposed_comm_ns").sum() - graph.blocked.total()
    unseen = max(
        (graph.wait * ~graph.awaited).sum(), min(idled, (graph.wait - graph.exposed).sum())
    )
    # Only a phase is known to be work. Outside one, a rank may have been polling.
    gaps = work.label.among(OTHER, *GAPS) & work.in_steps(graph.steps.steady)
    waiting = graph.union(graph.rank, graph.start, graph.wait_end)
    unseen = max(unseen, waiting.within(work.start[gaps], work.end[gaps]).sum())
    if _waiting_share(graph, unseen) > LEAST_SHARE:
        return "Ranks arrive at different times, but whether that held the early ones up is unseen."
    if never := unawaited(graph):
        return (
            f"No rank stands out, but the job was not seen to wait for {never:,} of its "
            "communications, and that waiting would pass for work."
        )
    steps = graph.steps
    if steps.untimed.any():
        beyond = steps.duration[steps.untimed] - steps.duration[steps.steady].mean()
        if beyond.sum() > LEAST_SHARE * steps.duration[steps.untimed | steps.steady].sum():
            return "No rank stands out in the steps that were timed, but the others took longer."
    runner_up = np.partition(blamed, -2)[-2]
    if _waiting_share(graph, job.avoidable.sum()) > NOTABLE_WAIT and blamed[top] > 3 * runner_up:
        return f"Ranks wait for each other, but no phase explains it beyond noise.{lead}"
    waits = graph.by_rank(job.avoidable) / max(graph.steps.training_ns, 1)
    if np.ptp(waits) > UNEVEN_WAIT:
        most, least = graph.ranks[[waits.argmax(), waits.argmin()]]
        return (
            f"Rank {most} waits {wording.percent(waits.max())} of the time and rank {least} only "
            f"{wording.percent(waits.min())}, yet no rank is slower than most of its peers."
        )
    if run.status in ("failed", "hung"):
        return f"The job {run.status}. Up to then, no rank held the others up."
    if WAITS not in run.coverage:
        return "No rank stands out, but part of the job was not recorded."
    return None


def unawaited(graph: Graph) -> int:
    """How many communications on GPUs have no known wait, in the steps that count.

    On a host, a wait that is not recorded leaves a gap. A GPU's passes for its kernels' time.
    """
    table, steps = graph.table, graph.steps
    counted = among(columns.ints(table, "step"), steps.numbers[steps.steady & steps.present.all(0)])
    counted &= columns.bools(table, "on_gpu")
    return int((counted & (columns.ints(table, "await_start_ns") == NULL)).sum())


def _waiting_share(graph: Graph, waits: float) -> float:
    return float(waits) / len(graph.ranks) / max(graph.steps.training_ns, 1)
