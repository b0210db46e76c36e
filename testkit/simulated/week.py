"""A synthetic job that lasts a week and is yet cheap to make, as its steps are long."""

import numpy as np

from testkit.simulated import MS
from testkit.simulated.large import Job
from testkit.writers import run_folder

WEEK_S = 7 * 86_400
# About what a step of `Job` takes.
STEP_MS = 55.5
SAMPLES = 2000


class Week(Job):
    """Faults are in the milliseconds of `Job`, and are stretched with all else."""

    def __init__(self, tensor, data, steps, faults=(), saves_every=100):
        self._stretch, self._saves_every = round(WEEK_S * 1e3 / steps / STEP_MS), saves_every
        self.anchor_ns = WEEK_S * 10**9 // steps
        super().__init__(tensor, 1, data, steps, faults)

    def _order(self):
        *before, last = super()._order()
        return [*before, (0, "checkpoint", 0), last]

    def _lengths(self, stage, name):
        if name != "checkpoint":
            return super()._lengths(stage, name) * self._stretch
        lengths = np.zeros((self.steps, *self.shape[1:]), np.int64)
        lengths[self._saves_every :: self._saves_every] = 10 * MS * self._stretch
        return lengths

    def write(self, folder, leaking=()):
        """The `leaking` ranks gain 20 GB over the week."""

        def memory(ranks, share):
            return 8e9 + 2e10 * share[:, None] * np.isin(ranks, leaking)

        period_ns = WEEK_S * 10**9 // SAMPLES
        run_folder.sampled_run_folder(self, folder, period_ns, {"memory_bytes": memory})
