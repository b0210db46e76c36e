"""One table that joins a job's times, hardware counters and ML metrics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.work import reported_name
from tracecorr.analysis.hardware import counters
from tracecorr.arrays import columns
from tracecorr.model.run import Run

if TYPE_CHECKING:
    import pandas as pd


def summarize(run: Run, by: Literal["step", "phase", "epoch"] = "step") -> pd.DataFrame:
    """A row for each rank and step, phase or epoch. docs/reference.md describes the columns.

    `attrs["resolution_s"]` gives, for each counter, the shortest time that it can resolve.
    """
    if by not in ("step", "phase", "epoch"):
        raise ValueError(f"by is {by!r}; choose step, phase or epoch")
    if by == "phase":
        spans = run.to_pandas("phases").rename(columns={"name": "phase"}).astype({"phase": str})
    else:
        spans = _steps(run).dropna(subset=[by])
    spans["duration_s"] = ((spans["end_ns"] - spans["start_ns"]) / 1e9).astype(float)
    groups = spans.groupby(["rank", by], sort=True)
    if by == "step":
        frame = spans.sort_values(["rank", by]).reset_index(drop=True)
    else:
        summed = [name for name in spans if str(name).endswith("_s") or name == "samples"]
        averaged = [name for name in spans.select_dtypes(float) if name not in summed]
        frame = groups[summed].sum(min_count=1).join(groups[averaged].mean())
        frame.insert(0, "count", groups.size())
        frame = frame.reset_index()

    rank, start, end = (spans[name].to_numpy(np.int64) for name in ("rank", "start_ns", "end_ns"))
    found = counters.over(
        run, rank, start, end, np.asarray(groups.ngroup(), np.int64), blurred=by != "phase"
    )
    frame = frame.assign(**{name: summary.values for name, summary in found.items()})
    if "gpu_energy_j" in found and "samples" in frame:
        frame["gpu_energy_j_per_sample"] = frame["gpu_energy_j"] / frame["samples"].astype(float)
    frame.attrs["resolution_s"] = {name: summary.resolution_s for name, summary in found.items()}
    return frame


def _steps(run: Run) -> pd.DataFrame:
    job = Attribution(run)
    graph, work, steps = job.graph, job.work, job.graph.steps
    kept = ["rank", "step", "epoch", "start_ns", "end_ns", "loss", "lr", "samples"]
    added: dict[str, Any] = {"training": steps.steady[steps.step]}
    for code in np.unique(work.label.codes[work.step >= 0]).tolist():
        name, grid = (
            f"{reported_name(work.label.values[code])}_s",
            work.grid(work.label.codes == code),
        )
        added[name] = added.get(name, 0) + grid[steps.rank, steps.step] / 1e9
    waits: dict[str, Any] = {
        "wait_s": graph.wait,
        "exposed_wait_s": graph.exposed,
        "blame_s": job.blame,
    }
    for name, values in waits.items():
        grid = graph.by_step(values) / 1e9
        known = added["training"] & np.isin(steps.rank, graph.rank)
        added[name] = np.where(known, grid[steps.rank, steps.step], np.nan)
    frame = run.to_pandas("steps")[kept].assign(**added)

    logged = run.to_pandas("counters")[columns.bools(run.counters, "logged")].astype({"name": str})
    logged = logged[~logged["name"].isin(kept)].dropna(subset=["step"])
    if len(logged):
        last = logged.pivot_table("value", ["rank", "step"], "name", aggfunc="last")
        last = last.rename(columns={name: f"{name}_logged" for name in last if name in frame})
        frame = frame.join(last, on=["rank", "step"])
    return frame
