"""Synthetic data-parallel jobs with any number of delays. A step takes about 500 ms without."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from testkit.simulated.lockstep import Lockstep, Work
from testkit.simulated.sweep import CHORES


class Delay(NamedTuple):
    """Of each action of that name, on one rank or on all."""

    action: str
    ms: float
    steps: Container[int]
    rank: int | None = None


def delayed(steps, *delays, sampling=None):
    chance = np.random.default_rng(1)

    def vary(action, ms):
        for each in (each for each in delays if each.action == action.name):
            during = np.array([[step in each.steps] for step in range(steps)])
            alone = each.rank is not None and isinstance(action, Work)
            ms = ms + each.ms * during * (action.ranks == each.rank if alone else 1)
        return ms * chance.normal(1, 0.01, ms.shape)

    return Lockstep("ddp", 4, steps, vary, CHORES, sampling)
