"""That a job with no finding is healthy; or why that cannot be told, or a change be predicted."""

from __future__ import annotations

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.measures.samples import Batches
from tracecorr.analysis.verdict import Doubt, best_pace_ns, unawaited, waiting_shares
from tracecorr.model.coverage import Coverage
from tracecorr.model.run import missing_ranks
from tracecorr.reports.failures.hang import no_hang
from tracecorr.text.wording import count, duration, numbered, percent

# Those with no figure in them.
_PLAIN = {
    Doubt.NO_KERNELS: (
        "The job ran on GPUs, but its kernels were not recorded, so waiting cannot be told from "
        "work. Add CUDA activity on every rank: ProfilerActivity.CUDA for torch.profiler, or "
        "--trace=cuda for nsys."
    ),
    Doubt.UNTIMED_GRAPHS: (
        "The job runs CUDA graphs whose insides could not be timed, so waiting would pass for "
        "work. Do as the warning says, or run it for some steps without graphs."
    ),
    Doubt.UNRECORDED_MPI: (
        "Some of the program's MPI calls are not recorded, so waiting would pass for work."
    ),
    Doubt.ONE_RANK: "There is one rank, so there is no peer to compare it with.",
    Doubt.NO_COMMUNICATION: "No communication was recorded, so waiting cannot be told from work.",
    Doubt.NO_DEVICE_TIMES: (
        "The collectives ran on GPUs, and their times on the device were not recorded."
    ),
    Doubt.UNALIGNED_CLOCKS: "The clocks cannot be aligned, so it is not known who arrived last.",
    Doubt.UNSEEN_WAITS: (
        "Ranks arrive at different times, but whether that held the early ones up is unseen."
    ),
    Doubt.SLOW_UNTIMED_STEPS: (
        "No rank stands out in the steps that were timed, but the others took longer."
    ),
    Doubt.PARTLY_RECORDED: "No rank stands out, but part of the job was not recorded.",
    Doubt.NOTHING_TO_REPLAY: "There are no steps to replay.",
    Doubt.UNKNOWN_SIZES: (
        "The sizes of the transfers are not known, so neither is their time on other links."
    ),
    Doubt.NO_LENGTHS: (
        "No sequence lengths were recorded. They come from attention masks, pad_sequence, packed "
        "sequences, or tracecorr.log(lengths=...)."
    ),
    Doubt.SHARED_DATA: (
        "Bucketing is predicted only where each rank has its own data, and its lengths."
    ),
    Doubt.FEW_BATCHES: "There are too few batches to fit their cost to their length.",
    Doubt.POOR_FIT: "Compute time does not follow the lengths closely enough.",
}


def healthy(job: Attribution, least: float) -> str:
    share = waiting_shares(job.graph, job.avoidable).mean()
    bubbles = waiting_shares(job.graph, job.graph.exposed).mean() - share
    return holds_up_nobody(share, bubbles if job.replicas.pipeline else None, least)


def holds_up_nobody(waiting: float, bubbles: float | None, least: float) -> str:
    """All three are shares."""
    said = f"No rank holds the others up. Ranks wait {percent(waiting)} of the time"
    if bubbles is not None:
        said += f" beyond the pipeline's bubbles ({percent(bubbles)})"
    return (
        f"{said}, and the pace holds. A rank that is {percent(least)} slower than its peers would "
        "have shown."
    )


def doubtful(job: Attribution, doubt: Doubt) -> str:
    run, graph = job.run, job.graph
    match doubt:
        case Doubt.NOTHING_UNFINISHED:
            return no_hang(run)
        case Doubt.ONE_OF_MANY_RANKS:
            who = f"rank {graph.ranks[0]} of {run.world_size}"
            return f"Only {who} is here, with no peer to compare."
        case Doubt.MISSING_RANKS:
            who = numbered("rank", missing_ranks(run))
            return f"There is no data for {who}, which may be what the others wait for."
        case Doubt.FEW_MATCHES:
            matched = f"{len(graph.rank):,} of {count(len(run.communications), 'communication')}"
            return f"Too little matches across ranks to blame any: {matched}."
        case Doubt.NO_STEPS:
            return f"With no steps to compare, no rank can be shown to be slow.{_lead(job)}"
        case Doubt.FEW_STEPS:
            steps = count(int(graph.steps.compared.sum()), "step")
            return f"{steps} cannot show a rank to be slow beyond noise.{_lead(job)}"
        case Doubt.FEW_TIMED_STEPS:
            timed, untimed = int(graph.steps.steady.sum()), int(graph.steps.untimed.sum())
            return (
                f"Collectives were timed in {timed or 'none'} of {count(timed + untimed, 'step')}, "
                f"which is too few to show a rank to be slow. Analyse more steps.{_lead(job)}"
            )
        case Doubt.UNAWAITED:
            return (
                f"No rank stands out, but the job was not seen to wait for {unawaited(graph):,} of "
                "its communications, and that waiting would pass for work."
            )
        case Doubt.UNEXPLAINED_WAITS:
            return f"Ranks wait for each other, but no phase explains it beyond noise.{_lead(job)}"
        case Doubt.UNEVEN_WAITS:
            waits = waiting_shares(graph, job.avoidable)
            most, least = graph.ranks[[waits.argmax(), waits.argmin()]]
            return (
                f"Rank {most} waits {percent(waits.max())} of the time and rank {least} only "
                f"{percent(waits.min())}, yet no rank is slower than most of its peers."
            )
        case Doubt.UNSTEADY_PACE:
            usual, best = (duration(ns / 1e9) for ns in (graph.steps.typical_ns, best_pace_ns(job)))
            return (
                f"No rank stands out, but the pace does not hold: a typical step takes {usual}, "
                f"and for a while each took at most {best}."
            )
        case Doubt.STOPPED:
            return f"The job {run.status}. Up to then, no rank held the others up."
        case Doubt.INEXACT_REPLAY:
            return (
                f"Replay misses the measured step time by {percent(job.replay.error)}, since "
                "too much of the waiting is unmatched."
            )
        case Doubt.ONE_LENGTH:
            return (
                f"All batches are padded to {Batches(job).padded[0]:,}, so the cost of a shorter "
                "one is not known. Pad each to its own longest sequence, and record again."
            )
    return _PLAIN[doubt]


def _lead(job: Attribution) -> str:
    if Coverage.ARRIVALS not in job.run.coverage:  # who is seen to be late may have waited unseen
        return ""
    blamed = job.blame_by_rank()
    share, rank = blamed.max() / max(blamed.sum(), 1), job.graph.ranks[blamed.argmax()]
    return f" Rank {rank} causes the most waiting ({percent(share)})." if share else ""
