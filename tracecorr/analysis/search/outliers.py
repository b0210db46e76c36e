"""In which steps a rank's excess over its peers is more than noise.

The other ranks say what noise is: the same host jitter, heavy tails and slow spells hit them too.
"""

from __future__ import annotations

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.arrays.columns import Bools, Floats


def slow_steps(excess: Floats, step_ns: float, least_spikes: int) -> Bools:
    """By rank and step, as `excess` is."""
    return _spikes(excess, step_ns, least_spikes) | _sustained(excess, step_ns)


def _sustained(excess: Floats, step_ns: float) -> Bools:
    needed = thresholds.LOG_LIKELIHOOD + np.log(excess.size)
    best, found = np.zeros(len(excess)), np.zeros(excess.shape, bool)
    for level in thresholds.SLOW_LEVELS:
        slow = excess > level * step_ns
        chance = np.maximum(_among_others(slow.mean(axis=1)), thresholds.CHANCE_RATE)
        if slow.sum(axis=1).max() * -np.log(thresholds.CHANCE_RATE) < needed:
            break
        for rate in thresholds.FAULT_RATES:
            usual = np.minimum(chance, rate)[:, None]
            score = np.where(slow, np.log(rate / usual), np.log((1 - rate) / (1 - usual)))
            total = np.cumsum(np.pad(score, ((0, 0), (1, 0))), axis=1)
            gain = total - np.minimum.accumulate(total, axis=1)
            peak = gain.max(axis=1)
            bar = np.maximum(needed, thresholds.PEER_MARGIN * _among_others(peak))
            for rank in np.flatnonzero(peak > np.maximum(bar, best)):
                best[rank] = peak[rank]
                found[rank] = _affected(excess[rank], slow[rank], _stretches(gain[rank], bar[rank]))
    return found


def _stretches(gain: Floats, bar: float) -> Bools:
    """The steps of each climb, from zero to its peak, that passes the bar."""
    inside = np.zeros(len(gain) - 1, bool)
    zeros = np.flatnonzero(gain == 0)
    high = np.maximum.reduceat(gain, zeros) > bar
    for first, last in zip(zeros[high], np.append(zeros[1:], len(gain))[high], strict=True):
        inside[first : first + int(gain[first:last].argmax())] = True
    return inside


def _affected(excess: Floats, slow: Bools, stretches: Bools) -> Bools:
    """Drops steps that are slow only by noise, then fills the holes of a nearly solid stretch."""
    typical = np.median(excess[slow & stretches])
    clear: Bools = stretches & (excess > typical / thresholds.NOISE_FACTOR)
    first, last = np.flatnonzero(clear)[[0, -1]]
    solid = stretches.copy()
    solid[:first] = solid[last + 1 :] = False
    return np.where(clear.sum() > thresholds.SOLID_SHARE * solid.sum(), solid, clear)


def _spikes(excess: Floats, step_ns: float, least: int) -> Bools:
    usual = _among_others(excess.max(axis=1))
    bar = np.maximum(thresholds.SPIKE_SHARE * step_ns, thresholds.SPIKE_MARGIN * usual)
    spikes = excess > bar[:, None]
    stalls = spikes & (excess > max(thresholds.STALL_NS, thresholds.STALL_STEPS * step_ns))
    return np.where((spikes.sum(axis=1) >= least)[:, None], spikes, stalls)


def _among_others(values: Floats) -> Floats:
    """For each rank, the lower median of the other ranks' values."""
    ordered = np.sort(values)
    middle = (len(values) - 2) // 2
    others: Floats = np.where(values <= ordered[middle], ordered[middle + 1], ordered[middle])
    return others
