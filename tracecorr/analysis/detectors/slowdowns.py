"""All ranks became slower than they were."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracecorr.analysis import thresholds, verdict
from tracecorr.analysis.detectors import input_bound
from tracecorr.analysis.detectors.loader_restarts import loader_workers
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.work import GAPS, OTHER
from tracecorr.analysis.hardware import counters
from tracecorr.analysis.hardware.allocator import retries_explain
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search, changes, past
from tracecorr.analysis.search.delays import Labels
from tracecorr.analysis.search.pace import Pace, batches, roles
from tracecorr.analysis.search.pricing import Suspect, least_loss_ns, matters
from tracecorr.analysis.thresholds.past import (
    CHANGED_STEPS,
    CHORE_SHARE,
    CREEP_END_SHARE,
    GREW_ALONG_SHARE,
    LOADER_SHARE,
    MOST_WORKERS,
    SAME_STEPS_SHARE,
)
from tracecorr.arrays import series
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.model.counters import RETRIES, THROTTLED

MAX_PHASES = 3
# These come now and then by design, so each is compared with the ones before it.
CHORES = ("checkpoint", "evaluation", "gc", "pickling")


class Growth(NamedTuple):
    """In the usual steps, and in the slow ones or at the end of a creep."""

    before: float
    after: float

    @property
    def rise(self) -> float:
        return self.after - self.before


@dataclass(frozen=True)
class Slowdown:
    """Times are seconds. `phases` are by label, the one that grew most first."""

    shape: changes.Shape
    cause: str
    phases: dict[str, Growth]
    step: Growth
    # The levels of the counters that show why, if any do.
    signs: dict[str, Growth]
    # Those that became slower, if only some stages of a pipeline have the phase.
    ranks: list[int]
    world_size: int


class _Found(NamedTuple):
    pace: Pace
    shape: changes.Shape
    slow: Bools
    usual: Bools
    excess: Floats


def detect(search: Search) -> Iterator[Suspect]:
    job, steps = search.job, search.job.graph.steps
    least = least_loss_ns(steps)
    time = dict(zip(job.work.label.values, job.work.steady_by_label.max(axis=0), strict=True))
    large = [each for each in search.delays.by_cause() if sum(time[at] for at in each[1]) >= least]
    found = [each for own in large for each in _of_cause(search, *own)]
    routine = [label for label in search.delays.own_labels if causes.of(label) not in CHORES]
    rest = tuple(label for label in routine if not any(label in f.pace.labels for f in found))
    if len(rest) == len(routine):
        # Many phases may each have grown a little. Loading has rhythms of its own.
        rest = tuple(label for label in rest if causes.of(label) != "data_loading")
        found += _rises(search, Pace(search, rest, search.once(roles)))
        rest = ()
    found.sort(key=lambda each: -steps.total(each.excess))
    while found:
        first, *others = found
        alike = [first, *(each for each in others if _same_steps(first.slow, each.slow))]
        found = [each for each in others if not _same_steps(first.slow, each.slow)]
        if rest and (along := _along(search, first, rest)):
            alike, rest = [*alike, along], ()
        if suspect := _suspect(search, alike):
            yield suspect


def _of_cause(search: Search, cause: str, labels: Labels) -> list[_Found]:
    job, members = search.job, search.once(roles)
    if cause == "data_loading" and job.replicas.pipeline:
        time = np.nansum(search.delays.time(labels), axis=1)
        members = [own for own in members if time[own].max() > LOADER_SHARE * time.max()]
        if sum(map(len, members)) < 2:  # a lone loader is a straggler
            return []
    found = _rises(search, Pace(search, labels, members), cause)
    if not found and cause != "compute" and job.replicas.pipeline and len(members) > 1:
        # When all replicas of a stage are slow, none of them stands out from its peers.
        paces = (Pace(search, labels, [own]) for own in members if len(own) > 1)
        found = [each for pace in paces for each in _rises(search, pace, cause)]
    return found


def _rises(search: Search, pace: Pace, cause: str = "compute") -> list[_Found]:
    steps, known = search.job.graph.steps, pace.known.copy()
    if cause == "data_loading":
        known &= ~_epoch_starts(search)
    if not known.any():
        return []
    duration = steps.net
    if cause == "compute" and search.job.replicas.pipeline:
        # The bubbles grow with the stages' work.
        duration = duration * min(pace.times[known].sum() / duration[known].sum(), 1)
    found = []
    if cause not in CHORES or cause == "gc":
        found = _among(search, pace, known, duration[known])
    if cause in CHORES:
        found = [each for each in found if each.shape in ("jump", "creep", "spells")]
        done = known & (pace.times > CHORE_SHARE * steps.typical_ns)
        if not found and done.any():
            between = np.median((duration - pace.times)[known]) * steps.total(known)
            between /= steps.total(done)
            found = _among(search, pace, done, pace.times[done] + between)
            found = [each for each in found if each.shape not in ("spikes", "slow_start")]
    return [each for each in found if _is_loss(search, each, cause)]


def _epoch_starts(search: Search) -> Bools:
    """Loaders are slow there by design, and an earlier detector has judged that."""
    epoch = np.fmax.reduce(search.job.step_column("epoch"), axis=0)
    found = [np.append(False, np.diff(epoch) > 0), *(each.affected for each in search.suspects)]
    # With epochs of a step or two, there would be nothing left to search.
    few = [each for each in found if 2 * each.sum() < len(epoch)]
    return np.any([np.zeros(len(epoch), bool), *few], axis=0)  # type: ignore[no-any-return]


def _among(search: Search, pace: Pace, known: Bools, duration: Floats) -> list[_Found]:
    rises, found = past.rises(search, known, pace.times[known], duration), []
    for rise in rises:
        slow, usual, excess = np.zeros_like(known), np.zeros_like(known), np.zeros(len(known))
        slow[known], excess[known] = rise.slow, rise.excess
        usual[known] = changes.usual_steps(rise, rises)
        found.append(_Found(pace, rise.shape, slow, usual, excess))
    return found


def _is_loss(search: Search, found: _Found, cause: str) -> bool:
    """Not if the time only moved from another phase, or went into more work."""
    steps, delays = search.job.graph.steps, search.delays
    if not matters(steps, found.slow, steps.total(found.excess)):
        return False
    rise_ns = series.middle(found.excess[found.slow])
    if not past.borne_out(steps, found.shape, found.slow, found.usual, rise_ns):
        return False
    own, after = _growth(found, delays.time(found.pace.labels)), _after(found)
    whole = tuple(at for at in delays.own_labels if causes.of(at) not in {*CHORES} - {cause})
    if own.rise <= 0 or _growth(found, delays.time(whole)).rise < thresholds.NET_SHARE * own.rise:
        return False
    larger = search.once(batches).growth(after, found.usual)
    if (
        larger > thresholds.LARGER_BATCH
        and own.after < own.before * larger * thresholds.LARGER_BATCH
    ):
        return False
    if found.shape == "spikes" and cause == "data_loading" and loader_workers(search.job) != 0:
        bursts = found.slow.sum() * MOST_WORKERS >= steps.steady.sum()
        early = np.cumsum(steps.steady)[found.slow.argmax()] <= MOST_WORKERS
        waits = (found.pace.times * steps.weight)[found.pace.known].sum() / steps.training_ns
        return not (bursts and early and waits >= input_bound.least_share(steps.mean_s))
    # Where each micro-batch counts as a step, only some steps have an optimizer.
    updates = _growth(found, delays.time(("optimizer",))) if found.shape == "spikes" else None
    return not (updates and updates.after and not updates.before)


def _same_steps(one: Bools, other: Bools) -> bool:
    return bool((one & other).sum() >= SAME_STEPS_SHARE * (one | other).sum())


def _along(search: Search, found: _Found, labels: Labels) -> _Found | None:
    """What the other phases grew by in the same steps."""
    pace = Pace(search, labels, found.pace.members)
    grew = np.median(pace.times[_after(found)]) - np.median(pace.times[found.usual])
    share = grew / found.excess[_after(found)].mean()
    return (
        found._replace(pace=pace, excess=found.excess * share) if share > GREW_ALONG_SHARE else None
    )


def _after(found: _Found) -> Bools:
    if found.shape != "creep":
        return found.slow
    count = max(CHANGED_STEPS, CREEP_END_SHARE * found.slow.sum())
    after: Bools = found.slow & (np.cumsum(found.slow[::-1])[::-1] <= count)
    return after


def _growth(found: _Found, grid: Floats) -> Growth:
    """Of the typical rank, in seconds."""
    own = grid[_ranks(found)] if grid.ndim > 1 else grid[None]
    means = []
    for steps in (found.usual, _after(found)):
        seen = np.isfinite(own[:, steps]).sum(axis=1)
        each = np.nansum(own[:, steps], axis=1)[seen > 0] / seen[seen > 0]
        means.append(float(np.median(each)) / 1e9)
    return Growth(*means)


def _ranks(found: _Found) -> Ints:
    return np.sort(np.concatenate(found.pace.members))


def _suspect(search: Search, alike: list[_Found]) -> Suspect | None:
    job, first = search.job, alike[0]
    cuts = sum(each.pace.cuts(each.slow, each.usual, each.excess) for each in alike)
    claimed = np.minimum(cuts, -search.explained().work).sum()
    if claimed > thresholds.EXPLAINED_SHARE * np.sum(cuts):
        return None
    by_label = np.bincount(job.work.label.codes, cuts, len(job.work.label.values))
    largest = np.argsort(-by_label)[:MAX_PHASES]
    named = by_label[largest] >= thresholds.NAMED_PHASE_SHARE * by_label[largest[0]]
    labels = [job.work.label.values[code] for code in largest[named]]
    # Where the waits were not seen, a gap that grew may be one for a slower network.
    if not labels or (labels[0] in (OTHER, *GAPS) and verdict.unawaited(job.graph)):
        return None
    phases = {label: _growth(first, search.delays.time((label,))) for label in labels}
    step = _growth(first, job.graph.steps.net)
    cause, signs = _behind(search, first, causes.of(labels[0]), step)
    ranks = job.graph.ranks[_ranks(first)].tolist()
    some = ranks if len(ranks) < len(job.graph.ranks) else []
    evidence = Slowdown(first.shape, cause, phases, step, signs, some, job.run.world_size)
    return Suspect(evidence, Change(-cuts), np.any([each.slow for each in alike], axis=0))


def _behind(
    search: Search, found: _Found, cause: str, step: Growth
) -> tuple[str, dict[str, Growth]]:
    """The cause that the counters show, with their levels; or else the phase's own."""
    if not len(search.job.run.counters):
        return cause, {}
    names = "run_queue_s", "cpu_s", RETRIES, THROTTLED, "gpu_sm_clock_mhz"
    levels = []
    for steps in (found.usual, _after(found)):
        sampled = np.array(list(counters.by_rank(search.job, steps, *names).values()))
        sampled[:3] /= steps.sum()
        levels.append([np.median(e[e >= 0]) if (e >= 0).any() else np.nan for e in sampled])
    queued, used, retries, throttled, clock = (Growth(*e) for e in np.transpose(levels).tolist())
    explained = queued.rise >= thresholds.EXPLAINED_SHARE * step.rise > 0
    if explained and used.rise < thresholds.EXTRA_CPU_SHARE * step.rise:
        return "cpu_contention", {"queued": queued}
    if cause in ("compute", "unknown") and retries_explain(
        retries.after, retries.before, step.rise
    ):
        return "allocator_retries", {"retries": retries}
    if cause != "compute" or not throttled.after >= thresholds.THROTTLED_SHARE:
        return cause, {}
    least = max(thresholds.CLOCK_DROP, thresholds.CLOCK_DROP_OF_SLOWDOWN * step.rise / step.after)
    if -clock.rise >= least * clock.before:
        return "gpu_throttling", {"throttled": throttled, "clock": clock}
    if np.isnan(clock.rise) and throttled.rise >= thresholds.THROTTLED_BEYOND_PEERS:
        return "gpu_throttling", {"throttled": throttled}
    return cause, {}
