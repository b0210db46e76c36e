"""The tables of a Run. docs/reference.md describes each column.

Times are int64 nanoseconds. Readers give them on each rank's own clock; alignment moves them to
the shared clock and keeps the originals as `raw_*` columns.
"""

from __future__ import annotations

import pyarrow as pa

NAME = pa.dictionary(pa.int32(), pa.string())

RANKS = pa.schema(
    {
        "rank": pa.int32(),
        "host": pa.string(),
        "clock": pa.string(),
        "source": pa.string(),
        "gpu": pa.string(),
        "gpu_index": pa.int32(),
        "gpu_uncertainty_ns": pa.int64(),
        "clock_offset_ns": pa.int64(),
        "clock_drift_ppm": pa.float64(),
        "clock_uncertainty_ns": pa.int64(),
        "clock_method": pa.string(),
    }
)
STEPS = pa.schema(
    {
        "rank": pa.int32(),
        "step": pa.int64(),
        "start_ns": pa.int64(),
        "end_ns": pa.int64(),
        "epoch": pa.int32(),
        "loss": pa.float64(),
        "lr": pa.float64(),
        "samples": pa.int64(),
        "batch_shape": pa.list_(pa.int64()),
        "profiled": pa.bool_(),
        "untimed": pa.bool_(),
        "unrecorded_collectives": pa.int64(),
        "collector_ns": pa.int64(),
        "collector_collectives_ns": pa.int64(),
        "loader_workers": pa.int32(),
        "worker_restart_ns": pa.int64(),
    }
)
BATCHES = pa.schema(
    {
        "rank": pa.int32(),
        "step": pa.int64(),
        "padded_length": pa.int32(),
        "lengths": pa.list_(pa.int32()),
    }
)
PHASES = pa.schema(
    {
        "rank": pa.int32(),
        "step": pa.int64(),
        "name": NAME,
        "start_ns": pa.int64(),
        "end_ns": pa.int64(),
        "finished": pa.bool_(),
    }
)
COMMUNICATIONS = pa.schema(
    {
        "rank": pa.int32(),
        "step": pa.int64(),
        "op": NAME,
        "name": NAME,
        "group": NAME,
        "seq": pa.int64(),
        "root": pa.int32(),
        "peer": pa.int32(),
        "tag": pa.int64(),
        "bytes": pa.int64(),
        "stream": pa.int64(),
        "on_gpu": pa.bool_(),
        "on_side_stream": pa.bool_(),
        "start_ns": pa.int64(),
        "end_ns": pa.int64(),
        "end_is_bound": pa.bool_(),
        "await_start_ns": pa.int64(),
        "await_end_ns": pa.int64(),
        "match": pa.int64(),
        "matched": pa.bool_(),
    }
)
GROUPS = pa.schema({"group": pa.string(), "members": pa.list_(pa.int32())})
COUNTERS = pa.schema(
    {
        "rank": pa.int32(),
        "step": pa.int64(),
        "name": NAME,
        "time_ns": pa.int64(),
        "value": pa.float64(),
        "logged": pa.bool_(),
    }
)
CLOCK_SAMPLES = pa.schema({"rank": pa.int32(), "time_ns": pa.int64(), "wall_ns": pa.int64()})
CLOCK_PROBES = pa.schema(
    {
        "rank": pa.int32(),
        "peer": pa.int32(),
        "raw_time_ns": pa.int64(),
        "raw_peer_time_ns": pa.int64(),
        "bound_ns": pa.int64(),
    }
)
GPU = pa.schema(
    {
        "rank": pa.int32(),
        "step": pa.int64(),
        "total_ns": pa.int64(),
        "compute_ns": pa.int64(),
        "comm_ns": pa.int64(),
        "exposed_comm_ns": pa.int64(),
        "memcpy_ns": pa.int64(),
        "exposed_memcpy_ns": pa.int64(),
        "idle_ns": pa.int64(),
        "idle_host_ns": pa.int64(),
        "idle_stream_ns": pa.int64(),
    }
)
OPERATORS = pa.schema(
    {
        "rank": pa.int32(),
        "step": pa.int64(),
        "kind": NAME,
        "name": NAME,
        "count": pa.int64(),
        "self_ns": pa.int64(),
    }
)
SILENCES = pa.schema(
    {"rank": pa.int32(), "start_ns": pa.int64(), "end_ns": pa.int64(), "state": pa.string()}
)
EXITS = pa.schema(
    {
        "rank": pa.int32(),
        "time_ns": pa.int64(),
        "cause": pa.string(),
        "status": pa.int32(),
        "error": pa.string(),
    }
)
STACKS = pa.schema(
    {
        "rank": pa.int32(),
        "thread": pa.int32(),
        "depth": pa.int32(),
        "file": pa.string(),
        "line": pa.int32(),
        "function": pa.string(),
    }
)
# A sampled stack is its innermost frame, which leads through `caller` to all the others.
STACK_FRAMES = pa.schema(
    {"stack": pa.int64(), "caller": pa.int64(), "file": NAME, "line": pa.int32(), "function": NAME}
)
# `step` and `phase` are where the rank's host was, which its GPU may have reached later.
STACK_SAMPLES = pa.schema(
    {
        "rank": pa.int32(),
        "step": pa.int64(),
        "phase": NAME,
        "worker": pa.int32(),
        "time_ns": pa.int64(),
        "weight_ns": pa.int64(),
        "stack": pa.int64(),
        "gpu_busy": pa.bool_(),
    }
)
BASELINES = pa.schema(
    {
        "test": pa.int32(),
        "source": pa.string(),
        "gpu_name": pa.string(),
        "op": pa.string(),
        "members": pa.int32(),
        "hosts": pa.int32(),
        "bytes": pa.int64(),
        "in_place": pa.bool_(),
        "duration_ns": pa.int64(),
        "busbw_bytes_per_s": pa.float64(),
        "failure": pa.string(),
    }
)
# `rank` is that of the GPU's samples in the counters. With no job, it only numbers the GPUs.
LOGGED_GPUS = pa.schema(
    {
        "rank": pa.int32(),
        "index": pa.int32(),
        "uuid": pa.string(),
        "host": pa.string(),
        "source": pa.string(),
        "lost": pa.string(),
        "lost_s": pa.float64(),
    }
)
# Dense, so it stays on disk and is read a rank at a time.
EVENTS = pa.schema(
    {
        "step": pa.int64(),
        "phase": NAME,
        "kind": NAME,
        "name": NAME,
        "operator": NAME,
        "track": NAME,
        "start_ns": pa.int64(),
        "end_ns": pa.int64(),
        "launch_ns": pa.int64(),
    }
)

# How our own merged trace begins. Left beside its input, it must not be read as a rank.
EXPORT_MARK = b'{"exportedBy":"tracecorr"'

# Operations that some member may leave before another has arrived.
ONE_SIDED = ("broadcast", "scatter", "reduce", "gather", "scan", "send", "recv")

SCHEMAS = {
    "ranks": RANKS,
    "steps": STEPS,
    "batches": BATCHES,
    "phases": PHASES,
    "communications": COMMUNICATIONS,
    "groups": GROUPS,
    "counters": COUNTERS,
    "clock_samples": CLOCK_SAMPLES,
    "clock_probes": CLOCK_PROBES,
    "gpu": GPU,
    "operators": OPERATORS,
    "silences": SILENCES,
    "exits": EXITS,
    "stacks": STACKS,
    "stack_samples": STACK_SAMPLES,
    "stack_frames": STACK_FRAMES,
    "baselines": BASELINES,
    "logged_gpus": LOGGED_GPUS,
}

# The columns that hold a reading of the rank's clock.
TIME_COLUMNS = {
    "steps": ("start_ns", "end_ns"),
    "phases": ("start_ns", "end_ns"),
    "communications": ("start_ns", "end_ns", "await_start_ns", "await_end_ns"),
    "counters": ("time_ns",),
    "clock_samples": ("time_ns",),
    "silences": ("start_ns", "end_ns"),
    "exits": ("time_ns",),
    "stack_samples": ("time_ns",),
    "events": ("start_ns", "end_ns", "launch_ns"),
}
