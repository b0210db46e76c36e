"""A comparison of jobs in words and as rows, for the terminal and the dashboard alike."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from tracecorr.analysis import thresholds
from tracecorr.analysis.graph.work import BLOCKED
from tracecorr.model.ledger import Entry, EntryName, Ledger
from tracecorr.model.studies import Changes, Compared, Comparison, Part, Shift
from tracecorr.reports.rows import Rows, known, money, timed
from tracecorr.studies.changes import largest
from tracecorr.studies.measured import WAITING, Measured
from tracecorr.text import wording

_SIZES = {"ranks", "global batch"}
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
    if unfinished := [job.name for job in jobs if job.epochs is None]:
        said.append(
            f"No epoch is seen to end in {', '.join(unfinished)}, so the time of one is not known. "
            "Record into the second epoch, or log epoch=N."
        )
    starts = [
        f"{wording.duration(seconds / job.epochs)} in {job.name}"
        for job in jobs
        if job.epochs
        and (seconds := float(job.parts["init"].mean())) > thresholds.UNSHRUNK_SHARE * job.wall_s
    ]
    if starts:
        said.append(f"An epoch includes its share of start-up and shutdown: {', '.join(starts)}.")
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
            "an epoch": timed(run.epoch_s),
            goal: "never" if target and run.target_s is None else timed(run.target_s),
            "energy to it": "-" if (used := run.target_energy_j) is None else wording.energy(used),
            "cost a million samples": money(run.cost_per_million_samples),
            "cost an epoch": money(run.cost_per_epoch if by_epoch(comparison) else None),
            "cost of the run": money(None if by_epoch(comparison) else run.cost_per_run),
        }
        for name, run in zip(short_names(comparison), comparison.runs, strict=True)
    ]
    listed = known(rows)
    return listed if len(listed.headings) > 1 else Rows([], [])


def ledgers(comparison: Comparison) -> Rows:
    """Without the entries that are too small to matter in every run."""
    found = [run.ledger for run in comparison.runs]

    def cell(ledger: Ledger, entry: Entry) -> str:
        whom = f", {wording.numbered('rank', entry.ranks)}" if entry.ranks else ""
        share = wording.percent(entry.seconds / ledger.wall_s)
        return f"{wording.duration(entry.seconds)} ({share}{whom})" if entry.seconds else "0 s"

    rows = [["wall time", *(wording.duration(each.wall_s) for each in found)]]
    for name in dict.fromkeys(entry.name for each in found for entry in each.entries):
        pairs = [(each, _entry(each, name)) for each in found]
        if any(entry.seconds >= thresholds.SHIFT_SHARE * each.wall_s for each, entry in pairs):
            rows.append([name, *(cell(*pair) for pair in pairs)])
    rows.append(["goodput", *(wording.percent(each.goodput) for each in found)])
    return Rows(["ledger", *short_names(comparison)], rows)


def _entry(ledger: Ledger, name: EntryName) -> Entry:
    return next((each for each in ledger.entries if each.name == name), Entry(name, 0, []))


def by_epoch(comparison: Comparison) -> bool:
    """Whether parts are told for an epoch. Otherwise they are for the whole run."""
    return all(run.epochs for run in comparison.runs)


def period(comparison: Comparison) -> str:
    return "an epoch" if by_epoch(comparison) else "the whole run"


def part_s(comparison: Comparison, part: Part) -> float:
    return (part.epoch_s or 0) if by_epoch(comparison) else part.run_s


def parts_taking_time(comparison: Comparison) -> list[tuple[Part, ...]]:
    """Each such part, as it is in every run."""
    alike = zip(*(run.parts for run in comparison.runs), strict=True)
    return [same for same in alike if any(part.run_s for part in same)]


def parts(comparison: Comparison) -> Rows:
    def cell(run: Compared, part: Part) -> str:
        lost = 0 if part.ideal_run_s is None else part.run_s - part.ideal_run_s
        said = wording.duration(part_s(comparison, part))
        if not run.scaling or abs(lost) < thresholds.SHIFT_SHARE * run.run_s:
            return said
        return f"{said} ({_signed(lost / (run.epochs or 1) if by_epoch(comparison) else lost)})"

    rows = [
        [same[0].name, *map(cell, comparison.runs, same)] for same in parts_taking_time(comparison)
    ]
    ideal = " (over ideal)" * any(run.scaling for run in comparison.runs)
    return Rows([period(comparison) + ideal, *short_names(comparison)], rows)


def flags(comparison: Comparison) -> list[str]:
    """Of the largest run, the costliest first."""
    run = max(comparison.runs, key=lambda run: run.ranks)
    return [
        f"{_STAYS[part.name]}. It is {wording.percent(part.run_s / run.run_s)} of the time "
        f"on {run.ranks:,} ranks."
        for part in sorted(run.parts, key=lambda part: -part.run_s)
        if part.does_not_shrink
    ]


def verdict(comparison: Comparison, at: int) -> str:
    """Of one run against the first."""
    names, changes = short_names(comparison), comparison.runs[at].changes
    assert changes is not None
    step, ordinary = changes.step, changes.ordinary_step
    said = f"step of {names[at]} is {_longer(step)} than one of {names[0]}"
    if changes.outcome == "unchanged":
        assert step.high_s is not None
        unseen = wording.percent((step.high_s - step.change_s) / step.before_s)
        return f"No change beyond noise: a {said}. The noise is {unseen} of a step."
    if changes.outcome != "cannot_tell":
        said = f"Regression: a {said}." if changes.regression else f"A {said}."
    elif step.low_s is None:
        said = f"Cannot tell: a {said}, but there are too few steps to tell that from noise."
    else:
        said = f"Cannot tell: a {said}, but the steps vary too much to be sure. Record more steps."
    if changes.regression is None and _SIZES & {each.name for each in changes.settings}:
        said += " Their ranks or batches differ."
    # Otherwise the long steps make no great difference.
    if (
        abs(step.change_s - ordinary.change_s)
        > max(map(abs, (step.change_s, ordinary.change_s))) / 2
    ):
        said += (
            f" Without the steps that take over twice the usual time, it is {_longer(ordinary)}."
        )
    return said + _largest(changes, max(comparison.runs[0].ranks, comparison.runs[at].ranks))


def _longer(shift: Shift) -> str:
    share = wording.percent(abs(shift.change_s) / shift.before_s)
    return f"{share} {'longer' if shift.change_s > 0 else 'shorter'}"


def _largest(changes: Changes, ranks: int) -> str:
    def named(shift: Shift) -> str:
        return f"{wording.shortened(shift.name, 60)} on {whose(shift)}, {_signed(shift.change_s)}"

    phase = largest(changes.phases, changes.step, thresholds.LARGEST_PHASE_SHARE)
    if phase is None:
        return ""
    said = f" The largest part is {named(phase)}."
    inner = changes.collectives if phase.name == BLOCKED else changes.operators
    if within := largest(inner, phase, thresholds.LARGEST_PART_SHARE):
        kind = "transfer" if phase.name == BLOCKED else "operator"
        said += f" The {kind} that changed most is {wording.shortened(within.name, 60)}."
    # A few ranks that differ from the rest matter, though all ranks may have changed more.
    few = [each for each in changes.phases if 0 < len(each.ranks) <= ranks / 2]
    other = largest(
        (each for each in few if each is not phase), changes.step, thresholds.LARGEST_PART_SHARE
    )
    return f"{said} Another is {named(other)}." if other else said


def whose(shift: Shift) -> str:
    if shift.rotating:
        return "each step's slowest rank"
    return wording.numbered("rank", shift.ranks) if shift.ranks else "all ranks"


def own_phases(changes: Changes) -> list[Shift]:
    """Without waiting, which follows from them, unless nothing else has clearly changed."""
    own = [each for each in changes.phases if each.name != WAITING]
    return own if any(each.is_clear for each in own) else changes.phases


def label(shift: Shift, most: int) -> str:
    name = wording.shortened(shift.name, most)
    return f"{name} on {whose(shift)}" if shift.ranks or shift.rotating else name


def shifts(changes: Changes, most: int) -> Rows:
    def row(kind: str, shift: Shift) -> list[str]:
        within = "-" if shift.low_s is None else f"± {timed(shift.change_s - shift.low_s)}"
        times = wording.duration(shift.before_s), wording.duration(shift.after_s)
        return [kind, label(shift, 36), *times, _signed(shift.change_s), within]

    kinds = {
        "phase": own_phases(changes),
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
