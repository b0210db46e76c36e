"""The studies in words and as rows of text, for the terminal and the dashboard alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tracecorr.model import wording
from tracecorr.model.studies import Buckets, Compared, Comparison, Links, Part, Placement, Shift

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


class Rows(NamedTuple):
    """The first `words` columns hold text, and the rest figures."""

    headings: list[str]
    rows: list[list[str]]
    words: int = 1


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


def money(amount: float | None) -> str:
    return (
        "-"
        if amount is None
        else f"{amount:,.2f}"
        if amount >= 1 or not amount
        else f"{amount:.3g}"
    )


def _timed(seconds: float | None) -> str:
    return "-" if seconds is None else wording.duration(seconds)


def _signed(seconds: float) -> str:
    return "+" * (seconds > 0) + wording.duration(seconds)


def _known(headings: list[str], rows: list[list[str]], words: int = 1) -> Rows:
    """Without the columns that hold nothing."""
    kept = [at for at in range(len(headings)) if any(row[at] != "-" for row in rows)]
    return Rows([headings[at] for at in kept], [[row[at] for at in kept] for row in rows], words)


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
    return _known(
        ["run", "ranks", "batch", "step", "samples/s", "speed-up", "efficiency", "bound by"], rows
    )


def goals(comparison: Comparison) -> Rows:
    target = comparison.target
    rows = [
        [
            name,
            wording.duration(run.epoch_s),
            "never" if target and run.target_s is None else _timed(run.target_s),
            "-" if run.target_energy_j is None else wording.energy(run.target_energy_j),
            money(run.cost_per_million_samples),
            money(run.cost_per_epoch),
        ]
        for name, run in zip(short_names(comparison), comparison.runs, strict=True)
    ]
    goal = f"time to {target.metric} {target.value:.3g}" if target else ""
    return _known(
        ["run", "an epoch", goal, "energy to it", "cost a million samples", "cost an epoch"], rows
    )


def parts(comparison: Comparison) -> Rows:
    def cell(run: Compared, part: Part) -> str:
        lost = (
            None
            if part.ideal_epoch_s is None or not run.scaling
            else part.epoch_s - part.ideal_epoch_s
        )
        notable = lost is not None and abs(lost) >= 0.005 * run.epoch_s
        return wording.duration(part.epoch_s) + (f" ({_signed(lost or 0)})" if notable else "")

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
    for shifts in (changes.operators, changes.phases):
        alike = [each for each in shifts if each.is_clear and each.change_s / step.change_s > 0.25]
        if alike:
            name = wording.shortened(alike[0].name, 60)
            return f"{said} The largest part is {name}, {_signed(alike[0].change_s)}."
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


def link(links: Links) -> str:
    given = links.placement
    words = [wording.bit_rate(given.bandwidth_bytes_per_s)] if given.bandwidth_bytes_per_s else []
    words += [] if links.latency_s is None else [f"{wording.duration(links.latency_s)} of latency"]
    between = "hosts" if given.name == "by host" else "regions"
    return f"{' and '.join(words)} between {len(given.regions):,} {between}"


def traffic(links: Links) -> str:
    given = links.placement
    said = "It is not known how many bytes cross between them."
    if given.crossing_bytes is not None:
        said = f"{wording.size(given.crossing_bytes)} a step cross between them."
    if given.step_cost is not None:
        said += f" 1,000 steps cost {money(1000 * given.step_cost)}"
        before = links.measured_step_cost
        said += "." if before is None else f" instead of {money(1000 * before)}."
    return said


def _placements(
    title: str, names: Sequence[str], listed: Sequence[Placement], step_s: float
) -> Rows:
    rows = [
        [
            name,
            wording.duration(each.step_time_s),
            f"{step_s / each.step_time_s:.2f}x",
            "-" if each.crossing_bytes is None else wording.size(each.crossing_bytes),
            money(each.step_cost and 1000 * each.step_cost),
        ]
        for name, each in zip(names, listed, strict=True)
    ]
    return _known([title, "step", "speed", "crossing", "1,000 steps cost"], rows)


def sweep(links: Links, step_s: float) -> Rows:
    names = [wording.bit_rate(each.bandwidth_bytes_per_s or 0) for each in links.sweep]
    return _placements("bandwidth", names, links.sweep, step_s)


def cuts(links: Links, step_s: float) -> Rows:
    names = [f"{each.name}: {wording.shortened('/'.join(each.regions), 30)}" for each in links.cuts]
    return _placements("cut across", names, links.cuts, step_s)


def padding(waste: float, imbalance: float | None) -> str:
    said = f"{wording.percent(waste)} of the batches is padding"
    if imbalance is None:
        return f"{said}."
    return f"{said}, and a step's fullest rank has {wording.percent(imbalance)} more than the mean."


def bucketings(buckets: Buckets) -> Rows:
    rows = [
        [
            str(each.buckets),
            wording.shortened(str(each.bounds), 50),
            wording.percent(each.padding_waste),
            wording.duration(each.step_time_s),
            f"{each.speedup:.2f}x",
        ]
        for each in buckets.counts
    ]
    return Rows(["buckets", "bounds", "padding", "step", "speed"], rows, 2)


def sampler(buckets: Buckets) -> str:
    return (
        f"batch_sampler=tracecorr.BucketSampler(lengths, batch_size, {buckets.counts[-1].bounds})"
    )
