"""The sampled stacks in speedscope's format: a profile for each rank, and one for its workers."""

from __future__ import annotations

from pathlib import Path

import msgspec
import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.grouping import split_by
from tracecorr.errors import InputError
from tracecorr.model.frames import Stacks
from tracecorr.model.histories import Frame
from tracecorr.model.run import Run
from tracecorr.reports.files import writing


def write(run: Run, path: Path) -> None:
    if not len(run.stack_samples):
        raise InputError(
            "there are no sampled stacks to export: only `tracecorr run` records them, and not "
            "with --stack-hz 0"
        )
    rank, worker, weight, stack = columns.ints_of(
        run.stack_samples, "rank", "worker", "weight_ns", "stack"
    )
    stacks, numbers = Stacks(run.stack_frames), dict[Frame, int]()
    listed = {
        each: [numbers.setdefault(frame, len(numbers)) for frame in stacks[each]]
        for each in np.unique(stack).tolist()
    }
    profiles = [
        {
            "type": "sampled",
            "name": f"rank {rank[rows[0]]}" + (", workers" if worker[rows[0]] else ""),
            "unit": "seconds",
            "startValue": 0,
            "endValue": float(weight[rows].sum() / 1e9),
            "samples": [listed[each] for each in stack[rows].tolist()],
            "weights": (weight[rows] / 1e9).tolist(),
        }
        for rows in split_by(np.arange(len(rank)), 2 * rank + (worker > 0))
    ]
    frames = [
        {"name": function, "file": file, **({} if line is None else {"line": line})}
        for file, line, function in numbers
    ]
    content = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": "tracecorr",
        "shared": {"frames": frames},
        "profiles": profiles,
    }
    with writing(path) as file:
        file.write(msgspec.json.encode(content))
