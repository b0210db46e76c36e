"""What differs between two jobs, and what accounts for the change in their step time."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.hardware.operators import waiting
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Categorical, Floats, Ints
from tracecorr.arrays.grouping import distinct, find, group_ids, group_max, group_sum
from tracecorr.model.studies import Changes, Outcome, Setting, Shift
from tracecorr.studies import phases, scaling
from tracecorr.studies.measured import WAITING, Measured
from tracecorr.studies.noise import Noise, is_long

MAX_LISTED = 10
# These differ between any two launches.
_OF_LAUNCH = re.compile(
    r"^(MASTER_|TORCHELASTIC_|SLURM_|OMPI_COMM|PMIX?_|GROUP_|ROLE_|CUDA_VISIBLE_DEVICES)"
    r"|(RANK|WORLD_SIZE|_FILE|_DIR)$"
)


def between(before: Measured, after: Measured) -> Changes:
    first, second = before.durations, after.durations
    noise = Noise(first, second, (_kinds(before, after), _kinds(after, before)))
    step = noise.shift("step", first, second)
    ordinary = noise.shift("ordinary step", before.ordinary, after.ordinary, by_kind=False)
    outcome = _outcome(step, ordinary, float(np.median(second) / np.median(first)))
    batches = before.batch, after.batch
    alike = before.ranks == after.ranks and (None in batches or scaling.same(*batches))
    unsure = outcome == "cannot_tell" and (
        step.low_s is None or max(step.change_s, ordinary.change_s) > 0
    )
    least = thresholds.SHIFT_SHARE * min(before.step_s, after.step_s)
    in_phases = _listed(phases.shifts(before, after, noise, least))
    # One rank's slow kernel would be lost in the mean over many.
    ranks = max(in_phases, key=lambda each: _part(each, step), default=step).ranks
    operators = _operators(before, ranks), _operators(after, ranks)
    if ranks and not all(operators):
        ranks, operators = [], (_operators(before, []), _operators(after, []))
    in_operators = _shifts(*operators, noise, least) if all(operators) else []
    return Changes(
        step=step,
        ordinary_step=ordinary,
        outcome=outcome,
        regression=outcome == "slower" if alike and not unsure else None,
        settings=_settings(before, after),
        phases=in_phases,
        operators=_listed(replace(each, ranks=ranks) for each in in_operators),
        collectives=_listed(_shifts(_collectives(before), _collectives(after), noise, least)),
    )


def largest(shifts: Iterable[Shift], step: Shift, least: float) -> Shift | None:
    """What accounts for most of the step's change, if for this share of it. One that is within
    its own noise must account for half."""
    found = (each for each in shifts if _part(each, step) >= (least if each.is_clear else 0.5))
    return max(found, key=lambda each: _part(each, step), default=None)


def _part(shift: Shift, step: Shift) -> float:
    """Waiting accounts for nothing: it follows from what other ranks did."""
    return shift.change_s / step.change_s if step.change_s and shift.name != WAITING else 0


def _outcome(step: Shift, ordinary: Shift, medians: float) -> Outcome:
    if step.is_clear and step.change_s > 0:
        return "slower"
    # A pause in the first run, or fewer checkpoints in the second, can hide slower steps.
    grew = min(ordinary.after_s / ordinary.before_s, medians) > 1 + thresholds.LARGE_CHANGE_SHARE
    if step.low_s is None or (ordinary.is_clear and grew):
        return "cannot_tell"
    if step.is_clear:
        return "faster"
    return (
        "cannot_tell"
        if abs(step.change_s) > thresholds.LARGE_CHANGE_SHARE * step.before_s
        else "unchanged"
    )


def _kinds(job: Measured, other: Measured) -> Ints:
    """For each training step: 1 if a rank evaluated or saved, 2 just after that, 3 if it is long
    in both runs for another reason, or else 0."""
    in_both = np.isin(job.numbers, other.numbers[is_long(other.durations)]) & is_long(job.durations)
    kinds = np.where(job.aside, 1, 2 * np.append(False, job.aside[:-1]))
    return np.where(in_both & ~job.aside, 3, kinds)


def _shifts(
    before: Mapping[str, Floats], after: Mapping[str, Floats], noise: Noise, least: float
) -> Iterator[Shift]:
    none = [np.zeros(len(next(iter(each.values()), [0, 0]))) for each in (before, after)]
    for name in {*before, *after}:
        old, new = before.get(name, none[0]), after.get(name, none[1])
        if abs(new.mean() - old.mean()) >= least:
            yield noise.shift(name, old, new, by_kind=False)


def _listed(shifts: Iterable[Shift]) -> list[Shift]:
    """Those beyond noise first, and then by size; but waiting last."""

    def place(each: Shift) -> tuple[bool, bool, float, str]:
        return each.name == WAITING, not each.is_clear, -abs(each.change_s), each.name

    return sorted(shifts, key=place)[:MAX_LISTED]


def _by_name(name: Categorical, step: Ints, seconds: Floats, steps: int) -> dict[str, Floats]:
    used, which = distinct(name.codes), group_ids(name.codes)
    sums = group_sum(which * steps + step, seconds, len(used) * steps).reshape(-1, steps or 1)
    return {name.values[code]: sums[at] for at, code in enumerate(used.tolist())}


def _operators(job: Measured, only: list[int]) -> dict[str, Floats]:
    """Own time in each profiled step, as the mean over those of the ranks that profiled it."""
    table = job.run.operators
    name, kind = columns.categorical(table, "name"), columns.categorical(table, "kind")
    step = find(job.steps.numbers, columns.ints(table, "step"))
    rows = (step >= job.steps.warmup) & ~kind.among("comm_kernel", "runtime") & ~waiting(name)
    if only:
        rows &= np.isin(columns.ints(table, "rank"), only)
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
    found = _by_name(transfers.op.take(rows), step, seconds, int(steady.sum()))
    stand_in = (np.cumsum(steady) - 1)[job.steps.stand_in[job.steps.training]]
    return {name: each[stand_in] for name, each in found.items()}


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
