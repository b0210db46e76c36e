"""Hangs and crashes, in words."""

from __future__ import annotations

from tracecorr.analysis.failures import crashes, hangs
from tracecorr.model.report import Finding
from tracecorr.model.run import Run


def findings(run: Run) -> list[Finding]:
    """What crashed, then what hung. A job that did neither has none."""
    return [*crashes.find(run), *hangs.find(run)]
