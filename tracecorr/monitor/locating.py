"""The code behind a loss that only shows across windows. Some of its steps are read again."""

from __future__ import annotations

from tracecorr.analysis import code
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.code import contrasts
from tracecorr.analysis.code.samples import Samples
from tracecorr.analysis.detectors.slowdowns import Slowdown
from tracecorr.analysis.search.pricing import Loss
from tracecorr.loading import Opened

# The first run format with stacks.
SAMPLED_VERSION = 4


def located(opened: Opened, kept: range, width: int, loss: Loss) -> Loss:
    """At most `width` of its steps are read, and as many usual ones, all from those `kept`."""
    agents = opened.recording.agents if opened.recording else []
    if loss.code or not contrasts.applies(loss) or all(e.version < SAMPLED_VERSION for e in agents):
        return loss
    (first, _), (_, last) = loss.spells.ends[0], loss.spells.ends[-1]
    shape = loss.evidence.shape if isinstance(loss.evidence, Slowdown) else None
    slow, usual = range(last + 1 - width, last + 1), None
    if shape == "slow_start":
        slow, usual = range(first, first + width), range(last + 1, last + 1 + width)
    elif shape in ("jump", "creep", "spells"):
        # A creep may have begun with the job.
        start = max(first - width, kept.start)
        usual = range(start, min(start + width, slow.start) if shape == "creep" else first)

    def sampled(steps: range) -> Samples | None:
        steps = range(max(steps.start, kept.start), min(steps.stop, kept.stop))
        run = opened.window(steps) if steps else None
        return Samples(Attribution(run)) if run and len(run.stack_samples) else None

    own = sampled(slow)
    return code.located(loss, own, sampled(usual) if usual else None) if own else loss
