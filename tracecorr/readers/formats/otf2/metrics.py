"""A process's metrics as counters, under the model's names where the unit is certain."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.grouping import group_ids, split_by
from tracecorr.model import schemas
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.otf2 import events
from tracecorr.readers.formats.otf2.timeline import Timeline

# PAPI's counters come with every Enter and Leave, which is far more than a plot can show.
MOST_SAMPLES = 10_000
# PAPI passes on the vendor library's value, and names no unit. A plug-in may add a prefix.
_ROCM, _NVML = r"rocm_smi:::{}:device=(\d+)(:sensor=0)?$", r"nvml:::.*:device_(\d+):{}$"
_KNOWN = [
    (re.compile(pattern), name, scale)
    for pattern, name, scale in (
        (_ROCM.format("(?:current_socket_power|power_average)"), "gpu_power_w", 1e-6),
        (_ROCM.format("energy_count"), "gpu_energy_j", 1e-6),
        (_ROCM.format("busy_percent"), "gpu_utilization", 1e-2),
        (_NVML.format("power"), "gpu_power_w", 1e-3),
        (_NVML.format("gpu_utilization"), "gpu_utilization", 1e-2),
        (_NVML.format("temperature"), "gpu_temperature_c", 1.0),
        (_NVML.format("sm_clock"), "gpu_sm_clock_mhz", 1.0),
        (_NVML.format("memory_clock"), "gpu_memory_clock_mhz", 1.0),
    )
]


def read(line: Timeline) -> tuple[pa.Table, list[RunWarning]]:
    samples, defined = line.samples, line.definitions.metrics
    series, undefined, thinned = [], 0, 0
    key = group_ids(line.sample_track, samples["metric"], samples["member"])
    for rows in split_by(np.arange(len(key)), key):
        first = samples[rows[0]]
        members, member = defined.get(int(first["metric"]), []), first["member"]
        if member < len(members):
            series.append((members[member], rows))
        else:
            undefined += len(rows)

    known = [_known(metric.name) for metric, _ in series]
    # A device's index here need not be its index in the process, so of several none is "its" GPU.
    several = len({device for _, device, _ in known if device}) > 1
    titles = [f"{name}:{device}" if device and several else name for name, device, _ in known]
    uses, tables = Counter(titles), [columns.table(schemas.COUNTERS, 0)]
    for (metric, rows), title, (_, _, scale) in zip(series, titles, known, strict=True):
        location = line.locations[line.sample_track[rows[0]]]
        if uses[title] > 1 and location is not line.locations[0]:
            title = f"{title} ({location.name or location.ref})"
        value = events.values(samples[rows]) * (metric.scale * scale)
        value = np.cumsum(value) if metric.relative else value
        kept = np.linspace(0, len(rows) - 1, min(len(rows), MOST_SAMPLES)).round().astype(np.int64)
        thinned += len(rows) - len(kept)
        tables.append(
            columns.table(
                schemas.COUNTERS,
                len(kept),
                name=columns.Categorical(np.zeros(len(kept), np.int64), [title]),
                time_ns=samples["time"][rows[kept]],
                value=value[kept],
                logged=False,
            )
        )
    warnings = warn("damaged_records", "samples of undefined metrics", undefined)
    warnings += warn("counters_thinned", f"to {MOST_SAMPLES:,} a series", thinned)
    return columns.sorted_by(columns.stacked(tables), "time_ns"), warnings


def _known(name: str) -> tuple[str, str | None, float]:
    """The counter's name, its device, and the factor to its unit."""
    for pattern, ours, scale in _KNOWN:
        if found := pattern.search(name):
            return ours, found[1], scale
    return name, None, 1.0
