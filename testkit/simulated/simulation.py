"""Runs a program on each rank, in a plain event loop that shares no code with the replay."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

import tracecorr
from testkit.simulated import EPOCH, MS
from testkit.simulated.programs import AwaitAll, Message, Work
from tracecorr.align import align
from tracecorr.model.run import assemble, groups_table
from tracecorr.model.schemas import SCHEMAS


class Simulation:
    def __init__(self, ranks, steps, program, noise=0.0, seed=0):
        self.ranks, self.steps, self.program = ranks, steps, program
        self.rows = {name: defaultdict(list) for name in ("steps", "phases", "communications")}
        self.arrivals, self.groups, self.free = defaultdict(dict), {}, {}
        self.jitter = np.random.default_rng(seed).lognormal(0, noise, (ranks, steps, 64))
        running = [self._rank(rank) for rank in range(ranks)]
        while running:
            running = [rank for rank in running if next(rank, "finished") != "finished"]

    @property
    def seconds(self):
        return np.mean([rows[-1]["end_ns"] - EPOCH for rows in self.rows["steps"].values()]) / 1e9

    def raw(self, clock=None, without=(), host=lambda rank: None, **facts):
        """`clock(rank, time)` gives each rank a clock of its own."""
        ranks = [rank for rank in range(self.ranks) if rank not in without]

        def shown(rank, row):
            times = {k: clock(rank, v) for k, v in row.items() if clock and k.endswith("_ns") and v}
            return {**row, **times, "rank": rank}

        rows = {
            name: [shown(r, row) for r in ranks for row in by[r]] for name, by in self.rows.items()
        }
        rows["ranks"] = [
            {"rank": rank, "host": host(rank), "clock": None if clock else "one"} for rank in ranks
        ]
        tables = {name: pa.Table.from_pylist(rows[name], SCHEMAS[name]) for name in rows}
        tables["groups"] = groups_table(self.groups)
        return assemble([tables], world_size=self.ranks, **facts)

    def run(self, **options):
        return align(self.raw(**options))

    def _rank(self, rank):
        now, counts, pending = EPOCH, Counter(), []
        for step in range(self.steps):
            began = now
            for at, action in enumerate(self.program(rank, step)):
                if isinstance(action, Work):
                    end = now + int(action.ms * MS * self.jitter[rank, step, at % 64])
                    if action.phase:
                        row = {"step": step, "name": action.phase, "start_ns": now, "end_ns": end}
                        self.rows["phases"][rank].append(row)
                    now = end
                    continue
                if not isinstance(action, AwaitAll):
                    pending.append(self._issue(rank, step, now, action, counts))
                    if not getattr(action, "blocking", True):
                        continue
                awaited = pending if isinstance(action, AwaitAll) else [pending.pop()]
                while awaited:
                    row, key, needs, ms = awaited.pop(0)
                    while not all(member in self.arrivals[key] for member in needs):
                        yield
                    ready = max(
                        [row["start_ns"], *(self.arrivals[key][member] for member in needs)]
                    )
                    queued = self.free.get((rank, key[0]), 0)
                    row["end_ns"] = self.free[rank, key[0]] = max(ready, queued) + int(ms * MS)
                    row["await_start_ns"] = now
                    now = row["await_end_ns"] = max(now, row["end_ns"])
            self.rows["steps"][rank].append({"step": step, "start_ns": began, "end_ns": now})

    def _issue(self, rank, step, now, action, counts):
        row = {"step": step, "op": action.op, "start_ns": now, "bytes": 1 << 20}
        if isinstance(action, Message):
            members = tuple(range(self.ranks))
            lane = (rank, action.peer) if action.op == "send" else (action.peer, rank)
            needs = [] if action.op == "send" else [action.peer]
            row.update(peer=action.peer, tag=0)
        else:
            members = action.members
            lane = str(members)
            needs = members if action.root is None else [action.root]
            row.update(root=action.root, bytes=action.size)
        self.groups[str(members)] = members
        row.update(group=str(members), seq=counts[lane])
        key = lane, counts[lane]
        counts[lane] += 1
        self.arrivals[key][rank] = now
        self.rows["communications"][rank].append(row)
        return row, key, needs, action.ms


def analyzed(ranks, steps, program, noise=0.0, seed=0, **options):
    return tracecorr.analyze(Simulation(ranks, steps, program, noise, seed).run(**options))
