"""The stretch of time that an address asks for, and the links that move it."""

from __future__ import annotations

from tracecorr.errors import InputError
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View

SHORTEST_NS, LONGEST_S = 2000, 1e8
# Addresses give times to this many nanoseconds.
GRAIN_NS = 100
Span = tuple[int, int]


def asked(scene: Scene, view: View) -> Span | None:
    low, high = view.number("start"), view.number("end")
    if low is None or high is None:
        return None
    if not -LONGEST_S < low < high < LONGEST_S:
        raise InputError("start and end must be seconds of the run, in that order")
    start, end = scene.origin + round(low * 1e9), scene.origin + round(high * 1e9)
    return start, max(end, start + SHORTEST_NS)


def fields(scene: Scene, start: int, end: int) -> dict[str, str]:
    return {
        "start": f"{(start - scene.origin) / 1e9:.7f}",
        "end": f"{(end - scene.origin) / 1e9:.7f}",
    }


def link(scene: Scene, view: View, start: int, end: int) -> str:
    return view.link(step="", **fields(scene, start, end))


def whole_name(scene: Scene) -> str:
    return "Whole window" if scene.run.cut_before or scene.run.cut_after else "Whole run"


def moves(scene: Scene, view: View, span: Span, whole: Span) -> dict[str, str]:
    """Those that would show more of the run. None leaves it."""
    (start, end), (first, last) = span, whole
    width = end - start

    def showing(low: int, length: int) -> str:
        length = min(length, last - first)
        low = min(max(low, first), last - length)
        return link(scene, view, low, low + length)

    before, after = start > first + GRAIN_NS, end < last - GRAIN_NS
    found = {"Earlier": showing(start - width // 2, width)} if before else {}
    if after:
        found["Later"] = showing(start + width // 2, width)
    if before or after:
        found["Zoom out"] = showing(start - width, 3 * width)
        found[whole_name(scene)] = showing(first, last - first)
    return found


def zoom(view: View, links: dict[str, str]) -> dict[str, str]:
    """A layout's `meta`: where a drag leads, and a double click."""
    return {"link": view.link(step=""), "out": links.get("Zoom out", view.link())}
