"""Synthetic communications on clocks whose truth is known, at any scale.

Ends follow real NCCL traces: members finish 3-20 us apart, mostly by a fixed amount for each rank.
Transfers range from 20 us to 2 ms, and one rank is always late.
"""

import numpy as np

from testkit.simulated import EPOCH
from tracecorr.align import align
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL
from tracecorr.model.run import assemble, groups_table
from tracecorr.model.schemas import COMMUNICATIONS, RANKS

SCENARIOS = {
    "one group": {},
    "overlapping groups": {"ranks": 16, "width": 4},
    "pipeline": {"ranks": 6, "pipeline": True},
    "hours of drift": {"seconds": 4 * 3600, "steps": 2000, "wander_ppm": 2},
    "a clock step": {"seconds": 600, "steps": 600, "step": True},
    "outliers": {"outliers": 0.05},
    "1,024 ranks": {"ranks": 1024, "width": 8, "steps": 100},
}


class Clocks:
    def __init__(self, random, ranks, span, wander_ppm, step):
        self.span = span
        self.offset = (random.choice([-1, 1], ranks) * 10 ** random.uniform(4, 13, ranks)).astype(
            int
        )
        self.drift = random.uniform(-50e-6, 50e-6, ranks)
        self.wander = wander_ppm * 1e-6 * random.uniform(0, 1, ranks)
        self.period = random.uniform(600e9, 3600e9, ranks)
        self.step_at, self.step_by = random.uniform(0.1, 0.9) * span, np.zeros(ranks)
        self.step_by[random.integers(ranks)] = (
            step * random.choice([-1, 1]) * 10 ** random.uniform(6, 9)
        )

    def read(self, rank, time):
        turn = self.period[rank] / (2 * np.pi)
        ahead = self.drift[rank] * time + self.wander[rank] * turn * np.sin(time / turn)
        ahead = ahead + self.step_by[rank] * (time > self.step_at)
        return EPOCH + self.offset[rank] + np.rint(time + ahead).astype(np.int64)


def simulate(seed, ranks=8, width=None, pipeline=False, seconds=30, steps=300, **faults):
    """The aligned run, and each rank's true offset from rank 0 in mid-run, in nanoseconds."""
    random, period = np.random.default_rng(seed), seconds * 1e9 / steps
    clocks = Clocks(
        random, ranks, seconds * 1e9, faults.get("wander_ppm", 0), faults.get("step", 0)
    )
    lateness = np.where(np.arange(ranks) == random.integers(ranks), 5e6, 0)
    everyone = np.arange(ranks)
    if pipeline:
        layers = [
            everyone[at : at + 2][::way, None].T for way in (1, -1) for at in range(ranks - 1)
        ]
    elif width:
        layers = [everyone.reshape(-1, width), everyone.reshape(-1, width).T] * 2
    else:
        layers = [everyone[None]] * 4

    parts, groups = [], {}
    for at, members in enumerate(layers):
        shape = (steps, *members.shape)
        due = (np.arange(steps) + at / len(layers))[:, None, None] * period
        start = due + random.exponential(3e5, shape) + lateness[members]
        transfer = 10 ** random.uniform(np.log10(2e4), np.log10(2e6), (*shape[:2], 1))
        end = start.max(axis=2, keepdims=True) + transfer
        if pipeline:  # the send is buffered, and leaves at once
            end = np.stack([start[..., 0] + transfer[..., 0], end[..., 0]], axis=2)
        end = end + random.uniform(0, 14e3, members.shape) + random.uniform(0, 6e3, shape)
        end += (random.random(shape) < faults.get("outliers", 0)) * random.exponential(2e6, shape)
        names = [str(group) for group in (np.sort(members) if not pipeline else ["world"])]
        groups.update(zip(names, members if not pipeline else [everyone], strict=True))
        rank = np.broadcast_to(members, shape).ravel()
        slot = np.broadcast_to(np.arange(members.shape[1]), shape).ravel()
        seq = np.repeat(np.arange(steps), members.size)
        parts.append(
            columns.table(
                COMMUNICATIONS,
                len(rank),
                rank=rank,
                op=columns.Categorical(slot, ["send", "recv"])
                if pipeline
                else columns.Categorical(0 * slot, ["all_reduce"]),
                group=columns.Categorical(
                    np.arange(len(rank)) // members.shape[1] % len(names), names
                ),
                seq=seq if pipeline else seq * len(layers) + at,
                peer=members.sum() - rank if pipeline else NULL,
                start_ns=clocks.read(rank, start.ravel()),
                end_ns=clocks.read(rank, end.ravel()),
            )
        )
    tables = [{"communications": part} for part in parts]
    tables += [
        {"ranks": columns.table(RANKS, ranks, rank=everyone), "groups": groups_table(groups)}
    ]
    run = align(assemble(tables, world_size=ranks))

    # The middle as the product defines it, back in true time.
    own = run.to_pandas("communications").query("rank == 0")
    shared = (int(own["start_ns"].min()) + int(own["end_ns"].max())) // 2
    raw, middle = run.clock_maps[0].to_raw(np.array([shared]))[0], seconds * 1e9 / 2
    for _ in range(3):
        middle += raw - clocks.read(0, np.array(middle))
    readings = clocks.read(everyone, np.full(ranks, middle))
    return run, readings - readings[0]


def errors_and_bounds(seed, **scenario):
    run, truth = simulate(seed, **scenario)
    found = run.to_pandas("ranks")[1:]
    return np.abs(found["clock_offset_ns"].to_numpy(int) - truth[1:]), found[
        "clock_uncertainty_ns"
    ].to_numpy(int)
