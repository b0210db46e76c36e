"""Each loss as a finding. Importing a module here registers the wording of its evidence."""

from __future__ import annotations

import importlib
import pkgutil

from tracecorr.analysis.search.pricing import Loss
from tracecorr.model.report import Finding
from tracecorr.reports.code import with_code
from tracecorr.reports.findings.description import describe
from tracecorr.text.wording import duration

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def finding(loss: Loss) -> Finding:
    kind, cause, summary, lines, advice, phase = describe(loss.evidence, loss)
    if loss.unhidden_s is not None:
        lines.append(
            "Another delay hides part of this one. With the others fixed, fixing this saves "
            f"{duration(loss.unhidden_s)}."
        )
    facts = loss.rank_numbers, loss.spells.span, loss.lost_s, loss.speedup
    return with_code(Finding(kind, cause, phase, *facts, summary, lines, advice), loss)
