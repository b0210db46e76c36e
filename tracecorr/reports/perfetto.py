"""All ranks as one trace in the Trace Event format, on the shared clock. A rank is a process."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.measures.critical_path import paths
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical, Floats, Ints
from tracecorr.arrays.grouping import distinct, group_ids, group_max, pick, split_by
from tracecorr.arrays.intervals import lanes
from tracecorr.model.run import event_blocks, extent, without_job
from tracecorr.model.schemas import EXPORT_MARK
from tracecorr.reports.files import writing

CHUNK = 200_000

Fields = dict[str, Ints | Floats | Categorical | str | int]


def write(job: Attribution, path: Path) -> None:
    with writing(path) as file, contextlib.ExitStack() as stack:
        out = file
        if path.suffix == ".gz":
            out = stack.enter_context(igzip.open(file, "wb"))  # type: ignore[no-untyped-call]
        _Trace(job, out.write).write()


class _Trace:
    def __init__(self, job: Attribution, write: Callable[[bytes], object]) -> None:
        self._job, self._run, self._write = job, job.run, write
        first, self._end = extent(job.run)
        # Trace processors drop what lies before time 0.
        starts = [b.start for rank in job.graph.ranks for b in event_blocks(job.run, int(rank))]
        sampled = columns.ints(job.run.counters, "time_ns")
        self._origin = min([*starts, int(sampled.min(initial=first))])
        self._threads: dict[tuple[int, str], int] = {}
        # Perfetto takes process 0 for the idle task, and a thread of its own number for a process.
        self._first_thread = int(job.graph.ranks.max(initial=0)) + 2

    def write(self) -> None:
        run = self._run
        self._write(EXPORT_MARK + b',"originNs":"%d","traceEvents":[\n' % self._origin)
        steps = columns.ints(run.steps, "step")
        numbers, which = distinct(steps), group_ids(steps)
        self._spans(run.steps, "steps", Categorical(which, [f"step {n}" for n in numbers.tolist()]))
        self._spans(run.phases, "phases", columns.categorical(run.phases, "name"))
        self._communications()
        path = paths(self._job)
        self._spans(path, "critical path", columns.categorical(path, "name"))
        self._counters()
        for rank in self._job.graph.ranks.tolist():
            self._events(rank, run.events(rank))
        self._write(",\n".join(map(json.dumps, self._names())).encode() + b"\n]}\n")

    def _spans(self, table: pa.Table, track: str, name: Categorical) -> None:
        rank, start, end = columns.ints_of(table, "rank", "start_ns", "end_ns")
        thread = self._thread(rank, start, end, track, nesting=True)
        self._slices(rank, thread, start, end, name, track)

    def _communications(self) -> None:
        graph = self._job.graph
        table = graph.table
        rank, start, end = columns.ints_of(table, "rank", "start_ns", "end_ns")
        finished = end != NULL
        end = np.where(finished, end, start).clip(start)
        if self._run.status == "hung":
            end = np.where(finished, end, np.maximum(self._end, start))
        thread = self._thread(rank, start, end + 1, "communication", nesting=False)
        facts: Fields = {n: columns.ints(table, n) for n in ("seq", "bytes", "peer", "step")}
        facts["group"] = columns.categorical(table, "group")
        facts["finished"] = finished.astype(np.int64)
        op = columns.categorical(table, "op")
        self._slices(rank, thread, start, end, op, "communication", facts)

        waits = np.flatnonzero(graph.wait_end > graph.start)
        own, late = graph.rows[waits], graph.rows[graph.needs[waits]]
        self._slices(rank[own], thread[own], start[own], graph.wait_end[waits], "wait", "wait")
        # An arrow runs from the late arrival to where each wait for it ends.
        ends = np.maximum(graph.wait_end[waits], start[late])
        kept = ends < end[own]
        own, late, ends = own[kept], late[kept], ends[kept]
        for phase, rows, time in (("s", late, start[late]), ("f", own, ends + 1)):
            fields: Fields = {"ph": phase, "name": "waited for", "cat": "wait", "bp": "e"}
            fields |= {"id": np.arange(len(own)), "pid": rank[rows] + 1, "tid": thread[rows]}
            self._rows(len(own), fields | {"ts": self._microseconds(time)})

    def _counters(self) -> None:
        table, steps = self._run.counters, self._run.steps
        name, value = columns.categorical(table, "name"), columns.floats(table, "value")
        series = [(table, "time_ns", name, value, ~name.among("loss", "lr"))]
        for each in ("loss", "lr"):
            names = Categorical(np.zeros(len(steps), np.int64), [each])
            series.append((steps, "end_ns", names, columns.floats(steps, each), names.codes == 0))
        for source, time, name, value, wanted in series:
            rows = np.flatnonzero(wanted & np.isfinite(value))
            fields: Fields = {
                "ph": "C",
                "name": name.take(rows),
                "pid": columns.ints(source, "rank")[rows] + 1,
                "ts": self._microseconds(columns.ints(source, time)[rows]),
            }
            self._rows(len(rows), fields, {"value": value[rows]})

    def _events(self, rank: int, table: pa.Table) -> None:
        track, kind = columns.categorical(table, "track"), columns.categorical(table, "kind")
        start, end = columns.ints_of(table, "start_ns", "end_ns")
        ranks, thread = np.full(len(table), rank), np.zeros(len(table), np.int64)
        for rows in split_by(np.arange(len(table)), track.codes):
            title = f"profiler {track.values[track.codes[rows[0]]]}"
            thread[rows] = self._thread(ranks[rows], start[rows], end[rows], title, nesting=True)
        self._slices(ranks, thread, start, end, columns.categorical(table, "name"), kind)

    def _thread(self, rank: Ints, start: Ints, end: Ints, track: str, nesting: bool) -> Ints:
        """Slices on one thread must nest, so those that overlap go to further ones."""
        lane = np.zeros(len(rank), np.int64)
        for rows in split_by(np.arange(len(rank)), rank):
            lane[rows] = lanes(start[rows], end[rows], nesting)
        which = group_ids(rank, lane)
        one = group_max(which, np.arange(len(which)), int(which.max(initial=-1)) + 1)
        numbers = [
            self._number(own, f"{track} {at + 1}" if at else track)
            for own, at in zip(rank[one].tolist(), lane[one].tolist(), strict=True)
        ]
        return pick(np.array(numbers, np.int64), which)

    def _number(self, rank: int, track: str) -> int:
        return self._threads.setdefault((rank, track), self._first_thread + len(self._threads))

    def _names(self) -> list[dict[str, object]]:
        def named(what: str, rank: int, thread: int, **args: object) -> dict[str, object]:
            return {"ph": "M", "name": what, "pid": rank + 1, "tid": thread, "args": args}

        found, alone = [], without_job(self._run)
        for row in (self._run.logged_gpus if alone else self._run.ranks).to_pylist():
            rank, where = row["rank"], f" ({row['host']})" if row["host"] else ""
            name = f"GPU {row['index']}" if alone else f"rank {rank}"
            found.append(named("process_name", rank, rank + 1, name=name + where))
            found.append(named("process_sort_index", rank, rank + 1, sort_index=rank))
        for (rank, track), thread in self._threads.items():
            found.append(named("thread_name", rank, thread, name=track))
        return found

    def _microseconds(self, time: Ints) -> Floats:
        return (time - self._origin) / 1000

    def _slices(
        self,
        rank: Ints,
        thread: Ints,
        start: Ints,
        end: Ints,
        name: Categorical | str,
        category: Categorical | str,
        args: Fields | None = None,
    ) -> None:
        fields: Fields = {"ph": "X", "name": name, "cat": category, "pid": rank + 1, "tid": thread}
        fields |= {"ts": self._microseconds(start), "dur": (end - start) / 1000}
        self._rows(len(rank), fields, args)

    def _rows(self, size: int, fields: Fields, args: Fields | None = None) -> None:
        for first in range(0, size, CHUNK):
            rows = slice(first, min(first + CHUNK, size))
            parts = _object(fields, rows)
            parts += [',"args":', *_object(args, rows), "}"] if args else []
            parts += ["},\n", ""]  # the last is what they are joined with
            texts = (pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in parts)
            lines = pc.binary_join_element_wise(
                *texts, null_handling="replace", null_replacement="null"
            )
            self._write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def _object(fields: Fields, rows: slice) -> list[pa.Array | str]:
    """The pieces of JSON text for each row, without the closing brace."""
    parts: list[pa.Array | str] = []
    for key, value in fields.items():
        parts.append(f'{"," if parts else "{"}"{key}":')
        if isinstance(value, Categorical):
            quoted = Categorical(value.codes[rows], list(map(json.dumps, value.values)))
            array = columns.to_arrow(quoted, pa.large_string(), len(quoted.codes))
        elif isinstance(value, np.ndarray):
            kind = pa.float64() if value.dtype.kind == "f" else pa.int64()
            array = columns.to_arrow(value[rows], kind, len(value[rows])).cast(pa.large_string())
        else:
            array = json.dumps(value)
        parts.append(array)
    return parts
