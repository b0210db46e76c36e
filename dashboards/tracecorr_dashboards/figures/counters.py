"""Hardware counters and training metrics, over time, steps and energy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.intervals import Intervals
from tracecorr.model.counters import THROTTLED
from tracecorr_dashboards.figures.base import (
    TIME,
    Figure,
    Mark,
    Trace,
    axis,
    figure,
    line,
    peaks,
    shade,
    text,
    time_edges,
    values,
)
from tracecorr_dashboards.palette import CULPRIT, INK, PEER, tint
from tracecorr_dashboards.scene import Scene

BINS = 200
HEIGHT = 190
MAX_LINES = 8


class Gauge(NamedTuple):
    """A running total is shown as its rate."""

    title: str
    unit: str
    scale: float = 1.0


GAUGES = {
    "gpu_utilization": Gauge("GPU utilisation", "%", 100),
    "gpu_sm_clock_mhz": Gauge("SM clock", "MHz"),
    "gpu_power_w": Gauge("GPU power", "W"),
    "gpu_temperature_c": Gauge("GPU temperature", "°C"),
    THROTTLED: Gauge("GPU throttled", "% of time", 100),
    "gpu_memory_bytes": Gauge("GPU memory", "GB", 1e-9),
    "cuda_allocated_bytes": Gauge("In tensors after a step", "GB", 1e-9),
    "cuda_after_forward_bytes": Gauge("In tensors after forward", "GB", 1e-9),
    "cuda_peak_bytes": Gauge("Peak in tensors so far", "GB", 1e-9),
    "cuda_reserved_bytes": Gauge("Reserved by the allocator", "GB", 1e-9),
    "cuda_alloc_retries": Gauge("Allocator retries", "a second"),
    "cuda_ooms": Gauge("Failed allocations", "a second"),
    "gpu_memory_clock_mhz": Gauge("GPU memory clock", "MHz"),
    "pcie_sent_bytes_per_s": Gauge("PCIe sent", "MB/s", 1e-6),
    "pcie_received_bytes_per_s": Gauge("PCIe received", "MB/s", 1e-6),
    "nvlink_sent_bytes": Gauge("NVLink sent", "MB/s", 1e-6),
    "nvlink_received_bytes": Gauge("NVLink received", "MB/s", 1e-6),
    "ecc_corrected": Gauge("Corrected ECC errors", "a second"),
    "ecc_uncorrected": Gauge("Uncorrected ECC errors", "a second"),
    "cpu_s": Gauge("CPU use", "cores"),
    "run_queue_s": Gauge("Waiting for a core", "% of time", 100),
    "memory_bytes": Gauge("Memory", "GB", 1e-9),
    "workers_cpu_s": Gauge("Loader workers' CPU", "cores"),
    "workers_memory_bytes": Gauge("Loader workers' memory", "GB", 1e-9),
    "network_sent_bytes": Gauge("Host network sent", "MB/s", 1e-6),
    "network_received_bytes": Gauge("Host network received", "MB/s", 1e-6),
    "disk_read_bytes": Gauge("Host disk read", "MB/s", 1e-6),
    "disk_written_bytes": Gauge("Host disk written", "MB/s", 1e-6),
}


def sampled(scene: Scene, name: str, rank: int, edges: Ints) -> Floats:
    """The mean between each two edges."""
    series = scene.series[name][rank]
    amount, seen = series.between(edges[:-1], edges[1:])
    scale = GAUGES[name].scale * (1e9 if series.total else 1)
    return scale * amount / np.where(seen > 0, seen, np.nan)


def lines(
    scene: Scene, name: str, picked: Sequence[int], start: int, end: int, shifts: Ints
) -> list[Trace]:
    """A line for each of a few ranks. Of many, the picked ones, and the band that all lie in."""
    edges = time_edges(start, end, BINS)
    x, unit = scene.x((edges[:-1] + edges[1:]) // 2), GAUGES[name].unit
    found = {rank: sampled(scene, name, rank, edges - shifts[rank]) for rank in scene.series[name]}
    traces, shown = [], list(found)
    if len(found) > MAX_LINES:
        every = np.array(list(found.values()))
        shown = [rank for rank in picked if rank in found][:MAX_LINES]
        low, high = np.fmin.reduce(every), np.fmax.reduce(every)
        traces.append(line(x, values(low), PEER, f"lowest rank: %{{y:.4~r}} {unit}", 0.8))
        band = {"fill": "tonexty", "fillcolor": tint(PEER, 0.25)}
        traces.append(line(x, values(high), PEER, f"highest rank: %{{y:.4~r}} {unit}", 0.8, **band))
    for rank in sorted(shown, key=lambda rank: (rank in scene.culprits, rank in picked)):
        plain = rank not in picked and len(found) > 1
        colour = PEER if plain else CULPRIT if rank in scene.culprits else INK
        hover = f"{text(scene.label(rank))}: %{{y:.4~r}} {unit}"
        traces.append(line(x, values(found[rank]), colour, hover, 1.2 if colour == PEER else 2))
    return [trace | {"mode": "lines"} for trace in traces]


def from_zero(traces: Sequence[Trace]) -> list[float]:
    """A range with room above the lines."""
    seen = [0, *(y for trace in traces for y in trace["y"] if y is not None)]
    return [1.15 * min(seen), 1.15 * max(seen) or 1]


def over_time(scene: Scene, name: str, picked: Sequence[int]) -> Figure:
    first = min(int(each.time[0]) for own in scene.series.values() for each in own.values())
    start, end = max(first, scene.origin), max(scene.end, first + 1)
    traces = lines(scene, name, picked, start, end, np.zeros(len(scene.numbers), np.int64))
    shades = throttling(scene, picked, start, end) if name.startswith("gpu_") else []
    y = axis(GAUGES[name].unit, range=from_zero(traces), fixedrange=True)
    x = axis(TIME, range=scene.x(np.array([start, end])))
    return figure(traces, HEIGHT, x, y, shapes=shades, uirevision="kept")


def throttling(scene: Scene, picked: Sequence[int], start: int, end: int) -> list[Mark]:
    """Shades the times at which any of these ranks was throttled; without any, any rank."""
    edges = time_edges(start, end, BINS)
    on = np.zeros(BINS, bool)
    for rank in scene.series.get(THROTTLED, ()):
        if rank in picked or not picked:
            on |= sampled(scene, THROTTLED, rank, edges) > 0
    spans = Intervals.union(edges[:-1][on], edges[1:][on])
    ends = zip(scene.x(spans.start), scene.x(spans.end), strict=True)
    return [shade(each, (0, 1), 0.12, yref="paper") for each in ends]


def curve(x_title: str, x: Floats | Ints, y_title: str, y: Floats, **y_axis: Any) -> Figure:
    rows = peaks(y)
    trace = line(values(x[rows].astype(float), 9), values(y[rows], 7), INK, "%{x:,.6~r}: %{y:.4~g}")
    y_axis = axis(y_title, fixedrange=True, **y_axis)
    return figure([trace], HEIGHT, axis(x_title), y_axis, uirevision="kept")
