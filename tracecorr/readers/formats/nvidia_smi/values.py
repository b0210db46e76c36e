"""From cells to counters. A column has few distinct cells, so each is parsed once."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Categorical, Floats
from tracecorr.model.counters import CLOCK_EVENTS, THROTTLE_BITS
from tracecorr.readers.formats.nvidia_smi import fields
from tracecorr.readers.formats.nvidia_smi.fields import Column

# A cell that is neither a value nor a word for a missing one.
_DAMAGED = -1.0
_NUMBER = re.compile(r"\+?([\d.,][\d.,' \xa0\u202f]*(?:e[-+]?\d{1,2})?)\s*[°\ufffd]?([a-z%/]*)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_FLAGS = {"active": 1.0, "true": 1.0, "yes": 1.0, "not active": 0.0, "false": 0.0, "no": 0.0}


def counters(table: pa.Table, found: dict[str, Column]) -> tuple[dict[str, Floats], Floats]:
    """NaN where a value is missing; and each row's number of damaged cells."""
    values, damaged = {}, np.zeros(len(table))
    for name in (name for name in found if name in fields.MEASURES):
        cells = columns.categorical(table, name)
        if name in fields.QUANTITIES:
            each = _quantities(cells, name, found[name].unit)
        else:
            each = np.array([_mask(cell.lower(), name) for cell in cells.values], float)
        damaged += each[cells.codes] == _DAMAGED
        values[name] = np.where(each == _DAMAGED, np.nan, each)[cells.codes]
    bits = {name: values.pop(name) for name in fields.REASONS if name in values}
    telling = [each for name, each in bits.items() if fields.REASONS[name] & THROTTLE_BITS]
    if telling:
        mask = np.where(np.isnan(telling).all(axis=0), np.nan, np.nansum([*bits.values()], axis=0))
        given = values.get(CLOCK_EVENTS, mask)
        values[CLOCK_EVENTS] = np.where(np.isnan(given), mask, given)
    return values, damaged


def _quantities(cells: Categorical, name: str, unit: str) -> Floats:
    quantity = fields.QUANTITIES[name]
    unit = unit or next(iter(quantity.units))
    parsed = [_NUMBER.fullmatch(cell.lower().lstrip("'")) for cell in cells.values]
    values = np.full(len(parsed), np.nan)
    for at, (cell, found) in enumerate(zip(cells.values, parsed, strict=True)):
        if found and (found[2] or unit) in quantity.units:
            worth = quantity.units[found[2] or unit]
            # nvidia-smi gives decimals only for power, so in MiB and MHz "1.410" is thousands.
            whole = (found[2] or unit) in ("mib", "mb", "bytes", "mhz", "mw", "mb/s", "")
            values[at] = _number(found[1], whole) * worth
        if re.search(r"\d", cell) and not 0 <= values[at] <= quantity.most:
            values[at] = _DAMAGED
    known = values[values >= 0]
    bare = not any(found and found[2] for found in parsed)
    # A spreadsheet turns "45 %" into 0.45.
    if name == fields.UTILIZATION and bare and (known <= 0.01).all() and (known % 0.01).any():
        values[values >= 0] *= 100
    return values


def _number(text: str, whole: bool) -> float:
    text = re.sub(r"[' \xa0\u202f]", "", text)
    if whole and _THOUSANDS.fullmatch(text) and not text.endswith(".000"):
        text = re.sub("[.,]", "", text)
    try:
        return float(re.sub(r"[.,](?=.*[.,])", "", text).replace(",", "."))
    except ValueError:
        return np.nan


def _mask(cell: str, name: str) -> float:
    if name == CLOCK_EVENTS and re.fullmatch(r"0x[0-9a-f]{1,16}|[0-9]{1,9}", cell):
        return float(int(cell, 16 if "x" in cell else 10) % (1 << 32))
    if name != CLOCK_EVENTS and (cell in _FLAGS or re.fullmatch("[0-9]{1,3}", cell)):
        return fields.REASONS[name] * (_FLAGS[cell] if cell in _FLAGS else float(int(cell) > 0))
    return _DAMAGED if re.search(r"\d", cell) else np.nan


def evident_columns(table: pa.Table) -> dict[str, Column]:
    """Those of a log with no header that can be only one thing.

    A percentage may be the fan's, and MiB may be used or free. Watts that vary are no limit.
    """
    patterns = {
        fields.TIME: r"\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:\d\d:\d\d\S*",
        fields.UUID: r"GPU-[-0-9a-f]{36}",
        fields.BUS: r"[0-9A-F]{4,8}:[0-9A-F]{2}:[0-9A-F]{2}\.\d",
        fields.POWER: r"[\d.]+ W",
    }
    places: dict[str, list[int]] = {name: [] for name in patterns}
    for place, title in enumerate(table.column_names):
        cells = columns.categorical(table[:10_000], title)
        figures = [cell for cell in cells.values if re.search(r"\d", cell)]
        for name, pattern in patterns.items():
            alike = sum(bool(re.fullmatch(pattern, cell)) for cell in figures)
            # Each GPU may have a limit of its own, but a whole one.
            limit = name == fields.POWER and all(cell.endswith(".00 W") for cell in figures)
            if alike > 0.9 * len(figures) and not limit:
                places[name].append(place)
    return {
        name: Column(own[0], f"column {own[0] + 1}", "")
        for name, own in places.items()
        if len(own) == 1
    }
