"""Synthetic jobs with a fault that begins and ends in mid-run."""

import numpy as np

from testkit.simulated.lockstep import Collective, Lockstep, Message, Work
from testkit.simulated.sweep import COMPUTE, NOISES, STEP_MS

# What each adds to an action, for a size of 1; the kind of its finding; whether it is one rank's.
SPELLS = {
    "a slow GPU": (lambda action, ms: ms * (action.name in COMPUTE), "straggler", True),
    "a slow optimizer": (
        lambda action, ms: STEP_MS * (action.name == "optimizer"),
        "straggler",
        True,
    ),
    "all GPUs": (lambda action, ms: ms * (action.name in COMPUTE), "slowdown", False),
    "all loaders": (lambda action, ms: STEP_MS * (action.name == "data"), "slowdown", False),
    "the network": (
        lambda action, ms: 30 * ms * isinstance(action, Collective),
        "comm_stall",
        False,
    ),
}


def job_with_spell(case, fault, size, steps, scale=1):
    """The case gives the layout, the noise and the rank."""
    added, _, of_one = SPELLS[fault]
    chance = np.random.default_rng([case.seed, 2])
    factors = NOISES[case.noise](chance, case.steps, case.ranks)
    during = np.isin(np.arange(case.steps), steps)[:, None]
    # One rank of a pipeline has only its stage's part of the step.
    size *= 2 if of_one and case.layout == "pipeline" else 1

    def vary(action, ms):
        if isinstance(action, Message):
            return ms
        hit = action.ranks == case.rank if of_one and isinstance(action, Work) else True
        ms = ms + size * added(action, ms) * during * hit
        noise = (
            factors(action.ranks)
            if isinstance(action, Work)
            else chance.lognormal(0, 0.05, ms.shape)
        )
        return ms * noise

    return Lockstep(case.layout, case.ranks, case.steps, vary, (), case.sampling, scale)
