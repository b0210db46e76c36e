"""Where one part of the steps' time rose above its own past.

In a sampled run only the timed steps have such parts, and they are too far apart to show a rhythm
or how long a spell lasted. So the lengths of all steps say when, and the timed ones say what grew.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tracecorr.analysis.graph.steps import Steps
from tracecorr.analysis.search import Search, changes
from tracecorr.analysis.search.changes import Rise, Shape
from tracecorr.analysis.thresholds.past import LEVEL_STEPS, RISE_ERRORS
from tracecorr.analysis.thresholds.sampling import PART_SHARE, SHOWN_SHARE
from tracecorr.arrays import series
from tracecorr.arrays.columns import Bools, Floats


def rises(search: Search, known: Bools, times: Floats, lengths: Floats) -> list[Rise]:
    """`times` are part of `lengths`. They and the rises have a value for each known step."""
    steps = search.job.graph.steps
    if not steps.sampled:
        return list(changes.rises(times, lengths))
    shown = list(_shown(search.once(_of_lengths), known, times))
    taken = sum(each.excess for each in shown)
    return [*shown, *changes.rises(times - taken, lengths - taken, steps.weight[known])]


def borne_out(steps: Steps, shape: Shape, slow: Bools, usual: Bools, rise_ns: float) -> bool:
    """Whether the untimed steps became slower too. If not, only timing became dearer.

    The steps beside a spike say nothing of it, and it already counts only for those like it.
    """
    if shape in changes.BRIEF or not (steps.sampled and slow.any() and usual.any()):
        return True
    now, before = (series.middle(steps.net[each[steps.stand_in]]) for each in (slow, usual))
    return now - before >= SHOWN_SHARE * rise_ns


def _of_lengths(search: Search) -> list[Rise]:
    """By step."""
    assert search.job.stand_ins is not None
    training, found = search.job.graph.steps.training, []
    lengths = search.job.stand_ins.lengths[training]
    for rise in changes.rises(lengths, lengths):
        slow, excess = np.zeros_like(training), np.zeros(len(training))
        slow[training], excess[training] = rise.slow, rise.excess
        found.append(Rise(rise.shape, slow, excess))
    return found


def _shown(whole: list[Rise], known: Bools, times: Floats) -> Iterator[Rise]:
    """Those of which these times hold a good part, each with only that part."""
    seen = [Rise(each.shape, each.slow[known], each.excess[known]) for each in whole]
    seen = [e for e in seen if e.slow.any() and changes.usual_steps(e, seen).sum() >= LEVEL_STEPS]
    if not seen:
        return
    terms = np.column_stack([np.ones(len(times)), *(each.excess for each in seen)])
    fitted = np.linalg.lstsq(terms, times, rcond=None)[0]
    noise = series.noise(times - terms @ fitted)
    for rise, share in zip(seen, fitted[1:], strict=True):
        spread = rise.excess.std() * len(times) ** 0.5
        if share >= PART_SHARE and share * spread >= RISE_ERRORS * noise:
            yield rise._replace(excess=share * rise.excess)
