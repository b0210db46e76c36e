"""A comparison of jobs in words and as rows, for the terminal and the dashboard alike."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from tracecorr.analysis import thresholds
from tracecorr.model.studies import Changes, Compared, Comparison, Part, Shift
from tracecorr.reports.rows import Rows, known, money, timed
from tracecorr.studies.measured import Measured
from tracecorr.text import wording

_STAYS = {
    "init": "Start-up does not shrink. Cache what each rank prepares, or launch less often",
    "evaluation": "Evaluation does not shrink. Share it among the ranks with a DistributedSampler",
    "checkpoint": "Saving does not shrink. Use torch.distributed.checkpoint, or save less often",
    "data": "Waiting for data does not shrink. The ranks may share slow storage or too few cores",
    "compute": "Compute does not shrink. The batch of each rank may be too small for its device",
    "communication": "Exposed communication does not shrink. Overlap it, or use larger batches",
    "waiting": "Waiting for other ranks does not shrink. `tracecorr analyze` says for which",
    "other": "Time outside any phase does not shrink. Name it with tracecorr.phase",
}


def notes(jobs: Sequence[Measured]) -> list[str]:
    said = []
    if unknown := [job.name for job in jobs if job.batch is None]:
        said.append(
            f"The global batch of {', '.join(unknown)} is not known, so neither is throughput or "
            "scaling. Record all ranks with `tracecorr run`, or log samples=N."
        )
    return said + [
        f"{job.name} is not complete ({job.run.status}), so it may lack late phases."
        for job in jobs
        if job.run.status in ("failed", "hung", "running")
    ]


def short_names(comparison: Comparison) -> list[str]:
    """Without the folders that all paths share."""
    paths = [run.path.rstrip("/").split("/") for run in comparison.runs]
    shared = _shared([path[:-1] for path in paths])
    names = ["/".join(path[shared:]) for path in paths]
    return [
        f"{name} ({at + 1})" if names.count(name) > 1 else name for at, name in enumerate(names)
    ]


def _shared(lists: list[list[str]]) -> int:
    """How many items they all start with."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


def is_scaling(comparison: Comparison) -> bool:
    return len({run.ranks for run in comparison.runs}) > 1


def _signed(seconds: float) -> str:
    return ("+" if seconds > 0 else "") + wording.duration(seconds)


def overall(comparison: Comparison) -> Rows:
    rows = [
        {
            "run": name,
            "ranks": f"{run.ranks:,}",
            "batch": "-" if run.global_batch is None else f"{run.global_batch:,.0f}",
            "step": wording.duration(run.step_time_s),
            "samples/s": "-" if run.samples_per_s is None else wording.amount(run.samples_per_s),
            "speed-up": "-" if run.speedup is None else f"{run.speedup:.2f}x",
            "efficiency": f"{run.scaling_efficiency:.0%} {run.scaling}" if run.scaling else "-",
            "bound by": f"{run.bound.replace('_', ' ')} {run.bound_share:.0%}",
        }
        for name, run in zip(short_names(comparison), comparison.runs, strict=True)
    ]
    return known(rows)


def goals(comparison: Comparison) -> Rows:
    target = comparison.target
    goal = f"time to {target.metric} {target.value:.3g}" if target else ""
    rows = [
        {
            "run": name,
            "an epoch": wording.duration(run.epoch_s),
            goal: "never" if target and run.target_s is None else timed(run.target_s),
            "energy to it": "-" if (used := run.target_energy_j) is None else wording.energy(used),
            "cost a million samples": money(run.cost_per_million_samples),
            "cost an epoch": money(run.cost_per_epoch),
        }
        for name, run in zip(short_names(comparison), comparison.runs, strict=True)
    ]
    return known(rows)


def parts_taking_time(comparison: Comparison) -> list[tuple[Part, ...]]:
    """Each such part of an epoch, as it is in every run."""
    alike = zip(*(run.parts for run in comparison.runs), strict=True)
    return [same for same in alike if any(part.epoch_s for part in same)]


def parts(comparison: Comparison) -> Rows:
    def cell(run: Compared, part: Part) -> str:
        lost = 0 if part.ideal_epoch_s is None else part.epoch_s - part.ideal_epoch_s
        notable = run.scaling and abs(lost) >= thresholds.SHIFT_SHARE * run.epoch_s
        return wording.duration(part.epoch_s) + (f" ({_signed(lost)})" if notable else "")

    rows = [
        [same[0].name, *map(cell, comparison.runs, same)] for same in parts_taking_time(comparison)
    ]
    return Rows(["an epoch (over ideal)", *short_names(comparison)], rows)


def flags(comparison: Comparison) -> list[str]:
    """Of the largest run, the costliest first."""
    run = max(comparison.runs, key=lambda run: run.ranks)
    return [
        f"{_STAYS[part.name]}. It is {wording.percent(part.epoch_s / run.epoch_s)} of the time "
        f"on {run.ranks:,} ranks."
        for part in sorted(run.parts, key=lambda part: -part.epoch_s)
        if part.does_not_shrink
    ]


def verdict(comparison: Comparison, at: int) -> str:
    """Of one run against the first."""
    names, changes = short_names(comparison), comparison.runs[at].changes
    assert changes is not None
    step = changes.step
    share = wording.percent(abs(step.change_s) / step.before_s)
    than = f"{share} {'longer' if step.change_s > 0 else 'shorter'} than one of {names[0]}"
    said = f"step of {names[at]} is {than}"
    if step.low_s is None:
        return f"A {said}, but there are too few steps to tell that from noise."
    if not step.is_clear:
        return f"No change beyond noise: a {said}."
    said = f"Regression: a {said}." if changes.regression else f"A {said}."
    if changes.regression is None:
        return f"{said} Their ranks or batches differ."
    for part in (*changes.operators, *changes.phases):
        if part.is_clear and part.change_s / step.change_s > thresholds.LARGEST_PART_SHARE:
            name = wording.shortened(part.name, 60)
            return f"{said} The largest part is {name}, {_signed(part.change_s)}."
    return said


def shifts(changes: Changes, most: int) -> Rows:
    def row(kind: str, shift: Shift) -> list[str]:
        within = "-" if shift.low_s is None else f"± {timed(shift.change_s - shift.low_s)}"
        times = wording.duration(shift.before_s), wording.duration(shift.after_s)
        return [kind, wording.shortened(shift.name, 36), *times, _signed(shift.change_s), within]

    kinds = {
        "phase": changes.phases,
        "operator": changes.operators,
        "transfer": changes.collectives,
    }
    rows = [row("", changes.step)]
    for kind, listed in kinds.items():
        rows += [row(kind, each) for each in listed[:most] if each.is_clear]
    return Rows(["", "time a step", "before", "after", "change", "95%"], rows, 2)


def settings(changes: Changes) -> Rows:
    rows = [
        [each.name, *_differing(each.before or "(not set)", each.after or "(not set)")]
        for each in changes.settings
    ]
    return Rows(["differs", "before", "after"], rows, 3)


def _differing(*texts: str) -> list[str]:
    """Of long texts such as commands, the words from just before they part."""
    words = [text.split(" ") for text in texts]
    same = _shared(words)
    return [" ".join(["…", *each[same - 1 :]] if same > 3 else each) for each in words]
