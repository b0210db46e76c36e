"""One analysed job, and what several pages need of it. Each part is computed on first use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracecorr.analysis import verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.diagnosis import diagnose
from tracecorr.analysis.failures import hangs
from tracecorr.analysis.hardware import counters
from tracecorr.analysis.measures import critical_path
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import find, group_max, group_min, group_sum
from tracecorr.errors import InputError
from tracecorr.model.report import FAILURES, Finding, Report
from tracecorr.model.run import Run, whole_extent, without_job
from tracecorr.monitor.life import Life
from tracecorr.monitor.present import Present
from tracecorr.reports import diagnosis, hardware, verdicts
from tracecorr.text import wording
from tracecorr_dashboards.activity import Activity


class Scene:
    """Ranks and steps are the graph's indices here, and numbers only in addresses and labels."""

    def __init__(self, run: Run) -> None:
        self.run, self.job = run, Attribution(run)
        self.graph, self.steps = self.job.graph, self.job.graph.steps
        self.diagnosis = diagnose(self.job)
        self.report = diagnosis.report(self.job, self.diagnosis)
        self.origin, self.end = whole_extent(run)
        self.without_job = without_job(run)
        if self.without_job and len(times := columns.ints(run.counters, "time_ns")):
            self.origin, self.end = int(times.min()), int(times.max())
        self._gpu_labels = hardware.labels(self.report) if self.without_job else {}
        # With no job, the lines of the figures are the logs' GPUs.
        self._numbers = columns.ints(run.logged_gpus if self.without_job else run.ranks, "rank")
        self.numbers: list[int] = self._numbers.tolist()
        self.hosts: list[str | None] = run.ranks["host"].to_pylist()
        self._blame_for(self.report.findings)
        self.present = Present()
        size = len(self.steps.numbers)
        self.step_start = group_min(self.steps.step, self.steps.start, size)
        self.step_end = group_max(self.steps.step, self.steps.end, size)

    def adopt(self, whole: Report, held: Sequence[bool]) -> None:
        """For a window of a long run. `held` says which of that run's findings are in it."""
        told = {name: getattr(whole, name) for name in ("verdict", "findings", "warnings")}
        self.report = replace(self.report, **told)
        last = not self.run.cut_after
        own = zip(whole.findings, held, strict=True)
        self._blame_for([each for each, here in own if here or (last and each.kind in FAILURES)])
        vars(self).pop("suspects", None)

    def _blame_for(self, findings: Sequence[Finding]) -> None:
        named = dict.fromkeys(rank for each in findings for rank in each.ranks)
        self.culprits = self.indices(list(named))

    def indices(self, numbers: list[int]) -> list[int]:
        """Of those that have data."""
        return [int(at) for at in find(self._numbers, np.array(numbers, np.int64)) if at >= 0]

    def chosen(self, text: str) -> list[int]:
        """The ranks that an address lists."""
        found = self.indices(wording.parse_ranks(text)) if text else []
        if text and not found:
            held = wording.numbered("rank", self.numbers)
            raise InputError(f"there is no data for rank {text}, only for {held}")
        return sorted(set(found))

    def label(self, rank: int) -> str:
        return self._gpu_labels.get(self.numbers[rank]) or f"rank {self.numbers[rank]}"

    def seconds(self, time: Ints) -> Floats:
        return (time - self.origin) / 1e9

    def x(self, time: Ints) -> list[float]:
        """The same, as a figure's coordinates."""
        found: list[float] = np.round(self.seconds(time), 8).tolist()
        return found

    @cached_property
    def blind_spot(self) -> str | None:
        """Why it is not known who waited for whom, if it is not."""
        doubt = None if verdict.comparable(self.job) else verdict.blind_spot(self.job)
        return verdicts.doubtful(self.job, doubt) if doubt else None

    @cached_property
    def suspects(self) -> list[int]:
        """All ranks: the culprits, and then the rest by their blame."""
        blamed = np.argsort(-self.graph.by_rank(self.job.blame), kind="stable").tolist()
        return list(dict.fromkeys([*self.culprits, *blamed]))

    @cached_property
    def rank_states(self) -> list[hangs.RankState]:
        """By rank number; empty unless the job is hung."""
        return hangs.diagnose(self.run).ranks

    @cached_property
    def life(self) -> Life:
        return Life.of(self.job, self.report)

    @cached_property
    def activity(self) -> Activity:
        return Activity(self.job)

    @cached_property
    def critical_path(self) -> pa.Table:
        return critical_path.paths(self.job)

    @cached_property
    def series(self) -> dict[str, dict[int, counters.Series]]:
        found: dict[str, dict[int, counters.Series]] = defaultdict(dict)
        at = {number: at for at, number in enumerate(self.numbers)}
        for each in counters.series(self.run):
            found[each.name][at[each.rank]] = each
        return dict(found)

    @cached_property
    def blame(self) -> Floats:
        return self.graph.by_step(self.job.blame)

    def step_mean(self, column: str) -> Floats:
        """A column of the steps table, over the ranks that have a value."""
        return self.by_step(self.steps.step, columns.floats(self.run.steps, column))

    def by_step(self, step: Ints, values: npt.NDArray[Any]) -> Floats:
        known, size = np.isfinite(values), len(self.steps.numbers)
        count = group_sum(step[known], np.ones(known.sum()), size)
        return group_sum(step[known], values[known], size) / np.where(count, count, np.nan)

    def telling_step(self, finding: Finding | None) -> int | None:
        """One that shows the finding clearly, without being its one freak."""
        numbers, steady = self.steps.numbers, self.steps.steady
        if not len(numbers):
            return None
        if finding is None or not finding.steps:
            rows = np.flatnonzero(steady | ~steady.any())
            return int(rows[np.argsort(self.steps.duration[rows])[len(rows) // 2]])
        rows = np.flatnonzero(
            steady & (numbers >= finding.steps[0]) & (numbers <= finding.steps[1])
        )
        if not len(rows):
            return min(int(np.searchsorted(numbers, finding.steps[0])), len(numbers) - 1)
        ranks = self.indices(finding.ranks)
        size = self.steps.duration[rows] - self.steps.duration[steady].min()
        if finding.kind == "straggler":
            size = self.blame[ranks or slice(None)][:, rows].sum(axis=0)
        # The size at which half of all the loss is in larger steps.
        order = np.argsort(size)
        total = np.cumsum(size[order])
        return int(rows[order[np.searchsorted(total, total[-1] / 2)]])
