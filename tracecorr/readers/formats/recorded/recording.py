"""A run folder whose logs have been indexed and sorted, ready to be read whole or in part."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tracecorr.arrays.columns import FAR
from tracecorr.errors import InputError
from tracecorr.model.coverage import FULL, Coverage
from tracecorr.model.run import Run, Status, assemble
from tracecorr.model.warnings import CATALOGUE, RunWarning, warn
from tracecorr.readers.formats.recorded import (
    agents,
    attempts,
    communications,
    histories,
    pattern,
    ranks,
    restarts,
    sizes,
    stacks,
    windows,
)
from tracecorr.readers.formats.recorded.launches import Launches, exit_file
from tracecorr.readers.formats.recorded.log import Log, is_log
from tracecorr.readers.formats.recorded.scan import NewerFormatError
from tracecorr.readers.groups import Groups
from tracecorr.readers.io import workers
from tracecorr.readers.io.workers import Task
from tracecorr.readers.source import Source
from tracecorr.text import wording
from tracecorr_collectors import masking

# Fewer bytes of logs are read before a pool has started.
POOL_BYTES = 32 << 20
# Ranks whose steps differ more in length count different things as a step.
LIKE_STEPS = 1.5
# An agent's samples and probes this far around some steps give the levels and clocks within them.
SAMPLES_NS = 12 * 10**9


@dataclass(frozen=True, eq=False)
class Recording:
    """`ranks` and `agents` are the logs of one attempt, and `logs` all that could be read."""

    logs: list[Log]
    ranks: list[Log]
    agents: list[Log]
    traces: Sequence[Path]
    launched: Launches
    status: Status
    warnings: list[RunWarning]
    # Whether the ranks' logs are read from their start, and to their end.
    opens: bool = True
    closes: bool = True

    @classmethod
    def of(
        cls,
        files: Sequence[Path],
        traces: Sequence[Path],
        source: Source,
        known: Sequence[Log] = (),
    ) -> Recording:
        """Of the logs that are `known`, only what is new is scanned."""
        for file in files:
            sizes.check(file)
        launched = Launches(files)
        logs, warnings = _indexed(files, {log.path.absolute(): log for log in known}, source)
        own = [log for log in logs if not log.is_agent]
        if not own:
            if warnings:
                raise InputError(warnings[0].details[0])
            raise InputError(f"{files[0].parent}: {launched.why_no_ranks(files)}")
        chosen, others = attempts.choose(own, source.attempt)
        helpers = agents.of(chosen, [log for log in logs if log.is_agent])
        status = launched.status(chosen, own, helpers)
        return cls(
            logs,
            chosen,
            helpers,
            [t.absolute() for t in traces],
            launched,
            status,
            warnings + others,
        )

    @property
    def steps(self) -> range:
        """Those that any rank has."""
        return range(min(r.steps.start for r in self.ranks), max(r.steps.stop for r in self.ranks))

    @property
    def shared_steps(self) -> range:
        return range(max(r.steps.start for r in self.ranks), min(r.steps.stop for r in self.ranks))

    @property
    def first_kept_step(self) -> int:
        """Some log has dropped the records of the steps before."""
        if any(log.notes["excerpt"] for log in self.ranks):  # those are only ever read whole
            return 0
        own = [log.process["wall_ns"] for log in self.ranks]
        noted = (note for agent in self.agents for note in agent.notes["outline"])
        sampled = [n["step"] for n in noted if n.get("of") in own and type(n.get("step")) is int]
        return int(max(*(log.first_kept_step for log in self.ranks), *sampled, 0))

    @property
    def launches(self) -> set[str]:
        return {log.process["launch"] for log in self.ranks}

    @property
    def launchers_ended(self) -> bool:
        return all(file.exists() for file in set(map(exit_file, self.ranks)))

    @property
    def size(self) -> int:
        """The bytes that its steps took. Each rank gets a copy of its host's samples."""
        own = sum(log.size + log.dropped_bytes for log in self.ranks)
        return own + 2 * agents.training_bytes(self.agents, self.ranks)

    @property
    def divisible(self) -> bool:
        """Whether some of its steps can be read without the others."""
        lengths = [log.mean_step_ns for log in self.ranks]
        alike = 0 < max(lengths) <= LIKE_STEPS * min(lengths)
        return alike and all(log.divisible for log in self.ranks)

    def of_job(self, job: str) -> Recording | None:
        """Another attempt among the same logs."""
        chosen = [log for log in self.logs if not log.is_agent and log.job == job]
        return self.of_ranks(chosen) if chosen else None

    def of_ranks(self, logs: Sequence[Log]) -> Recording:
        own = [log for log in self.logs if not log.is_agent]
        chosen = sorted(logs, key=lambda log: log.rank)
        helpers = agents.of(chosen, [log for log in self.logs if log.is_agent])
        launched = copy.copy(self.launched)
        status = launched.status(chosen, own, helpers)
        return replace(self, ranks=chosen, agents=helpers, launched=launched, status=status)

    def around(self, steps: range) -> Recording:
        """Only what those steps need, which includes a little before and after them."""
        opens, closes = steps.start <= self.steps.start, steps.stop >= self.steps.stop
        # A rank whose log has ended is missing from later steps, but it is part of the job's end.
        present = [log for log in self.ranks if closes or log.steps.stop > steps.start]
        parts = [log.around(steps) for log in present]
        times: dict[str, tuple[int, int]] = {}
        for log in parts:
            first, last = times.get(log.process["clock"], (FAR, -FAR))
            times[log.process["clock"]] = min(first, log.times[0]), max(last, log.times[1])
        helpers = [log for log in self.agents if log.process["clock"] in times]
        spans = (times[log.process["clock"]] for log in helpers)
        sampled = [
            log.between(first - SAMPLES_NS, last + SAMPLES_NS)
            for log, (first, last) in zip(helpers, spans, strict=True)
        ]
        status = self.status if closes else "unknown"
        return replace(self, ranks=parts, agents=sampled, status=status, opens=opens, closes=closes)

    def read(self, source: Source) -> Run:
        """Of the profiler traces, only those that the attempt captured are read."""
        chosen, status = self.ranks, self.status
        captured, warnings = windows.captured(chosen, self.traces, status == "running", source)
        excerpt = any(log.notes["excerpt"] for log in chosen)
        inferred = {} if excerpt else pattern.inferred_steps(chosen)
        warnings += warn("steps_inferred", count=bool(inferred))
        for log in (*chosen, *self.agents):
            warnings += _noted(log)
        groups, parts, event_files = Groups(chosen[0].path.parent), [], []
        tasks, thinned = agents.tasks(self.agents, chosen)
        seen = list(workers.all_results(agents.read, tasks, source, POOL_BYTES))
        samples = defaultdict(list)
        for rank, own in (item for each in seen for item in each.samples.items()):
            samples[rank].append(own)
        batches, tasks = list(ranks.batches(chosen, captured)), []
        for batch in batches:
            steps = [inferred[log] for log in batch if inferred]
            names = [communications.group_names(log, groups) for log in batch]
            arguments = batch, steps, names, [samples[log.rank] for log in batch]
            tasks.append(Task(batch[0].path, arguments, sum(log.size for log in batch)))
        done = workers.all_results(ranks.read, tasks, source, POOL_BYTES)
        for (log, *_), (tables, refs, noticed) in zip(batches, done, strict=True):
            parts.append(tables)
            warnings += noticed
            for window in captured.get(log, ()):
                added, event_file = windows.join(tables, refs, log.rank, window)
                parts.append(added)
                event_files.append(event_file)
                warnings += window.facts.warnings + windows.unrecorded(added["communications"])
        warnings += thinned
        parts += [each.tables for each in seen]
        parts.append({"stack_frames": stacks.merged([each.frames for each in seen])})
        eventful = status != "completed" or histories.any_trouble([*chosen, *self.agents])
        ends = self.closes and eventful
        earlier = self.opens and source.attempt is None
        return assemble(
            [*parts, {"groups": groups.table()}],
            world_size=max(max(log.world_size, log.rank + 1) for log in chosen),
            status=status,
            histories=histories.read(chosen, self.agents, self.launched.exits) if ends else (),
            manifest=self.launched.manifest(chosen),
            earlier_attempts=restarts.earlier(chosen, self.logs, self.launched) if earlier else (),
            warnings=[*self.warnings, *self.launched.warnings, *warnings, *self._cut_short()],
            coverage=FULL & ~Coverage.SEQUENCE if excerpt else FULL,
            event_files=tuple(event_files),
        )

    def _cut_short(self) -> list[RunWarning]:
        if self.status == "running" or not self.closes:
            return []
        unclosed = [log for log in self.ranks if log.exit_flags is None]
        # In a job that succeeded, a rank that had left it was only reaped by its launcher.
        cut = [log.rank for log in unclosed if not (log.has_left and self.status == "completed")]
        return warn("log_cut_short", wording.numbered("rank", cut), len(cut))


def _indexed(
    files: Sequence[Path], known: Mapping[Path, Log], source: Source
) -> tuple[list[Log], list[RunWarning]]:
    logs, warnings = [], []
    paths = {file: file.absolute() for file in filter(is_log, files)}
    # Little is new in a log that is known, however large it is.
    tasks = [Task(f, (p, known.get(p)), int(p in known)) for f, p in paths.items()]
    for task, log in zip(tasks, workers.results(Log, tasks, source, POOL_BYTES), strict=True):
        if isinstance(log, NewerFormatError):
            raise log
        if isinstance(log, InputError):
            warnings += warn("unreadable_file", str(log))
        else:
            log.path = task.file
            logs.append(log)
    return logs, warnings


def _noted(log: Log) -> list[RunWarning]:
    warnings = log.warnings + warn("records_dropped", count=log.process.get("dropped", 0))
    warnings += warn("collectives_off", count=not log.process.get("collectives", True))
    for note in log.notes["warning"]:
        if note.get("code") in CATALOGUE:
            count = note["count"] if type(note.get("count")) is int else 1
            warnings += warn(note["code"], masking.mask(str(note.get("detail", ""))), count)
    return warnings
