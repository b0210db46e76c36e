"""A flame graph: each call is as wide as its time, and lies below its caller."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from tracecorr.model import frames
from tracecorr.model.frames import Stack
from tracecorr.reports import code
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import Figure, axis, bars, figure, text
from tracecorr_dashboards.palette import CULPRIT, INK, PEER, tint

ROW_PIXELS, MAX_ROWS = 22, 48
# Calls below this share of the graph's width are left out.
LEAST_SHARE = 0.004
# A call is marked if it takes this many times as long as on the other side, and this much of the
# graph's width more. A few samples more or less are chance.
LONGER_RATIO, LONGER_SHARE = 1.2, 0.05


def calls(stacks: Mapping[Stack, float]) -> dict[Stack, float]:
    """Seconds in each call and all below it. Of a run of library frames, the ends are kept."""
    found: dict[Stack, float] = defaultdict(float)
    for stack, seconds in stacks.items():
        inner = [False, *(frames.is_plumbing(each.file) for each in stack), False]
        kept = tuple(each for at, each in enumerate(stack) if not all(inner[at : at + 3]))
        for depth in range(len(kept)):
            found[kept[: depth + 1]] += seconds
    return dict(found)


def total(found: Mapping[Stack, float]) -> float:
    return sum(seconds for call, seconds in found.items() if len(call) == 1)


def flame(
    own: Mapping[Stack, float], other: Mapping[Stack, float] | None, against: str, marks: bool
) -> Figure:
    """Of `calls`. Both sides have the same scale, and `against` says where the other is."""
    width = max(total(own), total(other or {})) or 1e-3
    unit, length = wording.time_unit(width)
    shown = [call for call, seconds in own.items() if seconds >= LEAST_SHARE * width]
    # The outermost calls of a very deep stack say least.
    top = max(max(map(len, shown), default=0) - MAX_ROWS, 0)
    shown.sort(key=lambda call: (len(call), code.line(call[-1])))
    left: dict[Stack, float] = {}
    free: dict[Stack, float] = {(): 0}
    for call in shown:
        left[call] = free[call] = free[call[:-1]]
        free[call[:-1]] += own[call]
    shown = [call for call in shown if len(call) > top]

    def colour(call: Stack) -> str:
        usual = own[call] if other is None else other.get(call, 0)
        longer = own[call] > max(LONGER_RATIO * usual, usual + LONGER_SHARE * width)
        if marks and longer:
            return tint(CULPRIT, round(0.25 + 0.45 * (1 - usual / own[call]), 2))
        return tint(PEER, 0.2 if frames.package(call[-1].file) else 0.45)

    def hover(call: Stack) -> str:
        said = f"{wording.duration(own[call])} a step"
        if other is not None:
            said += f", and {wording.duration(other[call]) if call in other else 'none'} {against}"
        return f"{text(code.line(call[-1]), 120)}<br>{said}"

    widths, rows = [own[call] / length for call in shown], [len(call) - top for call in shown]
    trace = bars(widths, rows, list(map(colour, shown)), 1)
    trace["marker"]["line"] = {"color": PEER, "width": 1.5}
    trace |= {
        "base": [left[call] / length for call in shown],
        "text": [text(code.line(call[-1])) for call in shown],
        "textposition": "inside",
        "insidetextanchor": "start",
        "textangle": 0,
        "textfont": {"color": INK, "size": 12},
        "hoverinfo": "text",
        "hovertext": list(map(hover, shown)),
    }
    depth = max(rows, default=1)
    x = axis(f"time a step ({unit})", range=[0, width / length])
    y = axis(range=[depth + 0.5, 0.5], visible=False, fixedrange=True)
    legible = {"mode": "hide", "minsize": 10}
    margin = {"l": 10, "r": 12, "t": 4, "b": 44}
    height = 48 + ROW_PIXELS * depth
    return figure([trace], height, x, y, barmode="overlay", uniformtext=legible, margin=margin)
