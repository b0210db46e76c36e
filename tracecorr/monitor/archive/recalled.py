"""The evidence of a finding whose steps have lost their detail: only its words are left."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from tracecorr.analysis.search.pricing import Loss
from tracecorr.model.report import Finding
from tracecorr.reports.findings.description import Description, describe, when


@dataclass(frozen=True)
class Recalled:
    finding: Finding
    # The name of the type that its evidence had, and the words in its summary that say when.
    pattern: str
    when: str


def type_of(evidence: object) -> type:
    """For one that is recalled, the type that it had."""
    if isinstance(evidence, Recalled):
        return patterns().get(evidence.pattern, Recalled)
    return type(evidence)


@cache
def patterns() -> dict[str, type]:
    """Summaries hold these names, so a type that is renamed must keep its old one here too."""
    worded = [each for each in describe.registry if each is not object]
    return {each.__name__: each for own in worded for each in (own, *own.__subclasses__())}


@describe.register
def _recalled(evidence: Recalled, loss: Loss) -> Description:
    found, summary = evidence.finding, evidence.finding.summary
    if evidence.when and loss.spells.ends:
        summary = summary.replace(evidence.when, when(loss.spells))
    lines = list(found.evidence)
    return Description(found.kind, found.cause, summary, lines, found.advice, found.phase)
