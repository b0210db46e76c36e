"""From an aligned Run to its Report. Nothing here reads or writes a file."""

from __future__ import annotations

from tracecorr.analysis import summary, verdict, whatif
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import inefficiencies, rotation, stragglers
from tracecorr.analysis.detectors.delays import Delay, Delays
from tracecorr.analysis.detectors.stalls import Stalls
from tracecorr.analysis.detectors.suspects import Suspect, priced
from tracecorr.analysis.detectors.symptoms import Symptoms
from tracecorr.analysis.hardware import bandwidth, baselines, gpus, logs_alone
from tracecorr.arrays import threads
from tracecorr.model.report import Finding, Report
from tracecorr.model.run import without_job
from tracecorr.model.warnings import merge


def report(job: Attribution, stops: list[Finding]) -> Report:
    """Says who held the job up, why, and what it cost; or that it is healthy, or cannot be told."""
    findings, lost_ns = priced(job, _suspects(job)) if whatif.replayable(job) else ([], None)
    answer = verdict.verdict(job, findings)
    ranks = summary.ranks(job, findings)
    sampled, curves = gpus.sampled(job.run), baselines.curves(job.run)
    tests = [curve.test for curve in curves]
    if without_job(job.run):
        answer = logs_alone.verdict(sampled, tests)
    return Report(
        verdict=verdict.verdict(job, stops) if stops else answer,
        job=summary.whole(job, ranks, None if answer.kind == "cannot_tell" else lost_ns),
        ranks=ranks,
        findings=[*stops, *findings],
        communication=baselines.compared(job.run, curves, bandwidth.by_size(job.transfers)),
        baselines=tests,
        gpus=sampled,
        warnings=list(merge([*job.run.warnings, *summary.warnings(job)])),
    )


def _suspects(job: Attribution) -> list[Suspect]:
    found = list(inefficiencies.input_bound(job))
    if len(job.graph.ranks) > 1:
        search = Delays(job)
        symptoms = Symptoms(job, search)
        stalled = Stalls(job, search, symptoms)

        def look() -> tuple[list[Delay], list[Suspect], list[Suspect]]:
            delays = stragglers.delays_of_ranks(job, search, symptoms)
            turns = rotation.find(job, search, symptoms, delays)
            return delays, list(turns), list(stalled.suspects())

        # Blame takes as long as the search, and only the wording needs both.
        delays, turns, stalls = threads.beside(lambda: job.blame, look)
        found += [stragglers.suspect(job, search, symptoms, delay) for delay in delays]
        found += [*turns, *stalls, *inefficiencies.exposed_transfer(job, symptoms, stalls)]
    return found
