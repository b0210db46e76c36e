"""What a profiler window adds for each rank: GPU time, and where operators and kernels spend it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.graph.replicas import Replicas
from tracecorr.analysis.graph.waits import Graph
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Categorical, Ints
from tracecorr.arrays.grouping import find, group_sum, split_by
from tracecorr.model.report import Difference, Gpu, Operator
from tracecorr.model.run import Run

TOP = 5
GPU_KINDS = ("kernel", "memcpy", "memset")
# Time in these is waiting, which says nothing about the rank's own work.
_WAITING = ("Synchronize", "c10d", "record_param_comms", "EventQuery")


def waiting(name: Categorical) -> Bools:
    return name.among(*(each for each in name.values if any(w in each for w in _WAITING)))


def gpu_times(run: Run, ranks: Ints) -> list[Gpu | None]:
    rank = find(ranks, columns.ints(run.gpu, "rank"))
    sums = {
        name.removesuffix("_ns") + "_s": group_sum(rank, columns.ints(run.gpu, name), len(ranks))
        / 1e9
        for name in run.gpu.column_names
        if name.endswith("_ns")
    }

    def of(at: int) -> Gpu:
        times = {name: float(values[at]) for name, values in sums.items()}
        comm = times["comm_s"]
        return Gpu(**times, overlap=1 - times["exposed_comm_s"] / comm if comm else None)

    return [of(at) if sums["total_s"][at] else None for at in range(len(ranks))]


class OperatorTimes:
    def __init__(self, run: Run, graph: Graph, replicas: Replicas) -> None:
        table, self._graph, self._replicas = run.operators, graph, replicas
        self._rank = find(graph.ranks, columns.ints(table, "rank"))
        self._kind, self._name = (columns.categorical(table, each) for each in ("kind", "name"))
        self._step, self._count = (columns.ints(table, each) for each in ("step", "count"))
        self._time = columns.ints(table, "self_ns")

    def top(self, *kinds: str) -> list[list[Operator]]:
        """For each rank."""
        found: list[list[Operator]] = [[] for _ in self._graph.ranks]
        for rows in split_by(np.flatnonzero(self._kind.among(*kinds)), self._rank):
            time, count = (
                np.bincount(self._name.codes[rows], v[rows]) for v in (self._time, self._count)
            )
            found[self._rank[rows[0]]] = [
                Operator(self._name.values[at], int(count[at]), float(time[at]) / 1e9)
                for at in np.argsort(-time, kind="stable")[:TOP].tolist()
                if count[at]
            ]
        return found

    def differences(self, rank: int, steps: Sequence[int] | None) -> list[Difference]:
        """What takes this rank longer than its peers, in those steps that all profiled."""
        graph, numbers = self._graph, self._graph.steps.numbers
        peers = self._replicas.peers(rank)
        peers = peers[np.isin(peers, self._rank)]
        step, peer = find(numbers, self._step), find(peers, self._rank)
        rows = (step >= 0) & (peer >= 0) & (self._step != NULL)
        profiled = np.zeros((len(peers), len(numbers)), bool)
        profiled[peer[rows], step[rows]] = True
        shared = profiled.all(axis=0) & (np.arange(len(numbers)) >= graph.steps.warmup)
        if steps is not None:
            shared &= (numbers >= steps[0]) & (numbers <= steps[1])
        if len(peers) < 2 or rank not in peers or not shared.any():
            return []
        rows &= shared[step] & ~self._kind.among("comm_kernel") & ~waiting(self._name)
        kinds = len(self._kind.values)
        keys, key = np.unique(
            self._name.codes[rows] * kinds + self._kind.codes[rows], return_inverse=True
        )
        time = group_sum(peer[rows] * len(keys) + key, self._time[rows], len(peers) * len(keys))
        time = time.reshape(len(peers), len(keys)) / shared.sum()
        own, usual = time[peers == rank][0], np.median(time[peers != rank], axis=0)
        floor = thresholds.OPERATOR_SHARE * graph.steps.duration[shared].mean()
        return [
            Difference(
                name=self._name.values[keys[at] // kinds],
                kind=self._kind.values[keys[at] % kinds],
                step_s=float(own[at]) / 1e9,
                peers_step_s=float(usual[at]) / 1e9,
            )
            for at in np.argsort(usual - own, kind="stable")[:TOP].tolist()
            if own[at] - usual[at] > floor and own[at] > thresholds.OPERATOR_RATIO * usual[at]
        ]
