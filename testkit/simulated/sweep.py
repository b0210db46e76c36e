"""Synthetic jobs drawn from a seed: a layout, a size, a kind of noise, and perhaps a fault."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from testkit.simulated.lockstep import (
    LAYOUTS,
    STEP_MS,
    Collective,
    Lockstep,
    Message,
    Sampling,
    Work,
)

COMPUTE = ("forward", "backward", "attention", "expert_mlp")
CHORES = ("checkpoint", "eval", "gc")


# Each kind of noise gives a function from an action's ranks to its factors, by step and rank.


def gaussian(random, steps, ranks):
    sigma = random.uniform(0.002, 0.025)
    return lambda own: random.normal(1, sigma, (steps, len(own)))


def heavy_tails(random, steps, ranks):
    """It hits all of a rank's work in a step alike."""
    factor = 1 + random.uniform(0.002, 0.008) * np.abs(random.standard_t(3, (steps, ranks)))
    return lambda own: factor[:, own] * random.normal(1, 0.003, (steps, len(own)))


def hiccups(random, steps, ranks):
    rate = random.uniform(0.002, 0.02)

    def factors(own):
        size = steps, len(own)
        rare = (random.random(size) < rate) * random.exponential(0.04, size)
        return random.normal(1, 0.005, size) + rare

    return factors


def wandering(random, steps, ranks):
    """Each rank's pace drifts over some twenty steps, and all ranks' over fifty."""
    factor = 1 + 0.007 * _drift(random, steps, ranks, 0.95) + 0.01 * _drift(random, steps, 1, 0.98)
    return lambda own: factor[:, own] * random.normal(1, 0.005, (steps, len(own)))


def unlike_devices(random, steps, ranks):
    """Sound GPUs differ a little, for good."""
    factor = random.normal(1, 0.003, ranks)
    return lambda own: factor[own] * random.normal(1, 0.01, (steps, len(own)))


def _drift(random, steps, width, memory):
    values = random.normal(0, 1, (steps, width))
    for step in range(1, steps):
        values[step] = memory * values[step - 1] + (1 - memory**2) ** 0.5 * values[step]
    return values


NOISES = {f.__name__: f for f in (gaussian, heavy_tails, hiccups, wandering, unlike_devices)}


# Each fault gives a function from an action and its times to the time added. `size` scales it.


def _in(names, added):
    return lambda action, ms: added(action, ms) if action.name in names else 0


def _from(case, random):
    if case.pattern:
        return 1
    return (np.arange(case.steps) >= random.uniform(0.1, 0.7) * case.steps)[:, None]


def _every(case, period):
    return (np.arange(case.steps) % period == period - 1)[:, None] * period


def straggler(case, random, size):
    return _in(COMPUTE, lambda action, ms: ms * size * (action.ranks == case.rank))


def most_slow(case, random, size):
    return _in(COMPUTE, lambda action, ms: ms * size * np.isin(action.ranks, case.culprits))


def jump(case, random, size):
    after = _from(case, random)
    return _in(COMPUTE, lambda action, ms: ms * size * after)


def creep(case, random, size):
    return _in(COMPUTE, lambda action, ms: ms * size * np.linspace(0, 2, case.steps)[:, None])


def spikes(case, random, size):
    when = (random.permutation(case.steps) < 0.08 * case.steps)[:, None] / 0.08
    return _in(["optimizer"], lambda action, ms: STEP_MS * size * when)


def network(case, random, size):
    after = _from(case, random)
    return lambda action, ms: 20 * ms * size * after if isinstance(action, Collective) else 0


def pause(case, random, size):
    when = (np.arange(case.steps) == random.integers(case.steps // 4, case.steps))[:, None]
    length = STEP_MS * size * case.steps
    return _in(["optimizer"], lambda action, ms: length * when * (action.ranks == case.rank))


def turns(case, random, size):
    def added(action, ms):
        hot = random.integers(0, len(action.ranks), (case.steps, 1))
        return ms * size * (np.arange(len(action.ranks)) == hot)

    return _in(COMPUTE, added)


def jitter(case, random, size):
    def added(action, ms):
        return ms * (random.lognormal(0, size / 2, ms.shape) - 1)

    return _in([*COMPUTE, "data", "optimizer"], added)


def loading(case, random, size):
    return _in(["data"], lambda action, ms: STEP_MS * size)


def checkpoint(case, random, size):
    return _in(["checkpoint"], lambda action, ms: STEP_MS * size * _every(case, 10))


def evaluation(case, random, size):
    return _in(["eval"], lambda action, ms: STEP_MS * size * _every(case, 20))


def collection(case, random, size):
    return _in(["gc"], lambda action, ms: STEP_MS * size)


# The kind and cause of the finding that each deserves.
_ANSWERS = {
    straggler: ("straggler", "compute"),
    most_slow: ("straggler", "compute"),
    pause: ("straggler", "compute"),
    turns: ("straggler", "load_imbalance"),
    jump: ("slowdown", "compute"),
    creep: ("slowdown", "compute"),
    spikes: ("slowdown", "compute"),
    network: ("comm_stall", "network"),
    jitter: ("inefficiency", "jitter"),
    loading: ("inefficiency", "data_loading"),
    checkpoint: ("inefficiency", "checkpoint"),
    evaluation: ("inefficiency", "evaluation"),
    collection: ("inefficiency", "gc"),
}
FAULTS = {fault.__name__: fault for fault in _ANSWERS}


# Each pattern gives the steps in which a fault is on.


def rhythm(random, steps):
    return np.arange(steps) % random.choice([2, 2, 3, 3, 4, 5, 10, 25]) == 1


def by_chance(random, steps):
    return random.random(steps) < random.uniform(0.05, 0.45)


def spells(random, steps):
    return np.arange(steps) // random.choice([3, 10, 30, 60]) % 3 == 1


def one_spell(random, steps):
    since = random.integers(steps // 20, steps * 3 // 4)
    return np.isin(np.arange(steps) - since, range(int(steps * random.uniform(0.02, 0.2)) + 5))


PATTERNS = {each.__name__: each for each in (rhythm, by_chance, spells, one_spell)}
# The faults that may come and go in those.
PASSING = ("straggler", "jump", "network")


@dataclass(frozen=True)
class Case:
    seed: int
    layout: str
    ranks: int
    steps: int
    noise: str
    fault: str | None = None
    size: float = 0.0
    sampling: Sampling | None = None
    pattern: str | None = None

    @classmethod
    def drawn(cls, seed, ranks, steps, **more):
        random = np.random.default_rng(seed)
        layout, noise = (str(random.choice(list(each))) for each in (LAYOUTS, NOISES))
        return cls(seed, layout, ranks, steps, noise, **more)

    @property
    def rank(self):
        """The one that a fault of one rank hits."""
        return int(np.random.default_rng([self.seed, 1]).integers(self.ranks))

    @property
    def culprits(self):
        if self.fault == "most_slow":
            order = np.random.default_rng([self.seed, 1]).permutation(self.ranks)
            return sorted(order[: round(0.7 * self.ranks)].tolist())
        return [self.rank] if self.fault in ("straggler", "pause") else []

    @property
    def answer(self):
        return *_ANSWERS[FAULTS[self.fault]], self.culprits

    @cached_property
    def job(self):
        return self._simulated(noisy=True, faulty=True)

    @property
    def fault_cost(self):
        """The share of the time that the job would save without its fault."""
        return 1 - self._simulated(noisy=True, faulty=False).seconds / self.job.seconds

    def costing(self, share):
        """The same, with its fault sized to cost about this share of the time."""
        case = replace(self, size=2 * share)
        for _ in range(12):
            cost = max(case.fault_cost, share / 4)
            if abs(cost / share - 1) < 0.03:
                break
            case = replace(case, size=case.size * (share / cost) ** 0.7)
        return case

    @property
    def loss(self):
        """The same, without its noise either."""
        return 1 - self._simulated(noisy=False, faulty=False).seconds / self.job.seconds

    def _strength(self):
        """Of the fault in each step. A pattern may begin in mid-run, and leaves the sum alone."""
        if not self.pattern:
            return 1
        random = np.random.default_rng([self.seed, 4])
        on = PATTERNS[self.pattern](random, self.steps)
        if random.random() < 0.5 and self.pattern != "one_spell":
            on[: random.integers(self.steps // 2)] = False
        return on[:, None] / on.mean()

    def _simulated(self, noisy, faulty):
        chance, luck = (np.random.default_rng([self.seed, stream]) for stream in (2, 3))
        factors = NOISES[self.noise](chance, self.steps, self.ranks)
        added = FAULTS[self.fault](self, luck, self.size) if faulty and self.fault else None
        strength = self._strength()

        def vary(action, ms):
            extra = added(action, ms) * strength if added else 0
            if not noisy or isinstance(action, Message):
                return ms + extra
            if isinstance(action, Work):
                return (ms + extra) * factors(action.ranks)
            return (ms + extra) * chance.lognormal(0, 0.05, ms.shape)

        return Lockstep(self.layout, self.ranks, self.steps, vary, CHORES, self.sampling)
