"""What a column holds, by nvidia-smi's name for it or by the words of a home-made one."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from tracecorr.model.counters import CLOCK_EVENTS

TIME, DATE, INDEX, UUID, BUS, HOST, PROCESS = "time", "date", "index", "uuid", "bus", "host", "pid"
UTILIZATION, MEMORY, POWER = "gpu_utilization", "gpu_memory_bytes", "gpu_power_w"


class Quantity(NamedTuple):
    """`units` gives each one's worth in the counter's own; the first is nvidia-smi's."""

    units: dict[str, float]
    most: float


_MHZ = Quantity({"mhz": 1, "ghz": 1e3}, 1e5)
_RATE = Quantity({"mb/s": 1e6, "kb/s": 1e3, "gb/s": 1e9}, 1e13)
QUANTITIES = {
    UTILIZATION: Quantity({"%": 0.01}, 1),
    # dmon says MB for MiB, and people follow it.
    MEMORY: Quantity({"mib": 2**20, "mb": 2**20, "gib": 2**30, "gb": 2**30, "bytes": 1}, 1e13),
    POWER: Quantity({"w": 1, "mw": 1e-3, "kw": 1e3}, 1e4),
    "gpu_temperature_c": Quantity({"c": 1}, 150),
    "gpu_sm_clock_mhz": _MHZ,
    "gpu_memory_clock_mhz": _MHZ,
    "pcie_received_bytes_per_s": _RATE,
    "pcie_sent_bytes_per_s": _RATE,
    "ecc_corrected": Quantity({"": 1}, 1e18),
    "ecc_uncorrected": Quantity({"": 1}, 1e18),
}
# Columns that each give one bit of NVML's mask.
REASONS = {
    "idle": 0x1,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sw_thermal": 0x20,
    "hw_thermal": 0x40,
    "hw_power_brake": 0x80,
}
MEASURES = {*QUANTITIES, *REASONS, CLOCK_EVENTS}

_SAME = {
    word: first
    for first, *others in map(
        str.split,
        (
            "util utilization utilisation",
            "mem memory vram",
            "temp temperature gtemp",
            "power pwr",
            "clock clocks clk freq frequency",
            "graphics gr",
            "reasons reason",
            "average avg",
            "% percent pct perc percentage",
            "w watt watts",
            "c celsius degc",
        ),
    )
    for word in others
}
_UNITS = {"%", "w", "mw", "kw", "c", "f", "mib", "mb", "gib", "gb", "bytes", "mhz", "ghz", "us"}
_FILLERS = {"gpu", "current", "draw", "event", "throttle", "slowdown", "errors", "deg"}
# Of two columns for one thing, the earlier spelling wins.
_SPELLINGS = {
    TIME: "timestamp|time stamp|datetime|date time|time|ts|timestamp utc|time utc|utc|timestamp iso"
    "|timestamp ms|timestamp s|unix time|epoch s|time s|time sec|elapsed s|elapsed sec",
    DATE: "date",
    INDEX: "index|idx|id|device|device id|device index|",
    UUID: "uuid",
    BUS: "pci bus id|bus id|serial",
    HOST: "hostname|host|host name|node",
    PROCESS: "pid",
    UTILIZATION: "util|sm util|usage|load",
    MEMORY: "mem used|fb|fb used|mem usage|mem",
    POWER: "power|power average|power instant|power usage",
    "gpu_temperature_c": "temp",
    "gpu_sm_clock_mhz": "clock sm|pclk|clock graphics",
    "gpu_memory_clock_mhz": "clock mem|mclk",
    "pcie_received_bytes_per_s": "rxpci",
    "pcie_sent_bytes_per_s": "txpci",
    "ecc_corrected": "ecc corrected volatile total|sbecc|ecc corrected aggregate total",
    "ecc_uncorrected": "ecc uncorrected volatile total|dbecc|ecc uncorrected aggregate total",
    CLOCK_EVENTS: "clock reasons active|reasons active|clock reasons|reasons",
    "idle": "clock reasons idle",
    "sw_power_cap": "clock reasons sw power cap|sw power cap|pviol",
    "hw_slowdown": "clock reasons hw|hw",
    "sw_thermal": "clock reasons sw thermal|sw thermal|tviol",
    "hw_thermal": "clock reasons hw thermal|hw thermal",
    "hw_power_brake": "clock reasons hw power brake|hw power brake",
}
_MEANINGS = {
    frozenset(spelling.split()): (meaning, order)
    for meaning, spellings in _SPELLINGS.items()
    for order, spelling in enumerate(spellings.split("|"))
}


class Column(NamedTuple):
    place: int
    title: str
    unit: str


def columns_of(titles: list[str], dmon: bool = False) -> dict[str, Column]:
    """By meaning. Those that we have no use for are left out."""
    found = []
    for place, title in enumerate(titles):
        meaning, order, unit = _meaning("util" if dmon and title == "sm" else title)
        if meaning and not (dmon and title == "mem"):
            found.append((order, meaning, Column(place, title, unit)))
    return {meaning: column for _, meaning, column in sorted(found, reverse=True)}


@lru_cache(4096)
def _meaning(title: str) -> tuple[str, int, str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=GPU)(?=[A-Z][a-z])", " ", title)
    spaced = re.sub(r"\b([mg]i) (b)\b|\b([mg]) (hz)\b", r"\1\2\3\4", spaced.lower())
    words = [_SAME.get(word, word) for word in re.findall(r"[a-z0-9]+|%", spaced)]
    unit = next((word for word in words if word in _UNITS), "")
    rest = frozenset(words) - _UNITS - _FILLERS
    if not rest and words != ["gpu"]:
        return (UTILIZATION if unit == "%" and "gpu" in words else ""), 9, unit
    meaning, order = _MEANINGS.get(rest, ("", 0))
    if meaning in QUANTITIES and unit and unit not in QUANTITIES[meaning].units:
        return "", 0, ""
    if meaning == MEMORY and not unit and not rest & {"used", "fb"}:  # it may be the utilisation
        return "", 0, ""
    return meaning, order, unit
