"""A job's diagnosis in words: the Report that the terminal, the JSON and the dashboard show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tracecorr.analysis import ledger, thresholds, verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.diagnosis import Diagnosis, diagnose
from tracecorr.analysis.graph.untraced import UNTRACED
from tracecorr.analysis.hardware import allocator, bandwidth, baselines, gpus
from tracecorr.analysis.measures.summary import overhead
from tracecorr.arrays import columns
from tracecorr.model.ledger import Ledger
from tracecorr.model.report import Finding, Report, Verdict
from tracecorr.model.warnings import RunWarning, merge, warn
from tracecorr.reports import failures, findings, logs_alone, verdicts
from tracecorr.reports.baselines import with_baselines
from tracecorr.text.wording import numbered, percent


def report(job: Attribution, diagnosis: Diagnosis | None = None) -> Report:
    run, diagnosis = job.run, diagnosis or diagnose(job)
    failed = list(failures.findings(run))
    found = [*failed, *map(findings.finding, diagnosis.losses)]
    if found and not failed and diagnosis.doubt:
        said = f"The steps themselves cannot be judged. {verdicts.doubtful(job, diagnosis.doubt)}"
        found[0] = replace(found[0], evidence=[*found[0].evidence, said])
    sampled, curves = gpus.sampled(run), baselines.curves(run)
    tests = [curve.test for curve in curves]
    if found:
        answer = Verdict("findings", found[0].summary)
    elif diagnosis.doubt is verdict.Doubt.NO_JOB:
        answer = logs_alone.verdict(sampled, tests)
    elif diagnosis.doubt:
        answer = Verdict("cannot_tell", verdicts.doubtful(job, diagnosis.doubt))
    else:
        least = diagnosis.least_visible
        answer = Verdict("healthy", verdicts.healthy(job, least or 0), least)
    return Report(
        verdict=answer,
        job=diagnosis.job,
        ranks=diagnosis.ranks,
        findings=found,
        communication=with_baselines(run, curves, bandwidth.by_size(job.transfers)),
        baselines=tests,
        gpus=sampled,
        warnings=list(merge([*run.warnings, *_warnings(job)])),
        ledger=_ledger(job, failed),
    )


def _ledger(job: Attribution, failed: list[Finding]) -> Ledger | None:
    """The time for which a job hung is waiting, and for the ranks that hung it."""
    books = ledger.account(job)
    if books is None or job.run.status != "hung":
        return books
    culprits = sorted({rank for finding in failed for rank in finding.ranks})
    entries = [replace(e, ranks=culprits) if e.name == "waiting" else e for e in books.entries]
    return replace(books, entries=entries)


def _warnings(job: Attribution) -> Iterator[RunWarning]:
    graph, share = job.graph, overhead(job, "collector_ns") or 0
    if round(share, 3) > thresholds.OVERHEAD_BUDGET:
        detail = percent(share)
        if columns.ints(job.run.steps, "unrecorded_collectives").max(initial=0) > 0:
            detail += ", though only some steps were timed after the first minute"
        elif collectives := overhead(job, "collector_collectives_ns"):
            detail += (
                f", of which collectives took {percent(collectives)}; "
                "`tracecorr run --no-collectives` leaves them out"
            )
        yield from warn("collector_overhead", detail)
    recorded = graph.counted & ~graph.op.among(UNTRACED)
    unseen = max(int((recorded & ~graph.awaited).sum()), verdict.unawaited(graph))
    yield from warn("await_unseen", f"{unseen:,}", unseen)
    untraced = int(job.transfers.op.among(UNTRACED).sum())
    yield from warn("untraced_syncs", f"{untraced:,}", untraced)
    untimed = int(graph.steps.untimed.sum()) if graph.steps.sampled else 0
    yield from warn("steps_untimed", f"{untimed:,}", untimed)
    if rates := allocator.often_retrying(job.run):
        said = f"{max(rates.values()):.1f} times a step"
        yield from warn("allocator_retries", f"{numbered('rank', rates)}, up to {said}", len(rates))
    if failed := allocator.survived(job.run):
        total = sum(failed.values())
        yield from warn("out_of_memory_caught", f"{total:,} on {numbered('rank', failed)}", total)
    if verdict.replayable(job) and not job.replay.trusted:
        yield from warn("replay_inexact", f"by {percent(job.replay.error)}")
