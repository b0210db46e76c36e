"""Writes a synthetic job with the stacks that its agent would have sampled."""

from types import SimpleNamespace

import numpy as np

from testkit.simulated.large import BOOT
from testkit.writers.run_folder import LAUNCH, run_folder
from tracecorr_collectors import records
from tracecorr_collectors.pystacks.writer import Writer

INSTALLED, PYTHON = "/env/lib/python3.12/site-packages", "/env/lib/python3.12"
# The lines of the loop, by what they call.
LOOP = {"data": 20, "forward": 21, "backward": 22, "all_reduce": 22, "optimizer": 23}


def frames(text):
    """From "train.py:3:main train.py:20:loop". A file with no folder is the user's."""
    parts = (each.rsplit(":", 2) for each in text.split())
    return [(f if "/" in f else f"/job/{f}", int(line), function) for f, line, function in parts]


def in_loop(name):
    return f"train.py:50:<module> train.py:{LOOP.get(name, 24)}:main"


def stacked_run_folder(job, folder, code, worker=None, hz=10, seed=0):
    """`code(rank, step, name, ms)` gives the stack so long before an action ends, and `worker`
    that of the rank's one worker, if it is at work."""
    run_folder(job, folder, on_gpus=False)
    random, period = np.random.default_rng(seed), round(1e9 / hz)
    began = job.step_start(0)
    times = began + np.cumsum(random.uniform(0.7, 1.3, int(job.seconds * hz)) * period).astype(int)
    host = job.host(0)
    process = {"host": host, "clock": host, "launch": LAUNCH, "agent_of": LAUNCH, "rank": 0}
    process |= {"pid": job.ranks, "environment": {}, "software": {}, "started_ns": began - BOOT}
    written = [records.header(), records.note({"note": "process", "wall_ns": began, **process})]
    writer = Writer(SimpleNamespace(write=written.append))
    doing = [_doing(job, rank, times) for rank in range(job.ranks)]
    for time, *ranks in zip(times.tolist(), *doing, strict=True):
        for rank, action in enumerate(ranks):
            for number, stack_of in enumerate((code, worker)):
                if stack := action and stack_of and stack_of(rank, *action):
                    writer.sample(time - BOOT, rank, number, period, frames(stack))
    (folder / f"agent0{records.LOG_SUFFIX}").write_bytes(b"".join(written))


def _doing(job, rank, times):
    found = [None] * len(times)
    for action in job.actions(rank):
        start, end = action.awaited or (action.start, action.end)
        step = np.searchsorted(end, times, "right").clip(max=job.steps - 1)
        for at in np.flatnonzero((times >= start[step]) & (times < end[step])).tolist():
            found[at] = int(step[at]), action.name, (end[step[at]] - times[at]) / 1e6
    return found
