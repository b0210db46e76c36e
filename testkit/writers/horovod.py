"""Synthetic timelines, written as Horovod's coordinator writes them."""

import json
import random

FUSED = [["dense_1", "dense_0"], ["conv"]]
EPOCH = {"start_time_since_epoch_in_micros": 1_700_000_000_000_000}


def events(slow_us=0, steps=20, cached=False):
    noise, now = random.Random(1), 0
    pids = {name: at + 1 for at, name in enumerate(name for each in FUSED for name in each)}
    yield {"name": "process_name", "ph": "M", "pid": 0, "args": EPOCH}
    for name, pid in pids.items():
        yield {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": name}}
    for step in range(steps):
        for at, names in enumerate(FUSED):
            due = now + 60_000 + 30_000 * at
            ready = sorted((due + noise.randrange(900) + slow_us * (r == 2), r) for r in range(4))
            own, last = [pids[name] for name in names], ready[-1][0]
            for pid in own:
                yield {"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": ready[0][0], "pid": pid}
                for time, rank in () if cached and step else ready:
                    yield {"ph": "X", "name": str(rank), "ts": time, "pid": pid, "dur": 0}
                yield {"ph": "E", "ts": last, "pid": pid}
            for name in ("ALLREDUCE", "NCCL_ALLREDUCE"):
                yield from ({"ph": "B", "name": name, "ts": last + 9, "pid": pid} for pid in own)
            for args in ({}, {"dtype": "float32", "shape": "[10, 100]"}):
                yield from ({"ph": "E", "ts": last + 4000, "pid": p, "args": args} for p in own)
        now = last + 4000


def write(path, **options):
    """Never closed, as by the older releases."""
    path.write_text("[\n" + "".join(json.dumps(each) + ",\n" for each in events(**options)))
    return path
