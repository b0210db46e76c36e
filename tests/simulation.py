"""Synthetic jobs with known answers, from a plain event loop that shares no code with the replay.

A program gives one rank's actions in one step. Times are milliseconds.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import tracecorr
from tracecorr.align import align
from tracecorr.model.run import assemble, groups_table
from tracecorr.model.schemas import SCHEMAS

MS = 1_000_000
EPOCH = 1_700_000_000 * 10**9


class Work(NamedTuple):
    phase: str | None
    ms: float


class Collective(NamedTuple):
    members: tuple
    ms: float = 1.0
    op: str = "all_reduce"
    blocking: bool = True
    root: int | None = None
    size: int = 1 << 20


class Message(NamedTuple):
    op: str
    peer: int
    ms: float = 0.2


class AwaitAll(NamedTuple):
    pass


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


def no_fault(rank, step, phase):
    return 0


def slow(ranks, phase, ms, steps=None):
    def extra(rank, step, at):
        return ms * (rank in ranks and at == phase and (steps is None or step in steps))

    return extra


def ddp(ranks, extra=no_fault):
    """A 50 ms step with two gradient buckets that overlap backward."""
    world = tuple(range(ranks))

    def program(rank, step):
        yield Work("data", 5 + extra(rank, step, "data"))
        yield Work(None, 0.1 + extra(rank, step, "gap"))
        yield Work("forward", 14 + extra(rank, step, "forward"))
        yield Work("backward", 12)
        yield Collective(world, 3, blocking=False)
        yield Work("backward", 12 + extra(rank, step, "backward"))
        yield Collective(world, 2, blocking=False)
        yield AwaitAll()
        yield Work("optimizer", 5 + extra(rank, step, "optimizer"))
        for phase in ("gc", "checkpoint"):
            if extra(rank, step, phase):
                yield Work(phase, extra(rank, step, phase))

    return program


def grid(width, height, extra=no_fault, column_ms=lambda column, step: 1):
    """Tensor parallel along the rows, data parallel down the columns."""

    def program(rank, step):
        row = tuple(range(rank - rank % width, rank - rank % width + width))
        yield Work("data", 5 + extra(rank, step, "data"))
        yield Work("forward", 15 + extra(rank, step, "forward"))
        yield Collective(row)
        yield Work("backward", 25 + extra(rank, step, "backward"))
        yield Collective(row)
        yield Work("backward", 1)
        column = tuple(range(rank % width, width * height, width))
        yield Collective(column, column_ms(column[0], step))
        yield Work("optimizer", 5 + extra(rank, step, "optimizer"))

    return program


def pipeline(stages, extra=no_fault, microbatches=4, replicas=1):
    """GPipe: every forward, then every backward."""

    def program(rank, step):
        stage = rank % stages
        for phase, way, ms in (("forward", 1, 5), ("backward", -1, 10)):
            for _ in range(microbatches):
                if 0 <= stage - way < stages:
                    yield Message("recv", rank - way)
                yield Work(phase, ms + extra(rank, step, phase))
                if 0 <= stage + way < stages:
                    yield Message("send", rank + way)
        if replicas > 1:
            yield Collective(tuple(range(stage, stages * replicas, stages)))
        yield Work("optimizer", 2)

    return program
