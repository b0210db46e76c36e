"""What benchmarks reached in each of a job's collectives, or why none is fair to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tracecorr.analysis.hardware import baselines
from tracecorr.model.report import Communication
from tracecorr.model.run import Run
from tracecorr.text import wording

_MISMATCHES = {
    "backend": "the job uses gloo, not NCCL",
    "unknown": "its size or operation is not known",
    "op": "no test of {op}",
    "members": "tested on {tested} ranks, not {wanted}",
    "hosts": "tested on {hosts}, not {wanted}",
    "gpu": "tested on another GPU, {tested}",
    "size": "not tested near this size",
}


def with_baselines(
    run: Run, curves: Sequence[baselines.Curve], rows: list[Communication]
) -> list[Communication]:
    if not curves:
        return rows
    return [
        replace(row, baseline_mismatch=_mismatch(row, reached))
        if isinstance(reached, baselines.Mismatch)
        else replace(row, baseline_busbw_bytes_per_s=reached)
        for row, reached in zip(rows, baselines.reached(run, curves, rows), strict=True)
    ]


def _mismatch(row: Communication, mismatch: baselines.Mismatch) -> str:
    what, tested, wanted = mismatch
    return _MISMATCHES[what].format(
        op=wording.operation(row.op),
        tested=tested or "unlisted",
        hosts=wording.count(tested if isinstance(tested, int) else 0, "host"),
        wanted=wanted,
    )
