"""Which of the program's regions serve as phases: few enough to read, and alike on all ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Ints
from tracecorr.arrays.intervals import Intervals
from tracecorr.infer.step_marks import unnumbered
from tracecorr.infer.steps import Steps
from tracecorr.model import schemas
from tracecorr.readers.formats.otf2 import steps as rules
from tracecorr.readers.formats.otf2.events import LEFT, SKIPPED, Mark
from tracecorr.readers.formats.otf2.timeline import Timeline

INIT, FLUSH = "init", "trace buffer flush"
# The user's own regions, the compiler's, and those found by unwinding or of no stated paradigm.
_PROGRAM = (0, 1, 2, 21, 22)
MOST_VISITS_A_STEP, MOST_VISITS = 64, 1024
MOST_CANDIDATES, MOST_PHASES = 128, 12
LEAST_SHARE = 0.02
# As a share: this rank has the region but gave no rows, so no rank's rows may stand.
UNFIT = -1.0


def candidates(line: Timeline, rule: str, steps: Steps) -> tuple[pa.Table, dict[str, float]]:
    """The rows of all regions that may become phases, and the share of the time that each owns."""
    own = line.where([each.paradigm in _PROGRAM for each in line.regions])
    own &= (line.track == 0) & ~line.is_mpi
    name, duration, (numbers, spans) = line.name, line.end - line.start, steps
    first, last = _extent(line, spans)
    inside = own & (line.end > first) & (line.start < last)

    def by_name(rows: Bools, weights: Ints | None = None) -> np.ndarray:
        return np.bincount(
            name.codes[rows], None if weights is None else weights[rows], len(name.values)
        )

    # What holds whole steps, as `main` does, says nothing of where in a step the time goes.
    held = np.searchsorted(spans.end, line.end, "right") - np.searchsorted(spans.start, line.start)
    around = held > 1 if len(numbers) else duration > 0.9 * (last - first)
    fit = by_name(own & (around | (line.ending == SKIPPED))) == 0
    fit &= by_name(own) <= max(MOST_VISITS_A_STEP * len(numbers), MOST_VISITS)
    # "init" means all the time before the steps, and takes in any region of that name.
    fit &= np.array(
        [each != INIT and rules.BY_REGION + unnumbered(each) != rule for each in name.values],
        bool,
    )
    fit[np.argsort(-by_name(inside, duration) * fit, kind="stable")[MOST_CANDIDATES:]] = False
    chosen = own & fit[name.codes]
    time = by_name(chosen & inside, line.self_ns(chosen | line.is_mpi)) / max(last - first, 1)
    shares = {
        name.values[at]: float(time[at]) if fit[at] else UNFIT
        for at in np.flatnonzero(by_name(own)).tolist()
    }

    # Writing the trace out stalls one rank at a time, and must not pass for the program's work.
    flushes = line.marks[(line.marks["kind"] == Mark.FLUSH) & (line.mark_track == 0)]
    launch = np.append(line.start[line.track == 0], first).min(keepdims=True)[: len(numbers)]
    start = np.concatenate([launch, line.start[chosen], flushes["since"]])
    values = columns.encoded([INIT, FLUSH, *name.values])
    codes = np.concatenate([[0] * len(launch), name.codes[chosen] + 2, [1] * len(flushes)])
    table = columns.table(
        schemas.PHASES,
        len(start),
        step=steps.at(start),
        name=values.take(codes.astype(np.int64)),
        start_ns=start,
        end_ns=np.concatenate([spans.start[:1], line.end[chosen], flushes["time"]]),
        finished=np.concatenate(
            [np.ones(len(launch), bool), line.ending[chosen] == LEFT, np.ones(len(flushes), bool)]
        ),
    )
    return columns.sorted_by(table, "start_ns"), shares


def agreed(shares: Sequence[Mapping[str, float]]) -> list[str]:
    """Those that own the most time on any rank, since one rank's excess is what is sought."""
    unfit = {name for own in shares for name, share in own.items() if share == UNFIT}
    most: dict[str, float] = {}
    for own in shares:
        most |= {name: max(share, most.get(name, 0)) for name, share in own.items()}
    names = [name for name, share in most.items() if share >= LEAST_SHARE and name not in unfit]
    return [INIT, FLUSH, *sorted(names, key=lambda name: -most[name])[:MOST_PHASES]]


def only(table: pa.Table, wanted: Sequence[str]) -> pa.Table:
    table = columns.take(table, columns.categorical(table, "name").among(*wanted))
    return columns.replace(table, name=columns.categorical(table, "name").only_used())


def _extent(line: Timeline, steps: Intervals) -> tuple[int, int]:
    driving = line.track == 0
    start, end = steps if len(steps.start) else (line.start[driving], line.end[driving])
    return (int(start.min()), int(end.max())) if len(start) else (0, 0)
