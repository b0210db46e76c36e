"""The report on one screen, however many ranks the job has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tracecorr.analysis import thresholds
from tracecorr.model.report import Finding, Report
from tracecorr.reports import costs, hardware, predictions, tables
from tracecorr.reports.text import plain
from tracecorr.text import wording

MAX_WARNINGS = 3
WIDTH = 100
# What the labels on the left leave of it.
TEXT_WIDTH = WIDTH - len("INEFFICIENCY  ")
VERDICTS = {"healthy": ("HEALTHY", "bold green"), "cannot_tell": ("CANNOT TELL", "bold yellow")}


def print_report(console: Console, report: Report, next_command: str | None = None) -> None:
    for part in _parts(report):
        console.print(part, width=min(console.width, WIDTH))
    if next_command:
        # Unwrapped, so that it can be pasted.
        console.print(Text.assemble("\n", ("Next: ", "bold"), plain(next_command)), soft_wrap=True)


def _parts(report: Report) -> Iterator[RenderableType]:
    yield Text.assemble(("tracecorr", "bold"), ": ", _headline(report))
    yield ""
    yield _verdict(report)
    if (waste := report.job.padding_waste or 0) >= thresholds.NOTABLE_PADDING:
        said = predictions.padding(waste, report.job.length_imbalance)
        yield Text(f"\n{said} `tracecorr whatif --buckets 8` says what bucketing would give.")
    for table in tables.of(report):
        yield ""
        yield table
    if report.warnings:
        yield ""
    for warning in report.warnings[:MAX_WARNINGS]:
        label = ("Note: ", "dim") if warning.severity == "info" else ("Warning: ", "yellow")
        yield Text.assemble(label, plain(warning.message))
    if rest := report.warnings[MAX_WARNINGS:]:
        yield Text(f"Also, in --json: {', '.join(warning.code for warning in rest)}", "dim")


def _headline(report: Report) -> str:
    if not report.ranks:
        return hardware.headline(report)
    job = report.job
    steps = wording.count(job.steps, "step")
    if job.step_time_s is not None:
        steps += f" of {wording.duration(job.step_time_s)}"
    if job.warmup_steps:
        steps += f" ({job.warmup_steps} warm-up)"
    facts = [wording.count(job.world_size, "rank"), steps]
    if untimed := sum(each.count for each in report.warnings if each.code == "steps_untimed"):
        facts.append(f"{wording.percent(1 - untimed / job.steps)} of them timed")
    if job.status != "unknown":
        facts.append(job.status)
    if job.step_energy_j is not None:
        facts.append(f"{wording.figure(job.step_energy_j)} J a step")
    if job.collector_overhead is not None:
        facts.append(f"overhead {wording.percent(job.collector_overhead)}")
    return ", ".join(facts)


def in_full(findings: Iterable[Finding], report: Report | None = None) -> Table:
    """With their evidence and advice; and their cost, given the report."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True, justify="right")
    grid.add_column(overflow="fold")
    for finding in findings:
        kind = Text(finding.kind.replace("_", " ").upper(), "bold red")
        grid.add_row(kind, plain(finding.summary, "bold"))
        if report and (cost := _cost(finding, report)):
            grid.add_row("cost", cost)
        for at, line in enumerate(finding.evidence):
            grid.add_row("" if at else "evidence", plain(line))
        grid.add_row("try", plain(finding.advice))
    return grid


def _verdict(report: Report) -> Table:
    job = report.job
    grid = in_full(report.findings[:1], report)
    if not report.findings:
        grid.add_row(Text(*VERDICTS[report.verdict.kind]), plain(report.verdict.summary))
        if (job.balanced_speedup or 0) >= thresholds.NOTABLE_SPEEDUP:
            grid.add_row("balanced", f"{job.balanced_speedup:.2f}x faster if all work were even.")
    for finding in report.findings[1:3]:
        grid.add_row(Text("ALSO", "red"), plain(f"{finding.summary} {_cost(finding, report)}"))
    priced = sum(f.lost_s is not None and not costs.of_wall_time(f) for f in report.findings)
    if priced > 1 and job.lost_s and job.training_s:
        speedup = job.training_s / (job.training_s - job.lost_s)
        every = "both" if priced == 2 else f"all {priced}"
        grid.add_row("in all", f"{speedup:.2f}x faster with {every} delays fixed.")
    if report.ledger:
        grid.add_row("goodput", plain(costs.goodput(report.ledger, TEXT_WIDTH)))
    return grid


def _cost(finding: Finding, report: Report) -> str:
    share = costs.share(report, finding)
    if finding.lost_s is None or share is None:
        return ""
    lost = wording.duration(finding.lost_s)
    return f"{lost}, {share}; {finding.speedup_if_fixed:.2f}x faster if fixed."
