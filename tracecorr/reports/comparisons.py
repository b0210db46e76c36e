"""A comparison of jobs in words and as rows, for the terminal and the dashboard alike."""

from __future__ import annotations

from collections.abc import Sequence

from tracecorr.analysis import thresholds
from tracecorr.model.studies import Compared, Comparison, Part, Shift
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
    shared = 0
    while all(len(path) > shared + 1 and path[shared] == paths[0][shared] for path in paths):
        shared += 1
    names = ["/".join(path[shared:]) for path in paths]
    return [
        f"{name} ({at + 1})" if names.count(name) > 1 else name for at, name in enumerate(names)
    ]


def is_scaling(comparison: Comparison) -> bool:
    return len({run.ranks for run in comparison.runs}) > 1


def _signed(seconds: float) -> str:
    return ("+" if seconds > 0 else "") + wording.duration(seconds)


def overall(comparison: Comparison) -> Rows:
    rows = [
        [
            name,
            f"{run.ranks:,}",
            "-" if run.global_batch is None else f"{run.global_batch:,.0f}",
            wording.duration(run.step_time_s),
            "-" if run.samples_per_s is None else wording.amount(run.samples_per_s),
            "-" if run.speedup is None else f"{run.speedup:.2f}x",
            f"{run.scaling_efficiency:.0%} {run.scaling}" if run.scaling else "-",
            f"{run.bound.replace('_', ' ')} {run.bound_share:.0%}",
        ]
        for name, run in zip(short_names(comparison), comparison.runs, strict=True)
    ]
    return known(
        ["run", "ranks", "batch", "step", "samples/s", "speed-up", "efficiency", "bound by"], rows
    )


def goals(comparison: Comparison) -> Rows:
    target = comparison.target
    rows = [
        [
            name,
            wording.duration(run.epoch_s),
            "never" if target and run.target_s is None else timed(run.target_s),
            "-" if run.target_energy_j is None else wording.energy(run.target_energy_j),
            money(run.cost_per_million_samples),
            money(run.cost_per_epoch),
        ]
        for name, run in zip(short_names(comparison), comparison.runs, strict=True)
    ]
    goal = f"time to {target.metric} {target.value:.3g}" if target else ""
    return known(
        ["run", "an epoch", goal, "energy to it", "cost a million samples", "cost an epoch"], rows
    )


def parts(comparison: Comparison) -> Rows:
    def cell(run: Compared, part: Part) -> str:
        lost = 0 if part.ideal_epoch_s is None else part.epoch_s - part.ideal_epoch_s
        notable = run.scaling and abs(lost) >= thresholds.SHIFT_SHARE * run.epoch_s
        return wording.duration(part.epoch_s) + (f" ({_signed(lost)})" if notable else "")

    rows = [
        [same[0].name, *map(cell, comparison.runs, same)]
        for same in zip(*(run.parts for run in comparison.runs), strict=True)
        if any(part.epoch_s for part in same)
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
    if step.low_s is None:
        return (
            f"A step of {names[at]} is {than}, but there are too few steps to tell that from noise."
        )
    if not step.is_clear:
        return f"No change beyond noise: a step of {names[at]} is {than}."
    said = f"{'Regression: a' if changes.regression else 'A'} step of {names[at]} is {than}."
    if changes.regression is None:
        return f"{said} Their ranks or batches differ."
    for part in (*changes.operators, *changes.phases):
        if part.is_clear and part.change_s / step.change_s > thresholds.LARGEST_PART_SHARE:
            name = wording.shortened(part.name, 60)
            return f"{said} The largest part is {name}, {_signed(part.change_s)}."
    return said


def shifts(run: Compared, most: int) -> Rows:
    changes = run.changes
    assert changes is not None

    def row(kind: str, shift: Shift) -> list[str]:
        within = (
            "-" if shift.low_s is None else f"± {wording.duration(shift.change_s - shift.low_s)}"
        )
        times = wording.duration(shift.before_s), wording.duration(shift.after_s)
        return [kind, wording.shortened(shift.name, 36), *times, _signed(shift.change_s), within]

    kinds = {
        "phase": changes.phases,
        "operator": changes.operators,
        "transfer": changes.collectives,
    }
    rows = [
        row(kind, each) for kind, listed in kinds.items() for each in listed[:most] if each.is_clear
    ]
    return Rows(
        ["", "time a step", "before", "after", "change", "95%"], [row("", changes.step), *rows], 2
    )


def settings(run: Compared) -> Rows:
    listed = run.changes.settings if run.changes else []
    rows = [
        [each.name, *_differing(each.before or "(not set)", each.after or "(not set)")]
        for each in listed
    ]
    return Rows(["differs", "before", "after"], rows, 3)


def _differing(*texts: str) -> list[str]:
    """Of long texts such as commands, the words from just before they part."""
    words = [text.split(" ") for text in texts]
    same = next(
        (at for at, both in enumerate(zip(*words, strict=False)) if len(set(both)) > 1),
        min(map(len, words)),
    )
    return [" ".join(["…", *each[same - 1 :]] if same > 3 else each) for each in words]
