"""What is on the screen. All of it lives in the address's query, so a view can be shared."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from urllib.parse import parse_qsl, urlencode

from tracecorr.errors import InputError
from tracecorr.text import units, wording

# These go along from page to page.
LASTING = ("bandwidth", "latency", "regions", "gpu_price", "egress_price", "theme", "window")


@dataclass(frozen=True)
class View:
    """As typed; empty means the default. docs/reference.md describes each."""

    page: str = ""
    metric: str = ""
    by: str = ""
    steps: str = ""
    step: str = ""
    window: str = ""
    start: str = ""
    end: str = ""
    ranks: str = ""
    clock: str = ""
    group: str = ""
    sort: str = ""
    finding: str = ""
    fix: str = ""
    bandwidth: str = ""
    latency: str = ""
    regions: str = ""
    gpu_price: str = ""
    egress_price: str = ""
    buckets: str = ""
    theme: str = ""

    @classmethod
    def parse(cls, query: str | None) -> View:
        given = dict(parse_qsl((query or "").removeprefix("?")))
        return cls(**{field.name: given.get(field.name, "") for field in fields(cls)})

    def link(self, **changes: object) -> str:
        """To this view with some changes."""
        changed = asdict(replace(self, **{key: str(value) for key, value in changes.items()}))
        return "?" + urlencode({key: value for key, value in changed.items() if value}, safe=",:")

    def to(self, page: str, **settings: object) -> str:
        """To another page."""
        return View(page, **{name: getattr(self, name) for name in LASTING}).link(**settings)

    def step_range(self) -> range | None:
        return units.steps(self.steps) if self.steps else None

    def number(self, name: str) -> float | None:
        return parse_number(name, getattr(self, name))


def parse_number(name: str, text: str) -> float | None:
    try:
        value = float(text) if text else None
    except ValueError:
        value = math.nan
    if value is not None and not abs(value) < 1e15:
        raise InputError(f"{name}: {text!r} is not a number")
    return value


def listed(ranks: Iterable[int]) -> str:
    return ",".join(wording.ranges(ranks))
