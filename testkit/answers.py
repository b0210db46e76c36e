"""Short forms of what tracecorr answers, for assertions."""

import tracecorr


def codes(run_or_report):
    return {warning.code for warning in run_or_report.warnings}


def named(report):
    return [(finding.ranks, finding.phase) for finding in report.findings]


def worst(run):
    finding = tracecorr.analyze(run).findings[0]
    return finding.kind, finding.cause, finding.ranks
