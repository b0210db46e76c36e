"""Writes a large synthetic job as the logs that `tracecorr run` would leave."""

import json
from collections import Counter

import numpy as np

from testkit.simulated.large import BOOT, GAP_NS, RANKS_A_HOST
from tracecorr.readers.formats.recorded.log import RECORD
from tracecorr_collectors import records

LAUNCH = "synthetic"
# A level's value, or what a total gains between two samples.
COUNTERS = {
    "cpu_s": 0.09,
    "run_queue_s": 1e-4,
    "gpu_utilization": 0.9,
    "gpu_power_w": 500,
    "gpu_energy_j": 50,
    "gpu_temperature_c": 60,
    "gpu_sm_clock_mhz": 1900,
}


def run_folder(job, folder, on_gpus=True):
    manifest = {"format": "tracecorr run", "format_version": 1, "command": ["synthetic"]}
    (folder / f"manifest-{LAUNCH}.json").write_text(json.dumps({**manifest, "launch": LAUNCH}))
    (folder / f"exit-{LAUNCH}.json").write_text('{"status": 0}')
    for rank in range(job.ranks):
        (folder / f"rank{rank}{records.LOG_SUFFIX}").write_bytes(_log(job, rank, on_gpus))


def sampled_run_folder(job, folder, period_ns=10**8, counters=COUNTERS):
    """With each host's agent, which samples the counters of its ranks and GPUs.

    A counter may be a function of the ranks and of the share of the job that has passed.
    """
    run_folder(job, folder)
    for first in range(0, job.ranks, RANKS_A_HOST):
        log = _agent_log(job, first, period_ns, counters)
        (folder / f"agent{first}{records.LOG_SUFFIX}").write_bytes(log)


def _agent_log(job, first, period_ns=10**8, counters=COUNTERS):
    actions, random = list(job.actions(first)), np.random.default_rng(first)
    times = np.arange(actions[0].start[0], actions[-1].end[-1], period_ns) - BOOT
    host, began = job.host(first), int(times[0])
    process = {"host": host, "clock": host, "launch": LAUNCH, "agent_of": LAUNCH, "rank": 0}
    process |= {"pid": job.ranks, "environment": {}, "software": {}, "started_ns": began}
    ranks = range(first, min(first + RANKS_A_HOST, job.ranks))
    names = [*counters, *(f"GPU-{rank}" for rank in ranks)]
    notes = [{"note": "name", "id": at, "value": name} for at, name in enumerate(names)]
    rows = np.zeros((len(times), len(ranks), len(counters)), RECORD)
    rows["kind"], rows["time"] = records.SAMPLE, times[:, None, None]
    for at, (name, usual) in enumerate(counters.items()):
        own, of_gpu = rows[:, :, at], name.startswith("gpu_")
        usual = usual(ranks, np.linspace(0, 1, len(times))) if callable(usual) else usual
        values = usual * random.uniform(0.99, 1.01, own.shape)
        own["a"] = (values.cumsum(axis=0) if name.endswith(("_s", "_j")) else values).view(np.int64)
        own["name"], own["flags"] = at, records.OF_GPU if of_gpu else records.OF_PROCESS
        own["ref"] = len(counters) + np.arange(len(ranks)) if of_gpu else ranks
    notes.insert(0, {"note": "process", "wall_ns": began + BOOT, **process})
    return b"".join([records.header(), *map(records.note, notes), rows.tobytes()])


def _log(job, rank, on_gpu=True):
    actions, steps = list(job.actions(rank)), np.arange(job.steps)
    began, ended = int(actions[0].start[0]) - 10**9, int(actions[-1].end[-1])
    process = {"host": job.host(rank), "clock": job.host(rank), "launch": LAUNCH, "pid": rank}
    process |= {"environment": {}, "software": {}, "wall_ns": began, "started_ns": began - BOOT}
    notes = [
        {"note": "process", "rank": rank, **process},
        {"note": "joined", "rank": rank, "world_size": job.ranks, "job": LAUNCH},
        *([{"note": "gpu", "uuid": f"GPU-{rank}"}] if on_gpu else []),
        {"note": "name", "id": 0, "value": "loss"},
    ]
    parts, untimed = [], getattr(job, "untimed", np.zeros(job.steps, bool))
    if untimed.any():
        notes.append({"note": "sampling", "period": job.period})
        notes.append({"note": "warning", "code": "steps_sampled", "detail": "synthetic"})

    def add(kind, time, kept=slice(None), **fields):
        parts.append(np.zeros(len(time), RECORD))
        for name, value in {"kind": kind, "time": time - BOOT, **fields}.items():
            parts[-1][name] = value
        parts[-1] = parts[-1][kept]

    names, uses = {}, Counter(a.group for a in actions if a.peer is None)
    turns = Counter()
    for at, action in enumerate(actions, 1):
        start, end, value = action.start, action.end, action.name
        if action.group is not None:
            members = records.pack_members(list(action.members))
            value = {"op": action.name, "group": action.group, "members": members}
        if (number := names.setdefault(str(value), at)) == at:
            notes.append({"note": "name", "id": number, "value": value})
        if action.group is None:
            start, end = start[end > start], end[end > start]
            add(records.BEGIN, start, name=number)
            add(records.END, end, name=number, a=start - BOOT)
            continue
        ref, b = steps * len(actions) + at, (action.peer or 0) << 32
        if action.peer is None:
            b = steps * uses[action.group] + turns[action.group]
            turns[action.group] += 1
        kept = ~untimed | (action.peer is not None)
        flags = 0 if action.awaited else records.BLOCKING
        add(records.ISSUE, start, kept, ref=ref, name=number, a=action.bytes, b=b, flags=flags)
        if action.awaited:
            add(records.DONE, end, kept, ref=ref)
            start, end = action.awaited
        add(records.AWAIT, end, kept, ref=ref, a=start - BOOT, b=-1)
    add(records.METRIC, actions[-1].start, a=(5 / np.sqrt(steps + 1)).view(np.int64))
    add(records.UNTIMED, actions[-1].end, untimed, a=uses.total())
    add(records.STEP, actions[-1].end, a=steps)
    seconds = np.arange(began, ended, getattr(job, "anchor_ns", 10**9))
    add(records.CLOCK, seconds, a=seconds)
    add(records.EXIT, np.array([ended + GAP_NS]))
    rows = np.concatenate(parts)
    rows = rows[np.argsort(rows["time"], kind="stable")]
    return b"".join([records.header(), *map(records.note, notes), rows.tobytes()])
