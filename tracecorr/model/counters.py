"""The hardware counters, and how each one's samples relate to time."""

from __future__ import annotations

from typing import NamedTuple


class Counter(NamedTuple):
    # A span gets the increase of a running total, and the mean of a level.
    total: bool = False
    # The driver gives a level averaged over this long before the sample.
    window_s: float = 0.0


TOTAL, LEVEL = Counter(total=True), Counter()

# Of torch's CUDA allocator. The peak is since the start, or since the job last reset it.
ALLOCATED, RESERVED, PEAK = "cuda_allocated_bytes", "cuda_reserved_bytes", "cuda_peak_bytes"
AFTER_FORWARD, RETRIES, OOMS = "cuda_after_forward_bytes", "cuda_alloc_retries", "cuda_ooms"

COUNTERS = {
    "gpu_utilization": Counter(window_s=1.0),
    "gpu_memory_bytes": LEVEL,
    "gpu_power_w": Counter(window_s=1.0),
    "gpu_energy_j": TOTAL,
    "gpu_temperature_c": LEVEL,
    "gpu_sm_clock_mhz": LEVEL,
    "gpu_memory_clock_mhz": LEVEL,
    "pcie_sent_bytes_per_s": LEVEL,
    "pcie_received_bytes_per_s": LEVEL,
    "nvlink_sent_bytes": TOTAL,
    "nvlink_received_bytes": TOTAL,
    "ecc_corrected": TOTAL,
    "ecc_uncorrected": TOTAL,
    **dict.fromkeys((ALLOCATED, AFTER_FORWARD, PEAK, RESERVED), LEVEL),
    **dict.fromkeys((RETRIES, OOMS), TOTAL),
    "cpu_s": TOTAL,
    "run_queue_s": TOTAL,
    "memory_bytes": LEVEL,
    "workers_cpu_s": TOTAL,
    "workers_memory_bytes": LEVEL,
    "network_sent_bytes": TOTAL,
    "network_received_bytes": TOTAL,
    "disk_read_bytes": TOTAL,
    "disk_written_bytes": TOTAL,
}
# These only show a leak, and are not summarised. Held memory leaves out mapped files, and the pages
# that workers share. The limit is the host's or a cgroup's, whichever has less left.
HELD, WORKERS_HELD = "memory_held_bytes", "workers_memory_held_bytes"
LIMIT, LEFT, GPU_LIMIT = "memory_limit_bytes", "memory_left_bytes", "gpu_memory_limit_bytes"
CAPACITY = "cuda_capacity_bytes"
# A mask of NVML's reasons for the current clocks. It is summarised as the share of time throttled,
# which some logs give themselves.
CLOCK_EVENTS, THROTTLED = "gpu_clock_events", "gpu_throttled"
# Power cap, hardware slowdown, two kinds of heat, and power brake.
THROTTLE_BITS = 0x4 | 0x8 | 0x20 | 0x40 | 0x80
