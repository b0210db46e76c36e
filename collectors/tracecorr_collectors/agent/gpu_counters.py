"""NVML counters of the GPUs that the host's ranks use. Not yet run against a real driver."""

from __future__ import annotations

import contextlib
import functools
import itertools
from typing import Any, Callable, Dict

import pynvml as nvml

from .. import records
from ..recorder import Recorder
from . import sampling

SLOW_PERIOD_S = 1.0
STEADY_PERIOD_S = 0.5
KIB = 1024
ALL_LINKS = 0xFFFFFFFF

Readings = Dict[str, Callable[[Any], float]]


class _ClockEvents:
    """Drivers before 535 have only the older name, and a failed look-up is dear to repeat."""

    def __init__(self) -> None:
        self._read = nvml.nvmlDeviceGetCurrentClocksEventReasons

    def __call__(self, gpu: Any) -> float:
        try:
            return float(self._read(gpu))
        except nvml.NVMLError_FunctionNotFound:
            self._read = nvml.nvmlDeviceGetCurrentClocksThrottleReasons
            return float(self._read(gpu))


def _nvlink_bytes(field: int, gpu: Any) -> float:
    (found,) = nvml.nvmlDeviceGetFieldValues(gpu, [(field, ALL_LINKS)])
    if found.nvmlReturn != nvml.NVML_SUCCESS:  # each field has a status of its own
        raise nvml.NVMLError(found.nvmlReturn)
    return float(found.value.ullVal * KIB)


def _pcie_rate(direction: int, gpu: Any) -> float:
    return float(nvml.nvmlDeviceGetPcieThroughput(gpu, direction) * KIB)


def _ecc_errors(kind: int, gpu: Any) -> float:
    return float(nvml.nvmlDeviceGetTotalEccErrors(gpu, kind, nvml.NVML_VOLATILE_ECC))


FAST: Readings = {
    "gpu_utilization": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100,
    "gpu_power_w": lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
    "gpu_energy_j": lambda gpu: nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000,
    "gpu_sm_clock_mhz": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
    "gpu_clock_events": _ClockEvents(),
}
# These move slowly, and the calls are most of what the agent costs.
STEADY: Readings = {
    "gpu_memory_bytes": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used,
    "gpu_temperature_c": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    "gpu_memory_clock_mhz": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM),
}
# Each PCIe reading blocks for 20 ms.
SLOW: Readings = {
    "pcie_sent_bytes_per_s": functools.partial(_pcie_rate, nvml.NVML_PCIE_UTIL_TX_BYTES),
    "pcie_received_bytes_per_s": functools.partial(_pcie_rate, nvml.NVML_PCIE_UTIL_RX_BYTES),
    "nvlink_sent_bytes": functools.partial(
        _nvlink_bytes, nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX
    ),
    "nvlink_received_bytes": functools.partial(
        _nvlink_bytes, nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX
    ),
    "ecc_corrected": functools.partial(_ecc_errors, nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
    "ecc_uncorrected": functools.partial(_ecc_errors, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
}
_NEVER = (
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_NO_PERMISSION,
)


class GpuCounters:
    def __init__(self, recorder: Recorder, period_s: float) -> None:
        self._recorder = recorder
        self._asked: list[str] = []
        self._gpus: dict[str, Any] = {}
        self._unsupported: set[tuple[str, str]] = set()
        self._opened = 0
        self._rounds = itertools.cycle(
            [{**FAST, **STEADY}] + [FAST] * (round(STEADY_PERIOD_S / period_s) - 1)
        )
        sampling.every(recorder, "NVML", period_s, self._open_and_read)
        sampling.every(
            recorder, "NVML traffic", max(period_s, SLOW_PERIOD_S), lambda: self._read(SLOW)
        )

    def watch(self, uuid: str) -> None:
        if uuid not in self._asked:
            self._asked.append(uuid)

    def _open_and_read(self) -> None:
        # Here and not in `watch`: starting NVML can take seconds, and probes must be answered.
        for uuid in self._asked[self._opened :]:
            if not self._opened:
                nvml.nvmlInit()
            self._opened += 1
            self._open(uuid)
        self._read(next(self._rounds))

    def _open(self, uuid: str) -> None:
        # By UUID: CUDA and NVML number the devices differently.
        for name in (uuid, uuid.replace("GPU-", "MIG-", 1)):
            with contextlib.suppress(nvml.NVMLError):
                gpu = nvml.nvmlDeviceGetHandleByUUID(name)
                break
        else:
            self._recorder.warn("counters_off", f"NVML does not know {uuid}")
            return
        with contextlib.suppress(nvml.NVMLError):
            if name.startswith("MIG-") or nvml.nvmlDeviceGetMigMode(gpu)[0]:
                self._recorder.warn("gpu_mig", uuid)
        self._gpus[uuid] = gpu

    def _read(self, readings: Readings) -> None:
        for uuid, gpu in list(self._gpus.items()):
            values = {}
            for name, read in readings.items():
                try:
                    if (uuid, name) not in self._unsupported:
                        values[name] = read(gpu)
                except nvml.NVMLError as error:
                    if error.value in _NEVER:
                        self._unsupported.add((uuid, name))
                    elif error.value == nvml.NVML_ERROR_GPU_IS_LOST:
                        if self._gpus.pop(uuid, None) is not None:
                            self._recorder.warn("gpu_lost", uuid)
                        break
            sampling.record(self._recorder, records.OF_GPU, self._recorder.name(uuid), values)
