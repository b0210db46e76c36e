"""The figures of two stretches of one run, as those of both together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from tracecorr.analysis.hardware.bandwidth import MAX_SIZES
from tracecorr.model.ledger import Entry, Ledger
from tracecorr.model.report import Communication, Gpu, Job, Operator, Rank, Report
from tracecorr.model.warnings import RunWarning, merge

T = TypeVar("T")
Weights = Sequence[float]

# These count something in each window's own steps. Any other warning is of the whole recording.
_ADDING_UP = {
    "unmatched_collectives",
    "mismatched_collectives",
    "causality_violations",
    "forward_inferred",
    "device_time_missing",
    "await_unseen",
    "untraced_syncs",
    "steps_untimed",
}
# Every window has these while they hold. One from the cache may have them of a time now past.
_OF_THE_FILES = {"truncated_file", "damaged_records", "unreadable_file", "missing_ranks"}


def added(first: Report, later: Report) -> Report:
    """The verdict and findings are left as the later one's."""
    steps = [_steady_steps(each.job) for each in (first, later)]
    return replace(
        later,
        job=_job(first.job, later.job, steps),
        ranks=[
            _rank(own[0], own[1], steps) if len(own) > 1 else own[0]
            for own in _grouped([*first.ranks, *later.ranks], lambda each: each.rank)
        ],
        communication=_communication([*first.communication, *later.communication]),
        warnings=_warnings(first.warnings, later.warnings),
        ledger=ledger(first.ledger, later.ledger),
    )


def _steady_steps(job: Job) -> float:
    return job.training_s / job.step_time_s if job.training_s and job.step_time_s else 0


def _sum(values: Iterable[Any]) -> Any:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _mean(values: Iterable[float | None], weights: Weights) -> float | None:
    known = [(v, w) for v, w in zip(values, weights, strict=True) if v is not None and w]
    return sum(v * w for v, w in known) / sum(w for _, w in known) if known else None


def _sums(parts: Sequence[Any], *names: str) -> dict[str, Any]:
    return {name: _sum(getattr(each, name) for each in parts) for name in names}


def _means(parts: Sequence[Any], weights: Weights, *names: str) -> dict[str, Any]:
    return {name: _mean((getattr(each, name) for each in parts), weights) for name in names}


def _job(first: Job, later: Job, steps: Weights) -> Job:
    both = first, later
    time = [each.training_s or 0 for each in both]
    balanced = _mean((each.balanced_speedup and 1 / each.balanced_speedup for each in both), time)
    per_step = (
        "step_time_s",
        "step_energy_j",
        "sample_energy_j",
        "padding_waste",
        "length_imbalance",
    )
    return replace(
        later,
        **_sums(both, "steps", "warmup_steps", "warmup_s", "training_s"),
        **_means(both, steps, *per_step),
        **_means(both, time, "replay_error", "collector_overhead"),
        balanced_speedup=balanced and 1 / balanced,
    )


def _rank(first: Rank, later: Rank, steps: Weights) -> Rank:
    both = first, later
    return replace(
        later,
        **_sums(both, "collectives", "matched_collectives", "wait_s", "exposed_wait_s", "blame_s"),
        phases_s=_by_name(first.phases_s, later.phases_s, 0, _sum),
        step_phases_s=_by_name(
            first.step_phases_s, later.step_phases_s, 0, lambda own: _mean(own, steps) or 0
        ),
        step_counters=_by_name(
            first.step_counters, later.step_counters, None, lambda own: _mean(own, steps) or 0
        ),
        gpu=_gpu(first.gpu, later.gpu) if first.gpu and later.gpu else first.gpu or later.gpu,
        top_kernels=_operators(first.top_kernels, later.top_kernels),
        top_operators=_operators(first.top_operators, later.top_operators),
        slower_than_peers=first.slower_than_peers or later.slower_than_peers,
    )


def _by_name(
    first: Mapping[str, float],
    later: Mapping[str, float],
    absent: float | None,
    join: Callable[[list[float | None]], float],
) -> dict[str, float]:
    return {n: join([first.get(n, absent), later.get(n, absent)]) for n in {**first, **later}}


def _gpu(*both: Gpu) -> Gpu:
    times = _sums(both, *(each.name for each in fields(Gpu) if each.name != "overlap"))
    return Gpu(**times, **_means(both, [each.comm_s for each in both], "overlap"))


def _operators(first: list[Operator], later: list[Operator]) -> list[Operator]:
    if not first or not later:
        return first or later
    alike = _grouped([*first, *later], lambda each: each.name)
    summed = [replace(own[0], **_sums(own, "count", "self_s")) for own in alike]
    return sorted(summed, key=lambda each: -each.self_s)[: max(len(first), len(later))]


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def _communication(rows: list[Communication]) -> list[Communication]:
    found = [each for own in _grouped(rows, lambda r: (r.group, r.op)) for each in _by_size(own)]
    return sorted(found, key=lambda each: (-each.transfer_s, each.group, each.op))


def _by_size(rows: list[Communication]) -> Iterator[Communication]:
    """A median becomes the mean of the windows' medians."""
    many = len({row.bytes for row in rows}) > MAX_SIZES
    for own in _grouped(rows, lambda row: (row.bytes or 0).bit_length() if many else row.bytes):
        most = max(own, key=lambda row: row.count)
        # As if each were of that size.
        times = (row.median_transfer_s * (most.bytes or 1) / (row.bytes or 1) for row in own)
        time = _mean(times, [row.count for row in own]) or most.median_transfer_s
        # The rates stay those of the row's own size and time.
        scale = most.median_transfer_s / time
        yield replace(
            most,
            **_sums(own, "count", "transfer_s"),
            median_transfer_s=time,
            algbw_bytes_per_s=most.algbw_bytes_per_s and most.algbw_bytes_per_s * scale,
            busbw_bytes_per_s=most.busbw_bytes_per_s and most.busbw_bytes_per_s * scale,
        )


def _warnings(first: list[RunWarning], later: list[RunWarning]) -> list[RunWarning]:
    found = {each.code: each for each in first if each.code not in _OF_THE_FILES}
    for each in later:
        if each.code in _ADDING_UP and each.code in found:
            count = found[each.code].count + each.count
            found[each.code] = RunWarning(each.code, count, (f"{count:,}",) if each.details else ())
        else:
            found[each.code] = each
    return list(merge(found.values()))


def ledger(first: Ledger | None, later: Ledger | None) -> Ledger | None:
    if not first or not later:
        return first or later
    entries = [
        # Whom the others waited for in the stretch that holds more of it.
        Entry(one.name, one.seconds + other.seconds, max(one, other, key=lambda e: e.seconds).ranks)
        for one, other in zip(first.entries, later.entries, strict=True)
    ]
    wall_s = first.wall_s + later.wall_s or 1e-9
    productive_s = first.goodput * first.wall_s + later.goodput * later.wall_s
    return Ledger(wall_s, productive_s / wall_s, entries)
