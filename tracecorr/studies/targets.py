"""The time and energy that each job takes to reach a loss or an accuracy."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.hardware import counters
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import find, group_max, group_sum
from tracecorr.errors import InputError
from tracecorr.model.run import extent
from tracecorr.model.studies import Target
from tracecorr.studies.measured import Measured

_TARGET = re.compile(r"\s*(.+?)\s*(<=|>=|<|>|=)\s*(-?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]{1,2})?)\s*")
_FALLS, _RISES = "loss|err|perplex|ppl|wer", r"acc|f1|auc|bleu|score|reward|top_?\d"


def curve(job: Measured, metric: str) -> tuple[Ints, Floats]:
    """When the metric was known, on the job's clock, and its mean over the ranks."""
    run, steps = job.run, job.steps
    if metric == "loss":
        step, value = steps.step, columns.floats(run.steps, "loss")
        time = steps.end
    else:
        table = run.counters
        rows = columns.bools(table, "logged") & columns.categorical(table, "name").among(metric)
        step = find(steps.numbers, columns.ints(table, "step")[rows])
        value, time = columns.floats(table, "value")[rows], columns.ints(table, "time_ns")[rows]
    known, size = np.isfinite(value) & (step >= 0), len(steps.numbers)
    count = np.bincount(step[known], minlength=size)
    mean = group_sum(step[known], value[known], size)[count > 0] / count[count > 0]
    time = group_max(step[known], time[known], size)[count > 0]
    width = min(thresholds.SMOOTHING_STEPS, len(mean) // 4) if len(mean) > size / 2 else 1
    if width > 1:
        return time[width - 1 :], np.convolve(mean, np.ones(width) / width, "valid")
    return time, mean


def chosen(jobs: Sequence[Measured], text: str | None) -> Target | None:
    """By default, the lowest loss that all reach."""
    if text is None:
        losses = [curve(job, "loss")[1] for job in jobs]
        if not all(map(len, losses)):
            return None
        best = max(float(each.min()) for each in losses)
        return Target("loss", best, False) if all(each[0] > best for each in losses) else None
    found = _TARGET.fullmatch(text)
    if not found:
        raise InputError(f"{text!r} is not a target such as loss=0.5 or accuracy=0.9")
    metric, sign, value = found.groups()
    falls, rises = (bool(re.search(words, metric, re.IGNORECASE)) for words in (_FALLS, _RISES))
    if sign == "=" and falls == rises:
        raise InputError(
            f"should {metric} fall or rise to {value}? "
            f"Write '{metric}<={value}' or '{metric}>={value}'"
        )
    if lacking := [job.name for job in jobs if not len(curve(job, metric)[1])]:
        raise InputError(f"{lacking[0]}: it has no {metric}; record it with tracecorr.log")
    return Target(metric, float(value), rises if sign == "=" else sign.startswith(">"))


def reached(job: Measured, target: Target) -> tuple[float | None, float | None]:
    """Seconds from the job's start, and joules from its first step's."""
    time, value = curve(job, target.metric)
    there = time[value >= target.value if target.rising else value <= target.value][:1]
    if not len(there):
        return None, None
    energy = counters.energy(job.run, int(job.steps.start.min()), there)
    seconds = int(there[0] - extent(job.run)[0]) / 1e9
    return seconds, None if energy is None else float(energy[0])
