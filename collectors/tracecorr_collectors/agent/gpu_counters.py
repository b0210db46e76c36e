"""NVML counters of the GPUs that the host's ranks use. Not yet run against a real driver."""

from __future__ import annotations

import contextlib
import itertools
from functools import partial
from typing import Any, Callable, Dict, List

import pynvml as nvml

from .. import records
from ..recorder import Recorder
from . import sampling

SLOW_PERIOD_S = 1.0
STEADY_PERIOD_S = 0.5
KIB = 1024
ALL_LINKS = 0xFFFFFFFF
# By number, as older releases of nvidia-ml-py have no names for them.
NVLINK_5_SENT, NVLINK_5_RECEIVED = 202, 204

Read = Callable[[Any], float]
# Each counter's ways to be read, newest first. A GPU keeps to the first one that works on it.
Readings = Dict[str, List[Read]]


def _if_bound(name: str, *arguments: int) -> list[Read]:
    """Nothing if this release of nvidia-ml-py lacks the call."""
    call = getattr(nvml, name, None)
    return [lambda gpu: call(gpu, *arguments)] if call else []


def _nvlink_bytes(field: int, unit: int, gpu: Any) -> float:
    (found,) = nvml.nvmlDeviceGetFieldValues(gpu, [(field, ALL_LINKS)])
    if found.nvmlReturn != nvml.NVML_SUCCESS:  # each field has a status of its own
        raise nvml.NVMLError(found.nvmlReturn)
    return float(found.value.ullVal * unit)


def _pcie_rate(direction: int, gpu: Any) -> float:
    return float(nvml.nvmlDeviceGetPcieThroughput(gpu, direction) * KIB)


def _ecc_errors(kind: int, gpu: Any) -> float:
    return float(nvml.nvmlDeviceGetTotalEccErrors(gpu, kind, nvml.NVML_VOLATILE_ECC))


FAST: Readings = {
    "gpu_utilization": [lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100],
    "gpu_power_w": [lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000],
    "gpu_energy_j": [lambda gpu: nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000],
    "gpu_sm_clock_mhz": [lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM)],
    "gpu_clock_events": [
        *_if_bound("nvmlDeviceGetCurrentClocksEventReasons"),
        *_if_bound("nvmlDeviceGetCurrentClocksThrottleReasons"),
    ],
}
# These move slowly, and the calls are most of what the agent costs.
STEADY: Readings = {
    "gpu_memory_bytes": [lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used],
    "gpu_temperature_c": [
        *_if_bound("nvmlDeviceGetTemperatureV", nvml.NVML_TEMPERATURE_GPU),
        *_if_bound("nvmlDeviceGetTemperature", nvml.NVML_TEMPERATURE_GPU),
    ],
    "gpu_memory_clock_mhz": [lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM)],
}
# Each PCIe reading blocks for 20 ms.
SLOW: Readings = {
    "pcie_sent_bytes_per_s": [partial(_pcie_rate, nvml.NVML_PCIE_UTIL_TX_BYTES)],
    "pcie_received_bytes_per_s": [partial(_pcie_rate, nvml.NVML_PCIE_UTIL_RX_BYTES)],
    "nvlink_sent_bytes": [
        partial(_nvlink_bytes, NVLINK_5_SENT, 1),
        partial(_nvlink_bytes, nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, KIB),
    ],
    "nvlink_received_bytes": [
        partial(_nvlink_bytes, NVLINK_5_RECEIVED, 1),
        partial(_nvlink_bytes, nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, KIB),
    ],
    "gpu_memory_limit_bytes": [lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).total],
    "ecc_corrected": [partial(_ecc_errors, nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED)],
    "ecc_uncorrected": [partial(_ecc_errors, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)],
}
_NEVER = (
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_NO_PERMISSION,
    nvml.NVML_ERROR_INVALID_ARGUMENT,  # a field that is newer than the driver
)


def _first_reading(ways: list[Read], gpu: Any) -> float | None:
    """Drops the ways that can never work, as a failed look-up is dear to repeat."""
    while ways:
        try:
            value = ways[0](gpu)
        except nvml.NVMLError as error:
            if error.value not in _NEVER:
                raise
            del ways[0]
        else:
            del ways[1:]  # a running total must not go on from another counter
            return value
    return None


class GpuCounters:
    def __init__(self, recorder: Recorder, period_s: float) -> None:
        self._recorder = recorder
        self._asked: list[str] = []
        self._gpus: dict[str, Any] = {}
        self._ways: dict[tuple[str, str], list[Read]] = {}
        self._opened = 0
        self._rounds = itertools.cycle(
            [{**FAST, **STEADY}] + [FAST] * (round(STEADY_PERIOD_S / period_s) - 1)
        )
        sampling.every(recorder, "NVML", lambda: period_s, self._open_and_read)
        sampling.every(
            recorder, "NVML traffic", lambda: max(period_s, SLOW_PERIOD_S), lambda: self._read(SLOW)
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
            for name, ways in readings.items():
                try:
                    value = _first_reading(self._ways.setdefault((uuid, name), list(ways)), gpu)
                    if value is not None:
                        values[name] = value
                except nvml.NVMLError as error:
                    if error.value == nvml.NVML_ERROR_GPU_IS_LOST:
                        if self._gpus.pop(uuid, None) is not None:
                            self._recorder.warn("gpu_lost", uuid)
                        break
            sampling.record(self._recorder, records.OF_GPU, self._recorder.name(uuid), values)
