"""From a loss to the lines of code behind it, by the stacks that were sampled."""

from __future__ import annotations

from dataclasses import replace

from tracecorr.analysis.code import contrasts, lines
from tracecorr.analysis.code.samples import Samples
from tracecorr.analysis.search.pricing import Loss


def located(loss: Loss, samples: Samples, usual: Samples | None = None) -> Loss:
    """With its code, where the samples show that. `usual` has other steps to set it against."""
    contrast = contrasts.of(loss, samples, usual)
    if contrast is None:
        return loss
    code, stack = lines.named(contrast)
    return replace(loss, code=code, stack=stack)
