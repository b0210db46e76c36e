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
from tracecorr_dashboards.figures.samples import Samples
from tracecorr_dashboards.palette import CULPRIT, INK, PEER, tint
from tracecorr_dashboards.scene import Scene

BINS = 200
HEIGHT = 190
MAX_LINES = 8
# The unit of rare events. As a rate, one failed allocation would read as ten a second.
SO_FAR = "so far"


class Gauge(NamedTuple):
    """A running total is shown as its rate, unless its unit is SO_FAR."""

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
    "cuda_allocated_bytes": Gauge("GPU tensors after a step", "GB", 1e-9),
    "cuda_after_forward_bytes": Gauge("GPU tensors after forward", "GB", 1e-9),
    "cuda_peak_bytes": Gauge("GPU tensors at their peak so far", "GB", 1e-9),
    "cuda_reserved_bytes": Gauge("Reserved by the CUDA allocator", "GB", 1e-9),
    "cuda_alloc_retries": Gauge("CUDA allocator retries", SO_FAR),
    "cuda_ooms": Gauge("Failed CUDA allocations", SO_FAR),
    "gpu_memory_clock_mhz": Gauge("GPU memory clock", "MHz"),
    "pcie_sent_bytes_per_s": Gauge("PCIe sent", "MB/s", 1e-6),
    "pcie_received_bytes_per_s": Gauge("PCIe received", "MB/s", 1e-6),
    "nvlink_sent_bytes": Gauge("NVLink sent", "MB/s", 1e-6),
    "nvlink_received_bytes": Gauge("NVLink received", "MB/s", 1e-6),
    "ecc_corrected": Gauge("Corrected ECC errors", SO_FAR),
    "ecc_uncorrected": Gauge("Uncorrected ECC errors", SO_FAR),
    "cpu_s": Gauge("CPU use", "cores"),
    "run_queue_s": Gauge("Waiting for a core", "% of time", 100),
    "memory_bytes": Gauge("Process memory", "GB", 1e-9),
    "workers_cpu_s": Gauge("Loader workers' CPU", "cores"),
    "workers_memory_bytes": Gauge("Loader workers' memory", "GB", 1e-9),
    "network_sent_bytes": Gauge("Host network sent", "MB/s", 1e-6),
    "network_received_bytes": Gauge("Host network received", "MB/s", 1e-6),
    "disk_read_bytes": Gauge("Host disk read", "MB/s", 1e-6),
    "disk_written_bytes": Gauge("Host disk written", "MB/s", 1e-6),
}


def lines(
    scene: Scene, name: str, picked: Sequence[int], start: int, end: int, shifts: Ints
) -> list[Trace]:
    """A line for each of a few ranks. Of many, the picked ones, and the band that all lie in."""
    unit, scale = GAUGES[name].unit, GAUGES[name].scale
    decimals = 13 - int(np.log10(max(end - start, 1)))

    def drawn(time: Ints, value: Floats, who: str, colour: str, width: float) -> Trace:
        x = np.round(scene.seconds(time), decimals).tolist()
        hover = f"{who} at %{{x}} s: %{{y:,.4~r}} {unit}"
        return line(x, values(value * scale), colour, hover, width, mode="lines")

    found = {}
    for rank, series in scene.series[name].items():
        first, last = start - shifts[rank], end - shifts[rank]
        if series.time[0] < last and series.time[-1] > first:
            counted = series._replace(total=False) if unit == SO_FAR else series
            time, value = Samples.of(counted, first, last)
            if len(time):
                found[rank] = Samples(time + shifts[rank], value)
    traces, shown = [], list(found)
    if found and len(scene.series[name]) > MAX_LINES:
        edges = time_edges(start, end, BINS)
        middle = edges[:-1] + np.diff(edges) // 2
        low, high = zip(*(each.extremes(edges) for each in found.values()), strict=True)
        traces.append(drawn(middle, np.fmin.reduce(low), "lowest of all", PEER, 0.8))
        band = {"fill": "tonexty", "fillcolor": tint(PEER, 0.25)}
        traces.append(drawn(middle, np.fmax.reduce(high), "highest of all", PEER, 0.8) | band)
        shown = [rank for rank in picked if rank in found][:MAX_LINES]
    for rank in sorted(shown, key=lambda rank: (rank in scene.culprits, rank in picked)):
        plain = rank not in picked and len(scene.series[name]) > 1
        colour = PEER if plain else CULPRIT if rank in scene.culprits else INK
        who = text(scene.label(rank))
        traces.append(drawn(*found[rank].thinned(2 * BINS), who, colour, 1.2 if plain else 2))
    return traces


def is_zero(scene: Scene, name: str) -> bool:
    counted = GAUGES[name].unit == SO_FAR
    drawn = (each.values if counted else each.integral for each in scene.series[name].values())
    return not any(each.any() for each in drawn)


def from_zero(traces: Sequence[Trace]) -> list[float]:
    """A range with room above the lines."""
    seen = [0, *(y for trace in traces for y in trace["y"] if y is not None)]
    return [1.15 * min(seen), 1.15 * max(seen) or 1]


def over_time(
    scene: Scene, name: str, picked: Sequence[int], span: tuple[int, int], zoom: dict[str, str]
) -> Figure:
    traces = lines(scene, name, picked, *span, np.zeros(len(scene.numbers), np.int64))
    shades = throttling(scene, picked, *span) if name.startswith("gpu_") else []
    y = axis(GAUGES[name].unit, range=from_zero(traces), fixedrange=True)
    x = time_axis(scene, span)
    return figure(traces, HEIGHT, x, y, shapes=shades, meta=zoom, dragmode=False)


def time_title(scene: Scene) -> str:
    return "time since the window's start (s)" if scene.run.cut_before else TIME


def time_axis(scene: Scene, span: tuple[int, int]) -> dict[str, Any]:
    return axis(
        time_title(scene),
        range=scene.x(np.array(span)),
        exponentformat="none",
        nticks=6,
        tickangle=0,
    )


def throttling(scene: Scene, picked: Sequence[int], start: int, end: int) -> list[Mark]:
    """Shades the times at which any of these ranks was throttled; without any, any rank."""
    edges = time_edges(start, end, BINS)
    on = np.zeros(BINS, bool)
    for rank, series in scene.series.get(THROTTLED, {}).items():
        if rank in picked or not picked:
            on |= series.between(edges[:-1], edges[1:])[0] > 0
    spans = Intervals.union(edges[:-1][on], edges[1:][on])
    ends = zip(scene.x(spans.start), scene.x(spans.end), strict=True)
    return [shade(each, (0, 1), 0.12, yref="paper") for each in ends]


def curve(
    x: Floats | Ints, x_axis: Any, y: Floats, y_axis: Any, hover: str, **layout: Any
) -> Figure:
    rows = peaks(y)
    trace = line(values(x[rows].astype(float), 9), values(y[rows], 7), INK, hover)
    return figure([trace], HEIGHT, x_axis, y_axis | {"fixedrange": True}, **layout)
