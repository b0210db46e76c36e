"""Logs of records in no sensible order, which differ in all that a reader decides for each rank."""

import numpy as np

from tracecorr.readers.formats.recorded.log import BATCH, RECORD
from tracecorr_collectors import records

PHASES = ["data", "forward", "backward", "optimizer", "eval", "gc", "process_group_init", "own"]
METRICS = ["loss", "lr", "samples", "epoch", "loader_workers", "worker_restart_ns"]
OPS = ["all_reduce", "gather", "send", "recv"]
TICK = 300_000


def jumbled_log(rank, seed, size=200):
    random = np.random.default_rng([seed, rank])
    started = int(random.integers(10**9, 10**13))
    values = [*PHASES, *METRICS, *({"op": op, "group": "0", "members": [0, 1]} for op in OPS)]
    ids = random.permutation(len(values))
    process = {"host": "h", "clock": "h", "launch": "l", "pid": rank, "rank": rank}
    process |= {"environment": {}, "software": {}, "wall_ns": started, "started_ns": started}
    notes = [{"note": "process", **process}, {"note": "joined", "world_size": 64, "job": "j"}]
    notes += [{"note": "name", "id": int(n), "value": v} for n, v in zip(ids, values, strict=True)]
    for note in ("sampling", "profile_start", "profile_end"):
        own = {
            "period": 3,
            "one_queue": True,
            "time_ns": started + TICK * int(random.integers(size)),
        }
        notes += [{"note": note, **own}] * int(random.integers(2))
    parts = []

    def add(kind, time=None, flags=1, **fields):
        """A rank lacks each kind now and then, and has only some of its flags."""
        if time is None:
            time = started + TICK * np.sort(random.integers(size, size=random.integers(1, 30)))
        rows = np.zeros(len(time), RECORD)
        rows["kind"], rows["time"] = kind, time
        rows["flags"] = random.integers(flags, size=len(time)) & random.integers(flags)
        for name, value in fields.items():
            rows[name] = random.choice(value, len(time)) if isinstance(value, list) else value
        parts.extend([rows] * (random.random() < 0.85))
        return rows

    def later(rows):
        return rows["time"] + TICK * random.integers(8, size=len(rows))

    first_op = len(PHASES) + len(METRICS)
    for _ in range(2):
        begun = add(records.BEGIN, flags=8, name=list(random.choice(ids[: len(PHASES)], 6)))
        add(records.END, later(begun), 8, a=begun["time"], name=begun["name"])
    steps = add(records.STEP, flags=2)
    steps["a"] = random.integers(2, size=len(steps)).cumsum()
    add(records.COST, steps["time"], a=[1, 50, 700], b=[0, 20])
    add(records.METRIC, flags=2, name=list(ids[len(PHASES) : first_op]))["a"].view("<f8")[:] = rank
    add(records.UNTIMED, a=[0, 3])
    add(records.CLOCK, a=[1, 2])
    for kind in (records.BATCH, records.LENGTHS):
        rows = add(kind, flags=8).view(BATCH)
        rows["shape"] = random.integers(1, 4, rows["shape"].shape)
        rows["dimensions"] = random.integers(2, 5, len(rows))
    issues = add(records.ISSUE, flags=32, name=list(ids[first_op:]), a=[8], b=[-1, 0, 1 << 32])
    issues["ref"] = np.arange(len(issues))
    done = add(records.DONE, later(issues), 2, ref=issues["ref"])
    add(records.AWAIT, later(done), 4, ref=issues["ref"], a=later(issues), b=[-1, 1 << 32])
    if random.random() < 0.6:
        points = np.unique(np.concatenate([rows["time"] for rows in [issues, *parts]]))
        points = points[random.random(len(points)) < random.choice([0.9, 1])]
        lag = int(random.choice([1, 10])) * TICK
        add(records.DEVICE, points, a=points + lag, b=[0, 5, 9])
        twins = add(records.DEVICE, points[::9], a=points[::9] + lag + 3 * rank)
        twins["flags"] = records.TWIN
        add(records.BEHIND, points[-1:] + 2 * lag, a=[0, int(points[len(points) // 2])])
    rows = np.concatenate([np.empty(0, RECORD), *parts])
    rows = rows[np.argsort(rows["time"], kind="stable")]
    return b"".join([records.header(), *map(records.note, notes), rows.tobytes()])
