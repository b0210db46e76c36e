"""What a long run would gain from a change to its ranks' work, a window at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.thresholds.windows import DOUBTFUL_SHARE
from tracecorr.loading import Opened
from tracecorr.model.report import Prediction
from tracecorr.model.run import Run
from tracecorr.monitor.windows import each_window
from tracecorr.reports import predictions
from tracecorr.studies.whatif import predict


def predicted(
    opened: Opened, windows: Sequence[range], fix_ranks: Collection[int], balance: bool
) -> Prediction:
    replay = partial(_of_window, fix_ranks, balance)
    found = [
        each for _, each in sorted(each_window(replay, opened, windows), key=lambda e: e[0].start)
    ]
    steps = sum(count for count, _ in found)
    time_s = sum(count * (each.step_time_s or 0) for count, each in found)
    priced = [(n * (each.step_time_s or 0), each) for n, each in found if each.speedup]
    priced_s = sum(seconds for seconds, _ in priced)
    if not priced or priced_s < (1 - DOUBTFUL_SHARE) * time_s:
        unsure = max((each for each in found if not each[1].speedup), key=lambda each: each[0])[1]
        return replace(unsure, step_time_s=time_s / steps if steps else None)
    saved_s = sum(seconds * (1 - 1 / (each.speedup or 1)) for seconds, each in priced)
    error = sum(seconds * (each.replay_error or 0) for seconds, each in priced) / priced_s
    left_s = time_s - saved_s
    return Prediction(time_s / steps, left_s / steps, time_s / left_s, error, reason=None)


def _of_window(fix_ranks: Collection[int], balance: bool, run: Run) -> tuple[int, Prediction]:
    job = Attribution(run)
    outcome = predict(job, fix_ranks, balance)
    return int(job.graph.steps.training.sum()), predictions.worded(job, outcome)
