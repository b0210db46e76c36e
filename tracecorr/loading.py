"""From a source to an aligned Run: the whole job, or some of its steps."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa

from tracecorr import infer
from tracecorr.align import align
from tracecorr.analysis.failures.restarts import judge_restarts
from tracecorr.analysis.failures.status import judge
from tracecorr.arrays import columns
from tracecorr.errors import InputError
from tracecorr.infer import kernels
from tracecorr.model.run import Run, warned
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers import shards
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.formats.recorded.stored import DroppedError
from tracecorr.readers.reading import Input
from tracecorr.readers.source import Source
from tracecorr.text import units

T = TypeVar("T")

MOST_REREADINGS = 2
LEFT_OUT = "which are left out here"


class Opened:
    """A source whose files are sorted, and whose logs are indexed if it is a run folder."""

    def __init__(self, source: Source, known: Sequence[Log] = ()) -> None:
        if source.steps is not None and source.last is not None:
            raise InputError("give --steps or --last, not both")
        self.source = source
        self._wanted = None if source.steps is None else units.steps(source.steps)
        self._last_ns = None if source.last is None else int(1e9 * units.span(source.last))
        self._input = Input(source)
        self.recording = self._input.recording(source, known)

    @property
    def divisible(self) -> bool:
        # Another format's files are placed by the whole job's times.
        return bool(self._input.has_one_format and self.recording and self.recording.divisible)

    def again(self) -> Opened:
        """As the files stand now."""
        return Opened(self.source, self.recording.logs if self.recording else ())

    def despite_drops(self, action: Callable[[Opened], T]) -> T:
        """Begins again whenever `--max-disk` takes records that the action is reading."""
        opened = self
        while True:
            try:
                return action(opened)
            except DroppedError:
                before, opened = opened._cuts(), opened.again()
                if opened._cuts() == before:
                    raise

    def asked(self) -> range:
        """The steps that the source asks for, of one that is divisible, with those dropped."""
        assert self.recording is not None
        recording = self.recording
        lead = max(recording.ranks, key=lambda log: log.steps.stop)

        def first_of_last(span_ns: int) -> int:
            if span_ns > lead.mean_step_ns * len(lead.steps):
                return recording.steps.start
            return lead.first_step_after(int(lead.step_ends(lead.steps[-1:])[1][-1]) - span_ns)

        return self._asked(recording.steps, first_of_last)

    def chosen(self) -> range:
        """Those of them that can be read."""
        assert self.recording is not None
        asked, kept, logs = self.asked(), self.recording.first_kept_step, self.recording.ranks
        if asked.stop <= kept:
            raise InputError(
                f"{self.source.paths[0]}: {self._lost()} have lost their detail, to keep to "
                f"--max-disk; choose from steps {kept}-{self.recording.steps[-1]}, or run "
                "`tracecorr analyze` with no steps for a report on all of them"
            )
        chosen = range(max(asked.start, kept), asked.stop)
        return self._if_there(chosen, any(log.has_any(chosen) for log in logs))

    def dropped(self, consequence: str) -> list[RunWarning]:
        """A warning if some of the steps that are asked for have lost their detail."""
        kept = self.recording.first_kept_step if self.recording else 0
        if not kept or self.asked().start >= kept:
            return []
        return warn("detail_dropped", f"{self._lost()}, {consequence}")

    def load(self) -> Run:
        """What the source asks for."""
        return self.despite_drops(Opened._load)

    def _load(self) -> Run:
        if not (dropped := self.recording and self.recording.first_kept_step) and self._asks_all:
            return self.window(None)
        run = self.window(self.chosen() if self.divisible or dropped else None)
        numbers = columns.ints(run.steps, "step")
        said = f"steps {numbers.min()}-{numbers.max()}"
        chosen = warn("steps_chosen", said, run.cut_before or run.cut_after)
        return warned(run, [*chosen, *self.dropped(LEFT_OUT)])

    def for_worker(self) -> Opened:
        """One that starts no workers of its own, and can be sent to another process."""
        other = copy.copy(self)
        other.source = self.source.for_worker()
        return other

    def window(self, steps: range | None) -> Run:
        """Only a source that is divisible may be given steps."""
        source = self.source
        run = self._aligned(source, steps)
        found = kernels.communicating(run)
        # Whether a kernel computes bears on every table, so profiles are read again. What is
        # matched then may tie more clocks together, and so reveal more.
        for _ in range(MOST_REREADINGS):
            if found.sure <= source.comm_kernels:
                break
            source = replace(source, comm_kernels=source.comm_kernels | found.sure)
            del run
            run = self._aligned(source, steps)
            found = kernels.communicating(run)
        unsure = (found.sure | found.unsure) - source.comm_kernels
        return warned(run, kernels.Inferred(source.comm_kernels, unsure).warnings())

    def _aligned(self, source: Source, steps: range | None) -> Run:
        part = self.recording.around(steps) if self.recording and steps else self.recording
        run = infer.complete(judge_restarts(judge(self._input.read(source, part))))
        # The ranks' own tables are gone, but their many small blocks would stay with the process.
        pa.system_memory_pool().release_unused()
        return shards.completed(align(run, steps or self._of_whole(run)))

    def _of_whole(self, run: Run) -> range | None:
        if self._asks_all:
            return None
        rank, number, end = columns.ints_of(run.steps, "rank", "step", "end_ns")
        if not len(number):
            raise InputError(f"{self.source.paths[0]}: it has no steps to choose from")
        lead = rank == rank[number.argmax()]

        def first_of_last(span_ns: int) -> int:
            return int(number[lead & (end > end[lead].max() - span_ns)].min())

        asked = self._asked(range(number.min(), number.max() + 1), first_of_last)
        return self._if_there(asked, bool(((number >= asked.start) & (number < asked.stop)).any()))

    @property
    def _asks_all(self) -> bool:
        return self._wanted is None and self._last_ns is None

    def _asked(self, there: range, first_of_last: Callable[[int], int]) -> range:
        if self._last_ns is not None:
            return range(first_of_last(self._last_ns), there.stop)
        wanted = self._wanted or there
        if asked := range(max(there.start, wanted.start), min(there.stop, wanted.stop)):
            return asked
        where, typed = self.source.paths[0], self.source.steps
        raise InputError(f"{where}: it has steps {there[0]}-{there[-1]}, and none of {typed}")

    def _if_there(self, steps: range, any_there: bool) -> range:
        if not any_there:
            raise InputError(f"{self.source.paths[0]}: it holds none of steps {self.source.steps}")
        return steps

    def _lost(self) -> str:
        assert self.recording is not None
        return f"steps {self.recording.steps.start}-{self.recording.first_kept_step - 1}"

    def _cuts(self) -> list[int]:
        return [log.view.cut for log in self.recording.logs] if self.recording else []
