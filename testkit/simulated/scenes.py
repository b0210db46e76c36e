"""Synthetic jobs that strain the dashboard's views."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from testkit.simulated import MS
from testkit.simulated.lockstep import Lockstep, Sampling
from testkit.simulated.programs import Collective, Work
from testkit.simulated.simulation import Simulation
from tracecorr.arrays import columns
from tracecorr.model.schemas import COUNTERS

GB = 1e9
# Seconds after the start at which rank 3's clock drops, for one sample.
DROP_S = 77.7
# Rank and step, both in the first row and the same column of the heat map as the slow rank 1.
SPIKE = 0, 200


def _slow(action, ms):
    if action.name == "data":
        ms[:, 1] += 60
        ms[SPIKE[::-1]] += 400
    return ms


def crowded():
    """96 ranks on 12 hosts for 400 steps, with counters. Rank 1 loads data slowly."""
    run = Lockstep("ddp", 96, 400, _slow).run()
    hosts = pa.array([f"node{rank // 8}" for rank in range(96)], run.ranks["host"].type)
    ranks = run.ranks.set_column(run.ranks.column_names.index("host"), "host", hosts)
    rank, step, end = columns.ints_of(run.steps, "rank", "step", "end_ns")
    retrying = (rank == 1) * (step - 300).clip(0)
    each_step = {
        "cuda_allocated_bytes": 12 * GB + (rank == 1) * step * GB / 40,
        "cuda_after_forward_bytes": 20 * GB + (rank == 1) * step * GB / 40,
        "cuda_alloc_retries": retrying,
        "cuda_ooms": 0 * step,
    }
    parts = [_counter(name, rank, end, value) for name, value in each_step.items()]
    origin = int(columns.ints(run.steps, "start_ns").min())
    rank, tick = (each.ravel() for each in np.mgrid[:96, : (end.max() - origin) // (100 * MS)])
    clock = np.where((rank == 3) & (tick == round(10 * DROP_S)), 600, 1980)
    parts.append(_counter("gpu_sm_clock_mhz", rank, origin + tick * 100 * MS, clock))
    return replace(run, ranks=ranks, counters=columns.stacked(parts))


def _counter(name, rank, time, value):
    names = columns.Categorical(np.zeros(len(rank), int), [name])
    facts = {"rank": rank, "name": names, "time_ns": time, "value": value * 1.0}
    return columns.table(COUNTERS, len(rank), **facts, logged=False)


def sampled():
    """One step in 16 is timed, from step 40 on."""
    return Lockstep("ddp", 4, 600, _slow, sampling=Sampling(16, 40)).run()


def only_messages():
    """24 ranks with neither steps nor phases, as in a trace of MPI. Rank 17 is late."""

    def program(rank, step):
        yield Work(None, 30 if rank == 17 else 10)
        yield Collective(tuple(range(24)), 2)

    run = Simulation(24, 3, program).run()
    unstepped = columns.replace(run.communications, step=np.full(72, columns.NULL))
    return replace(run, steps=run.steps.slice(0, 0), communications=unstepped)
