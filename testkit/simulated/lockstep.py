"""Simulates a job an action at a time on all its ranks at once, so it suits thousands of them.

Times are milliseconds. Each layout lists a step's actions, each after those that it depends on.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from testkit.simulated import EPOCH, MS
from testkit.simulated.large import Action
from tracecorr.align import align
from tracecorr.arrays import columns
from tracecorr.arrays.grouping import group_ids, ordinals
from tracecorr.model.run import assemble, groups_table
from tracecorr.model.schemas import SCHEMAS
from tracecorr_collectors.schedule import is_timed

STAGES, MICROBATCHES, LAYERS = 4, 4, 3
SIZE = 64 << 20
# Roughly, in any layout.
STEP_MS = 500


class Work(NamedTuple):
    name: str
    ranks: np.ndarray
    ms: float


class Collective(NamedTuple):
    """`ranks` has a row for each group. Unless it blocks, it is awaited with the next that does."""

    name: str
    ranks: np.ndarray
    ms: float
    blocking: bool = True


class Message(NamedTuple):
    name: str
    ranks: np.ndarray
    peers: np.ndarray
    ms: float


def ddp(ranks):
    yield Work("data", ranks, 5)
    yield Work("forward", ranks, 150)
    yield Work("backward", ranks, 150)
    yield Collective("all_reduce", ranks[None], 20, blocking=False)
    yield Work("backward", ranks, 150)
    yield Collective("all_reduce", ranks[None], 20)
    yield Work("optimizer", ranks, 25)


def fsdp(ranks):
    yield Work("data", ranks, 5)
    for _ in range(LAYERS):
        yield Collective("all_gather", ranks[None], 4)
        yield Work("forward", ranks, 50)
    for _ in range(LAYERS):
        yield Work("backward", ranks, 100)
        yield Collective("reduce_scatter", ranks[None], 4)
    yield Work("optimizer", ranks, 21)


def tensor(ranks):
    rows = ranks.reshape(-1, min(8, len(ranks) // 2))
    yield Work("data", ranks, 5)
    for name, ms in (("forward", 150), ("backward", 300)):
        yield Work(name, ranks, ms)
        yield Collective("all_reduce", rows, 5)
    yield Collective("all_reduce", rows.T, 15)
    yield Work("optimizer", ranks, 20)


def experts(ranks):
    yield Work("data", ranks, 5)
    for _ in range(LAYERS):
        yield Work("attention", ranks, 30)
        yield Collective("all_to_all", ranks[None], 3)
        yield Work("expert_mlp", ranks, 40)
        yield Collective("all_to_all", ranks[None], 3)
    yield Work("backward", ranks, 230)
    yield Collective("all_reduce", ranks[None], 15)
    yield Work("optimizer", ranks, 22)


def pipeline(ranks):
    stages = ranks.reshape(min(STAGES, len(ranks) // 2), -1)
    yield Work("data", stages[0], 5)
    for name, order, ms in (("forward", stages, 22), ("backward", stages[::-1], 44)):
        for _ in range(MICROBATCHES):
            for at, own in enumerate(order):
                if at:
                    yield Message("recv", own, order[at - 1], 1)
                yield Work(name, own, ms)
                if at < len(order) - 1:
                    yield Message("send", own, order[at + 1], 0.1)
    yield Collective("all_reduce", stages, 15)
    yield Work("optimizer", ranks, 15)


LAYOUTS = {each.__name__: each for each in (ddp, fsdp, tensor, experts, pipeline)}


class Sampling(NamedTuple):
    """Between `since` and `until`, one step in `period` is timed. Timing adds `cost` of a step to
    the work before its collectives, and `cold` times that in a step that is timed alone."""

    period: int
    since: int
    cost: float = 0.15
    cold: float = 1.2
    until: float = np.inf

    def costs(self, steps):
        """Each step's share, which is 0 for an untimed one."""
        timed = np.array([is_timed(step, self.period) for step in range(steps)])
        full = (np.arange(steps) < self.since) | (np.arange(steps) >= self.until)
        return np.where(full, 1, self.cold * timed) * self.cost


def as_planned(action, ms):
    return ms


class Lockstep:
    """`vary(action, ms)` may change an action's times, which are by step and rank, or by step and
    group for a collective. Work that takes no time is not recorded. `chores` end each step.
    All times are then multiplied by `scale`."""

    def __init__(self, layout, ranks, steps, vary=as_planned, chores=(), sampling=None, scale=1):
        self.ranks, self.steps, everyone = ranks, steps, np.arange(ranks)
        self._actions = [*LAYOUTS[layout](everyone), *(Work(name, everyone, 0) for name in chores)]
        lengths = [vary(a, np.full((steps, len(a.ranks)), float(a.ms))) for a in self._actions]
        self.period, self.untimed = 1, np.zeros(steps, bool)
        if sampling:
            costs = sampling.costs(steps)
            self.period, self.untimed = sampling.period, costs == 0
            self._add_timing(lengths, costs)
        self._simulate([(ms * MS * scale).astype(np.int64) for ms in lengths])

    def _add_timing(self, lengths, costs):
        calls = [at for at, action in enumerate(self._actions) if isinstance(action, Collective)]
        since = 0
        for call in calls:
            works = {at: a for at, a in enumerate(self._actions[:call]) if isinstance(a, Work)}
            last = max(works)
            own = [
                at for at in works if at >= min(since, last) and works[at].name == works[last].name
            ]
            # A pipeline's stages have it in each micro-batch.
            turns = sum(works[at].ranks[0] == works[last].ranks[0] for at in own)
            for at in own:
                lengths[at] = lengths[at] + costs[:, None] * STEP_MS / len(calls) / turns
            since = call

    @property
    def seconds(self):
        return float(self._bounds[-1].mean() - EPOCH) / 1e9

    def _simulate(self, lengths):
        # For each action its start, its end, and its await's start and end.
        self._times = [np.zeros((4, self.steps, *a.ranks.shape), np.int64) for a in self._actions]
        self._bounds = np.full((self.steps + 1, self.ranks), EPOCH)
        now, sent, free = self._bounds[0].copy(), self._bounds[0].copy(), self._bounds[0].copy()
        for step in range(self.steps):
            pending = []
            for action, length, times in zip(self._actions, lengths, self._times, strict=True):
                own, ranks = times[:, step], action.ranks
                own[0] = own[2] = begin = now[ranks]
                if isinstance(action, Collective):
                    begin = np.maximum(begin, free[ranks]).max(axis=1)
                    own[1] = free[ranks] = (begin + length[step])[:, None]
                    pending.append((own, ranks))
                    while action.blocking and pending:
                        own, ranks = pending.pop(0)
                        own[2] = now[ranks]
                        own[3] = now[ranks] = np.maximum(own[1], own[2])
                    continue
                if action.name == "send":
                    sent[ranks] = begin
                elif action.name == "recv":
                    begin = np.maximum(begin, sent[action.peers])
                own[1] = own[3] = now[ranks] = begin + length[step]
            self._bounds[step + 1] = now

    def step_start(self, step):
        return int(self._bounds[step].max())

    def host(self, rank):
        return "node0"

    def actions(self, rank):
        """As the writers of large jobs take them."""
        for action, times in zip(self._actions, self._times, strict=True):
            for place in np.argwhere(action.ranks == rank):
                start, end, *awaited = times[(slice(None), slice(None), *place)]
                if isinstance(action, Work):
                    yield Action(action.name, start, end)
                elif isinstance(action, Message):
                    peer = int(action.peers[place[0]])
                    yield Action(action.name, start, end, "world", range(self.ranks), peer, SIZE)
                else:
                    own, later = action.ranks[place[0]].tolist(), tuple(awaited)
                    named = action.name, start, end, _group(own), own, None, SIZE
                    yield Action(*named, None if action.blocking else later)

    def run(self):
        parts, groups = defaultdict(list), {"world": range(self.ranks)}
        for action, times in zip(self._actions, self._times, strict=True):
            start, end, *awaited = times.reshape(4, -1)
            rows = self._cells(action.ranks) | {"start_ns": start, "end_ns": end}
            if isinstance(action, Work):
                table = _table("phases", rows, name=_named([action.name], np.zeros_like(start)))
                parts["phases"].append(columns.take(table, end > start))
                continue
            rows |= {"await_start_ns": awaited[0], "await_end_ns": awaited[1], "bytes": SIZE}
            rows["op"] = _named([action.name], np.zeros_like(start))
            if isinstance(action, Message):
                rows |= {"peer": np.tile(action.peers, self.steps), "tag": 0}
                rows["group"] = _named(["world"], np.zeros_like(start))
            else:
                own = {_group(each): each for each in action.ranks}
                groups |= own
                which = np.tile(np.arange(len(own)).repeat(action.ranks.shape[1]), self.steps)
                rows["group"] = _named(list(own), which)
            parts["communications"].append(_table("communications", rows))
        bounds = {"start_ns": self._bounds[:-1].ravel(), "end_ns": self._bounds[1:].ravel()}
        calls = sum(isinstance(action, Collective) for action in self._actions)
        untimed = self.untimed.repeat(self.ranks)
        if untimed.any():
            bounds |= {"untimed": untimed, "unrecorded_collectives": untimed * calls}
        parts["steps"] = [_table("steps", self._cells(np.arange(self.ranks)) | bounds)]
        tables = {
            name: columns.sorted_by(columns.stacked(own), "rank", "step")
            for name, own in parts.items()
        }
        table = _numbered(tables["communications"])
        sent = columns.categorical(table, "op").among("send", "recv")
        kept = sent | ~self.untimed[columns.ints(table, "step")]
        tables["communications"] = columns.take(table, kept)
        tables["ranks"] = _table("ranks", {"rank": np.arange(self.ranks)}, clock=["1"] * self.ranks)
        tables["groups"] = groups_table(groups)
        return align(assemble([tables], world_size=self.ranks))

    def _cells(self, ranks):
        steps = np.arange(self.steps).repeat(ranks.size)
        return {"rank": np.tile(ranks.ravel(), self.steps), "step": steps}


def _group(ranks):
    return f"{ranks[0]}-{ranks[-1]} of {len(ranks)}"


def _named(names, codes):
    return columns.Categorical(codes, names)


def _table(table, rows, **more):
    return columns.table(SCHEMAS[table], len(rows["rank"]), **rows, **more)


def _numbered(table):
    rank, peer = columns.ints_of(table, "rank", "peer")
    group, op = (columns.categorical(table, name) for name in ("group", "op"))
    lane = group_ids(rank, group.codes, peer, op.among("send").astype(int))
    return columns.replace(table, seq=ordinals(lane))
