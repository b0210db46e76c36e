"""Where a series of times, one for each step, rose above its own past.

A rise must stand out from the noise between neighbouring steps, and from the slow wander of a busy
host. Wander of a few percent looks like any small change, so a rise must also cost enough.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.thresholds.past import (
    ABOVE_WANDER,
    ALIKE_SPIKES,
    BEST_PACE_QUANTILE,
    BETTER_FIT,
    BRIEF_START_LOSS,
    CHANGED_STEPS,
    CLEAR_OF_WANDER,
    ERRATIC_SPIKES,
    HEAP_GAP,
    HICCUP_STEPS,
    LARGE_LOSS,
    LEAST_RISE,
    LEVEL_STEPS,
    LONG_RUN_STEPS,
    LONG_SPIKE_NS,
    PACE_ERROR,
    PAUSE_MARGIN,
    RELAPSE_SHARE,
    RISE_ERRORS,
    SLOW_START_SHARE,
    SLOW_START_STEPS,
    SMALL_LOSS,
    SPIKES_LOSS,
    STEEP_RISE,
    TAIL_SHARE,
    UNSTEADY_LOSS,
    USUAL_SHARE,
    USUAL_SPELLS_SHARE,
)
from tracecorr.arrays import series
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import run_starts

# A creep is fitted to the means of this many stretches, and wander is measured on them.
STRETCHES = 48
# A creep may be straight, quicken, or level off.
BENDS: tuple[Callable[[Floats], Floats], ...] = (
    lambda ramp: ramp,
    lambda ramp: ramp * ramp * ramp,
    lambda ramp: 1 - (1 - ramp) ** 2 * (1 - ramp),
)
# Slow steps are looked for one by one, and then in means of this many.
WIDTHS = (1, 3, 9, 27, 81)

Shape = Literal["jump", "creep", "spells", "spikes", "pause", "slow_start"]
# These come in single steps, and the others last.
BRIEF: tuple[Shape, ...] = ("spikes", "pause")
Weights = Ints | Floats | None


class Rise(NamedTuple):
    """`excess` is 0 outside the `slow` steps, and may be negative in one of them by noise."""

    shape: Shape
    slow: Bools
    excess: Floats


def rises(times: Floats, steps: Floats, weight: Weights = None) -> Iterator[Rise]:
    """`times` are part of `steps`, both in nanoseconds. No two rises hold the same time.

    `weight` says how many steps each stands for, which bears only on what a rise costs.
    """
    if len(times) < LEVEL_STEPS + 1 or np.ptp(times) < LEAST_RISE * steps.min():
        return
    passed = lasted = False
    if rise := _pause(times, steps):
        yield rise
        times, steps = times - rise.excess, steps - rise.excess
    if len(times) < 2 * LEVEL_STEPS:
        return
    # Each kind hides the other, so the clearer one is taken out first.
    for wander in (CLEAR_OF_WANDER, ABOVE_WANDER):
        if not lasted and (rise := _lasting_evenly(times, steps, weight, wander)):
            yield rise
            lasted, times, steps = True, times - rise.excess, steps - rise.excess
        if not passed and (lasted or wander == CLEAR_OF_WANDER):
            if rise := _passing(times, steps, weight):
                yield rise
                passed, times, steps = True, times - rise.excess, steps - rise.excess
            if lasted:
                return
    if not passed and (rise := _unsteady(times, steps, weight)):
        yield rise


def among_spikes(excess: Floats, step: float) -> Iterator[Rise]:
    """For steps that are known to be beyond the noise. The excess of all others is 0."""
    least = max(thresholds.STALL_NS, thresholds.STALL_STEPS * step)
    if 0 < (paused := excess > least).sum() < thresholds.SPIKES:
        yield Rise("pause", paused, excess * paused)
        excess = excess * ~paused
    if excess.any():
        # A busy host adds small ones to those of a fault.
        ordered = np.sort(excess)
        size = ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)]
        slow = excess > size / thresholds.NOISE_FACTOR
        if rise := _recurring(slow, excess * slow, step, None):
            yield rise


def usual_steps(rise: Rise, found: list[Rise]) -> Bools:
    """The steps that show what the slow ones would have taken. A creep may have only its first."""
    usual = ~rise.slow
    if rise.shape == "creep":
        usual[:LEVEL_STEPS] = True
    for other in found:
        # Both sides of the comparison should have had the same other rises.
        alike = usual & (other.slow == (other.slow[rise.slow].mean() > 0.5))
        if other is not rise and alike.sum() >= LEVEL_STEPS:
            usual = alike
    return usual


def _pause(times: Floats, steps: Floats) -> Rise | None:
    excess = times - series.running_median(times, 5)
    least = max(thresholds.STALL_NS, thresholds.STALL_STEPS * float(np.median(steps)))
    # Among several of its size, it is one of the spikes.
    others = np.sort(times)[-thresholds.SPIKES] - np.median(times)
    slow = excess > (least if others < least / 2 else PAUSE_MARGIN * others)
    slow &= excess > least
    return Rise("pause", slow, excess * slow) if slow.any() else None


def _lasting_evenly(times: Floats, steps: Floats, weight: Weights, wander: float) -> Rise | None:
    """A fully timed stretch has far more than its share of a sampled run's values, which bends a
    creep. So that is looked for in its means."""
    rise = _lasting(times, steps, weight, wander)
    if weight is None or not (single := weight == 1).any() or single.all():
        return rise
    width = max(min(int(np.median(weight[~single])), single.sum() // (2 * LEVEL_STEPS)), 1)
    block = np.cumsum(run_starts(np.cumsum(~single), single, np.cumsum(single) // width)) - 1
    if block[-1] < 2 * LEVEL_STEPS:
        return rise
    times, steps = (np.bincount(block, each) / np.bincount(block) for each in (times, steps))
    even = _lasting(times, steps, np.bincount(block, weight), wander)
    if even is None or (rise and even.shape != "creep"):
        return rise
    return Rise(even.shape, even.slow[block], even.excess[block])


def _lasting(times: Floats, steps: Floats, weight: Weights, least_wander: float) -> Rise | None:
    """A jump or a creep away from the level at which the run began."""
    calm = series.running_median(times, 5)
    shape, ramp = _onset(calm)
    level, height = _fit(calm, ramp)
    if height <= 0:
        return None
    end = len(times)
    if shape == "jump":
        # The filter blurs the edges, and the jump may pass before the run ends.
        near = (times - level - height / 2).clip(-height / 2, height / 2)
        first, end = series.best_stretch(near)
        if first < LEVEL_STEPS or end - first < CHANGED_STEPS:
            return None
        end = end if len(times) - end >= CHANGED_STEPS else len(times)
        ramp = np.zeros(len(times))
        ramp[first:end] = 1
        level, height = _fit(calm, ramp)
    fitted = level + height * ramp
    noise = series.noise(times - fitted)
    wander = _wander(calm - fitted, noise)
    slow = ramp > 0
    # Spikes on top are another rise.
    off = times - fitted
    off = np.where(off > RISE_ERRORS * max(noise, wander), calm - fitted, off)
    level += float(off[~slow].clip(-3 * noise).mean()) if shape == "jump" else 0
    excess = (fitted + off - level) * slow
    step = float(np.median((steps - excess)[~slow if shape == "jump" else slow]).clip(1))
    error = noise / (len(ramp) * ramp.var()) ** 0.5
    if height < max(RISE_ERRORS * error, least_wander * wander, LEAST_RISE * step):
        return None
    clear = height > CLEAR_OF_WANDER * wander
    clear &= bool(slow.sum() >= HICCUP_STEPS)
    if _loss(excess, step, weight) < _least_loss(len(times), height / step, clear):
        return None
    return Rise(shape if end == len(times) else "spells", slow, excess)


def _onset(calm: Floats) -> tuple[Shape, Floats]:
    """The jump or creep that fits best, as a series that goes from 0 to 1."""
    size, index = len(calm), np.arange(len(calm))
    before = np.arange(LEVEL_STEPS, size - CHANGED_STEPS + 1)
    gain = -np.cumsum(calm - calm.mean())[before - 1] / np.sqrt(before * (size - before))
    jump = (index >= before[gain.argmax()]).astype(float)

    means, middles = _stretch_means(calm), _stretch_means(index.astype(float))
    edges = np.linspace(0, size, len(means) + 1).round() - 0.5
    first, last = (edges[each][:, None] for each in np.triu_indices(len(edges), CHANGED_STEPS))
    ramps = ((middles - first) / (last - first)).clip(0, 1)
    shape: Shape = "jump"
    best, least = jump, _errors(_stretch_means(jump)[None], means)[0]
    for bend in BENDS:
        errors = _errors(bend(ramps), means)
        if errors[at := errors.argmin()] < BETTER_FIT * least:
            shape, least = "creep", errors[at]
            best = bend(((index - first[at]) / (last[at] - first[at])).clip(0, 1))
    return shape, best


def _errors(shapes: Floats, values: Floats) -> Floats:
    """The squared error that each row leaves, when fitted to the values as a rise."""
    shapes = shapes - shapes.mean(axis=1, keepdims=True)
    explained = (shapes @ values).clip(0) ** 2 / (shapes**2).sum(axis=1)
    return values.var() * len(values) - explained  # type: ignore[no-any-return]


def _passing(times: Floats, steps: Floats, weight: Weights) -> Rise | None:
    """Spikes, or spells. The narrowest mean that shows most of their cost places them best."""
    widths = [each for each in WIDTHS if len(times) >= 2 * LEVEL_STEPS * each]
    first, *wider = (_above_usual(times, steps, weight, width) for width in widths)
    best = first
    for rise in (_two_levels(times, steps, weight), *wider):
        if rise and (not best or rise.excess.sum() * BETTER_FIT > best.excess.sum()):
            best = rise
    return best


def _two_levels(times: Floats, steps: Floats, weight: Weights) -> Rise | None:
    """Steps that fall into two heaps (Otsu's method), though noise fills the gap between them."""
    ordered = np.sort(times).clip(*np.quantile(times, [TAIL_SHARE, 1 - TAIL_SHARE]))
    below = np.arange(1, len(times))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    slow = times > ordered[between.argmax()]
    starts, ends = series.spells(~slow)
    spells = np.median(ends - starts) >= CHANGED_STEPS
    if not slow.any() or 1 - slow.mean() < (USUAL_SPELLS_SHARE if spells else USUAL_SHARE):
        return None
    low, high = np.median(times[~slow]), np.median(times[slow])
    spread = np.quantile(np.abs(times - np.where(slow, high, low)), 0.68)
    # Few steps may fall into heaps by chance.
    if high - low < HEAP_GAP * spread * (1 + len(times) ** -0.5):
        return None
    excess, step = (times - times[~slow].mean()) * slow, float(np.median(steps[~slow]))
    return (
        _recurring(slow, excess, step, weight)
        if _loss(excess, step, weight) >= LARGE_LOSS
        else None
    )


def _above_usual(times: Floats, steps: Floats, weight: Weights, width: int) -> Rise | None:
    means = times if width == 1 else series.running_mean(series.running_median(times, 3), width)
    # The lowest values give the level and its spread, whatever the others do.
    low, level = np.quantile(means, [USUAL_SHARE / 3, USUAL_SHARE])
    step, spread = float(np.quantile(steps, USUAL_SHARE)), 1.5 * (level - low)
    for _ in range(3):
        slow = means > level + max(RISE_ERRORS * spread, LEAST_RISE * step)
        # A mean that straddles a spell's edge is neither slow nor usual.
        usual = series.running_mean(slow.astype(float), 2 * width - 1) == 0
        if not slow.any() or usual.sum() < LEVEL_STEPS:
            return None
        low, level, high = np.quantile(means[usual], [0.16, 0.5, 0.84])
        spread = max(high - level, (high - low) / 2, series.noise(times[usual]) / width**0.5)
    height = float(np.median(means[slow]) - level)
    if height < RISE_ERRORS * spread:
        return None
    # Noise hides some of the slow steps from so high a bar.
    slow = series.whole_spells(
        slow, means > level + max(3 * spread, min(height / 2, STEEP_RISE * step))
    )
    if width > 1:
        slow = series.sharpened(slow, times - level - height / 2, width)
    if not slow.any() or 1 - slow.mean() < USUAL_SHARE:
        return None
    level = float(np.minimum(times[~slow], level + RISE_ERRORS * spread * width**0.5).mean())
    return _recurring(slow, (times - level) * slow, float(np.median(steps[~slow])), weight)


def _recurring(slow: Bools, excess: Floats, step: float, weight: Weights) -> Rise | None:
    """Names the slow steps' shape, if they are more than a busy host's hiccups."""
    (starts, ends), step = series.spells(slow), max(step, 1)
    height = float(np.median(excess[slow]))
    if starts[0] == 0 and excess[ends[0] :].sum() < RELAPSE_SHARE * excess[: ends[0]].sum():
        slow[ends[0] :], excess[ends[0] :] = False, 0
        least = LARGE_LOSS if ends[0] >= SLOW_START_STEPS else BRIEF_START_LOSS
        lasted = LEVEL_STEPS <= ends[0] <= SLOW_START_SHARE * len(slow)
        return (
            Rise("slow_start", slow, excess)
            if lasted and _loss(excess, step, weight) >= least
            else None
        )
    gaps, length = np.diff(starts), np.median(np.repeat(ends - starts, ends - starts))
    rhythm = len(gaps) > 1 and np.mean(gaps == np.median(gaps)) >= thresholds.PERIODIC_SHARE
    many, long = len(starts) >= ERRATIC_SPIKES, height > LONG_SPIKE_NS
    shape: Shape = "spikes" if len(starts) >= thresholds.SPIKES else "pause"
    if length >= CHANGED_STEPS:
        shape = "jump" if len(starts) == 1 and slow[-1] else "spells"
    elif not (rhythm or many or long):
        return None
    # Heavy tails and a busy host make brief delays too, but at no rhythm, and of all sizes.
    alike = np.quantile(excess[slow], TAIL_SHARE) > ALIKE_SPIKES * height
    if rhythm or length >= HICCUP_STEPS or (many and height > max(step, thresholds.FREEZE_NS)):
        least = _least_loss(len(slow), height / step, clear=True)
    else:
        least = _least_loss(len(slow), 0, clear=bool(many and alike))
    least = min(least, SMALL_LOSS) if rhythm and many else least
    least = max(least, SPIKES_LOSS) if shape == "spikes" else least
    return Rise(shape, slow, excess) if _loss(excess, step, weight) >= least else None


def _unsteady(times: Floats, steps: Floats, weight: Weights) -> Rise | None:
    """A pace that keeps no level, such as a creep that starts again in each epoch."""
    noise, step = series.noise(times), float(np.quantile(steps, BEST_PACE_QUANTILE))
    width = int(min((noise / max(PACE_ERROR * step, 1)) ** 2, len(times))) | 1
    if len(times) < max(SLOW_START_STEPS, 2 * LEVEL_STEPS * width):
        return None
    means = series.running_mean(series.running_median(times, 3), width)
    best = float(np.quantile(means, BEST_PACE_QUANTILE))
    slow = means > best + PACE_ERROR * step
    # Until the job has reached its best pace, it has not fallen behind it.
    slow[: np.argmin(slow)] = False
    costly = _loss((means - best) * slow, step, weight) > UNSTEADY_LOSS
    return Rise("spells", slow, (times - best) * slow) if costly else None


def _loss(excess: Floats, step: float, weight: Weights) -> float:
    """As a share of the run."""
    lost, count = (excess.sum(), len(excess)) if weight is None else (excess @ weight, weight.sum())
    return float(lost / max(step * count + lost, 1))


def _least_loss(steps: int, rise: float, clear: bool) -> float:
    """For a rise by this share of a step, which may be `clear` of all that a busy host does."""
    if not clear or steps < LONG_RUN_STEPS:
        return LARGE_LOSS
    return thresholds.LOSS_SHARE_OF_RUN if rise >= STEEP_RISE else SMALL_LOSS


def _fit(values: Floats, ramp: Floats) -> tuple[float, float]:
    """The level at the ramp's foot, and its height."""
    height = float((ramp - ramp.mean()) @ values / (len(ramp) * ramp.var()))
    return float(values.mean() - height * ramp.mean()), height


def _wander(residuals: Floats, noise: float) -> float:
    """How far the means of stretches stray, beyond what the noise explains."""
    means = _stretch_means(residuals)
    by_noise = noise**2 / max(len(residuals) / len(means), 3)
    return float(max(np.mean(means**2) - by_noise, 0) ** 0.5)


def _stretch_means(values: Floats) -> Floats:
    edges = np.linspace(0, len(values), min(len(values), STRETCHES) + 1).round().astype(int)
    means: Floats = np.add.reduceat(values, edges[:-1]) / np.diff(edges)
    return means
