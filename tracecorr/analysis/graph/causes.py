"""What time in each phase points to."""

from __future__ import annotations

from collections.abc import Iterable

from tracecorr.analysis.graph.work import GAPS
from tracecorr.infer import names


def meaning(label: str) -> str:
    if label in GAPS:
        return "compute" if label == "before backward" else "unknown"
    if label == "cuda_graph":
        return "unnamed compute"
    return names.meaning(label)


def of(label: str) -> str:
    """The cause that extra time under this label points to."""
    found = meaning(label)
    return "compute" if found in ("forward", "backward", "unnamed compute") else found


def with_meaning(labels: Iterable[str], name: str) -> tuple[str, ...]:
    return tuple(label for label in labels if meaning(label) == name)
