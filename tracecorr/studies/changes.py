"""What differs between two jobs, and what accounts for the change in their step time."""

from __future__ import annotations

import math
import re
import shlex
from collections import Counter
from collections.abc import Mapping

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.hardware.operators import waiting
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Categorical, Floats, Ints
from tracecorr.arrays.grouping import distinct, find, group_ids, group_max, group_sum
from tracecorr.model.studies import Changes, Setting, Shift
from tracecorr.studies import scaling
from tracecorr.studies.measured import Measured

MAX_LISTED = 10
# These differ between any two launches.
_OF_LAUNCH = re.compile(
    r"^(MASTER_|TORCHELASTIC_|SLURM_|OMPI_COMM|PMIX?_|GROUP_|ROLE_|CUDA_VISIBLE_DEVICES)"
    r"|(RANK|WORLD_SIZE|_FILE|_DIR)$"
)


def between(before: Measured, after: Measured) -> Changes:
    first, second = (job.steps.duration[job.steps.steady] / 1e9 for job in (before, after))
    kinds = before.kinds, after.kinds
    step = _shift("step", first, second, kinds)
    batches = before.batch, after.batch
    alike = before.ranks == after.ranks and (None in batches or scaling.same(*batches))
    least = thresholds.SHIFT_SHARE * min(before.step_s, after.step_s)
    operators = _operators(before), _operators(after)
    return Changes(
        step=step,
        regression=step.low_s > 0 if alike and step.low_s is not None else None,
        settings=_settings(before, after),
        phases=_shifts(before.phases, after.phases, least, kinds),
        operators=_shifts(*operators, least) if all(operators) else [],
        collectives=_shifts(_collectives(before), _collectives(after), least),
    )


def _shifts(
    before: Mapping[str, Floats],
    after: Mapping[str, Floats],
    least: float,
    kinds: tuple[Ints, Ints] | None = None,
) -> list[Shift]:
    """Those beyond noise first, and then by size."""
    none = [np.zeros(len(next(iter(each.values()), [0, 0]))) for each in (before, after)]
    pairs = {
        name: (before.get(name, none[0]), after.get(name, none[1])) for name in {*before, *after}
    }
    found = [
        _shift(name, *two, kinds)
        for name, two in pairs.items()
        if abs(two[1].mean() - two[0].mean()) >= least
    ]
    return sorted(found, key=lambda s: (not s.is_clear, -abs(s.change_s), s.name))[:MAX_LISTED]


def _shift(
    name: str, before: Floats, after: Floats, kinds: tuple[Ints, Ints] | None = None
) -> Shift:
    """With a 95% interval of the change. `kinds` sets apart the steps that are long by design."""
    first, second = float(before.mean()), float(after.mean())
    if min(len(before), len(after)) < 2:
        return Shift(name, first, second, None, None)
    marks = kinds or (np.zeros(len(before), np.int64), np.zeros(len(after), np.int64))
    errors = map(_error, (before, after), marks)
    half = math.hypot(*errors, thresholds.RUN_TO_RUN * max(first, second))
    return Shift(name, first, second, second - first - half, second - first + half)


def _error(seconds: Floats, kind: Ints) -> float:
    """Of the mean. Each kind of step varies about its own."""
    from scipy.special import stdtrit

    errors = []
    for own in (seconds[kind == each] for each in np.unique(kind)):
        count = min(len(own), thresholds.INTERVAL_STRETCHES)
        if count > 2:
            means = [part.mean() for part in np.array_split(own, count)]
            error = stdtrit(count - 1, 0.975) * np.std(means, ddof=1) / math.sqrt(count)
        else:
            error = max(np.ptp(own), thresholds.FEW_STEPS_ERROR * own.mean())
        errors.append(error * len(own) / len(seconds))
    return math.hypot(*errors)


def _by_name(name: Categorical, step: Ints, seconds: Floats, steps: int) -> dict[str, Floats]:
    used, which = distinct(name.codes), group_ids(name.codes)
    sums = group_sum(which * steps + step, seconds, len(used) * steps).reshape(-1, steps or 1)
    return {name.values[code]: sums[at] for at, code in enumerate(used.tolist())}


def _operators(job: Measured) -> dict[str, Floats]:
    """Own time in each profiled step, as the mean over the ranks that profiled it."""
    table = job.run.operators
    name, kind = columns.categorical(table, "name"), columns.categorical(table, "kind")
    step = find(job.steps.numbers, columns.ints(table, "step"))
    rows = (step >= job.steps.warmup) & ~kind.among("comm_kernel", "runtime") & ~waiting(name)
    if not rows.any():
        return {}
    step = group_ids(step[rows])
    cell = group_ids(step, columns.ints(table, "rank")[rows])
    ranks = np.bincount(group_max(cell, step, int(cell.max()) + 1))
    seconds = columns.ints(table, "self_ns")[rows] / ranks[step] / 1e9
    return _by_name(name.take(rows), step, seconds, len(ranks))


def _collectives(job: Measured) -> dict[str, Floats]:
    """A rank's transfer time in each step, hidden or not."""
    transfers, steady = job.job.transfers, job.steps.steady
    rows = transfers.timed & transfers.in_steps
    seconds = (transfers.shared * transfers.members)[rows] / len(job.job.graph.ranks) / 1e9
    step = (np.cumsum(steady) - 1)[transfers.step[rows]]
    return _by_name(transfers.op.take(rows), step, seconds, int(steady.sum()))


def _settings(before: Measured, after: Measured) -> list[Setting]:
    """What only one side could have recorded is no difference."""
    old, new = _described(before), _described(after)
    found = []
    for section in (each for each in old if each in new):
        for name in dict.fromkeys([*old[section], *new[section]]):
            one, other = old[section].get(name), new[section].get(name)
            if one != other and (section == "environment" or None not in (one, other)):
                found.append(Setting(name, one, other))
    return found


def _described(job: Measured) -> dict[str, dict[str, str]]:
    def text(value: object) -> str:
        if isinstance(value, list):
            counts = Counter(map(str, value)).items()
            return ", ".join(f"{count} x {each}" for each, count in counts) or "none"
        return str(value)

    manifest, found = job.run.manifest, {"job": {"ranks": str(job.ranks)}}
    if job.batch:
        found["job"]["global batch"] = f"{job.batch:g}"
    if isinstance(command := manifest.get("command"), list):
        found["job"]["command"] = shlex.join(map(str, command))
    for section in ("software", "hardware", "environment"):
        if isinstance(values := manifest.get(section), dict):
            found[section] = {
                str(name): text(value)
                for name, value in values.items()
                if value is not None and not _OF_LAUNCH.search(str(name))
            }
    return found
