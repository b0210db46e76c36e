"""What all figures share."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tracecorr.arrays.columns import Floats, Ints
from tracecorr.text.wording import printable, shortened
from tracecorr_dashboards.palette import CULPRIT, PEER, tint

Figure = dict[str, Any]
Trace = dict[str, Any]
# A shape or an annotation of the layout.
Mark = dict[str, Any]
Span = tuple[float, float]

# No chart is wider than about twice this many pixels.
POINTS = 600
CLEAR = "rgba(0,0,0,0)"
TIME = "time since start (s)"


def text(name: str | None, most: int = 60) -> str:
    """Plotly reads tags and links in its labels, and names come from traces."""
    return html.escape(shortened(printable(name or ""), most), quote=False)


def values(array: npt.NDArray[Any], figures: int = 5) -> list[Any]:
    """For JSON: to so many figures of the largest, and None where there is no number."""
    known = np.isfinite(array)
    largest = float(np.abs(array[known]).max(initial=0)) or 1.0
    rounded = np.round(np.where(known, array, 0), min(figures - int(np.log10(largest)), 300))
    found: list[Any] = np.where(known, rounded.astype(object), np.array(None)).tolist()
    return found


def axis(title: str = "", **more: Any) -> dict[str, Any]:
    return {
        "title": {"text": title, "standoff": 6, "font": {"size": 12}},
        "zeroline": False,
        "automargin": True,
        "exponentformat": "SI",
        "minexponent": 5,
        **more,
    }


def step_axis(numbers: Ints) -> dict[str, Any]:
    return axis("step", tickformat=",d", dtick=1 if np.ptp(numbers) < 10 else None)


def row_axis(**more: Any) -> dict[str, Any]:
    """Names from the top down."""
    return axis(autorange="reversed", fixedrange=True, showgrid=False, ticksuffix=" ", **more)


def note(said: str, x: float, y: float, xanchor: str, yanchor: str, **more: Any) -> Mark:
    place = {"x": x, "y": y, "xanchor": xanchor, "yanchor": yanchor}
    return {"text": said, "showarrow": False, **place, **more}


def rule(x: Span, y: Span, colour: str = PEER, width: int = 1, **more: Any) -> Mark:
    ends = {"x0": x[0], "x1": x[1], "y0": y[0], "y1": y[1]}
    return {"type": "line", **ends, "line": {"color": colour, "width": width}, **more}


def shade(x: Span, y: Span, opacity: float, **more: Any) -> Mark:
    """A rectangle that marks a fault behind the lines."""
    look = {"fillcolor": tint(CULPRIT, opacity), "line": {"width": 0}, "layer": "below"}
    return rule(x, y, **more) | {"type": "rect", **look}


def figure(traces: Sequence[Trace], height: int, x: Any, y: Any, **layout: Any) -> Figure:
    return {
        "data": list(traces),
        "layout": {
            "height": height,
            "xaxis": {"showgrid": False, "ticklabelstandoff": 5, **x},
            "yaxis": y,
            "margin": {"l": 10, "r": 12, "t": 8, "b": 10},
            "paper_bgcolor": CLEAR,
            "plot_bgcolor": CLEAR,
            "font": {
                "family": "system-ui, Segoe UI, Roboto, Liberation Sans, sans-serif",
                "size": 11,
            },
            "hovermode": "closest",
            "hoverlabel": {"bgcolor": "#2b313c", "bordercolor": PEER, "font": {"color": "#fff"}},
            "showlegend": any(trace.get("showlegend") for trace in traces),
            "legend": {
                "orientation": "h",
                "x": 0,
                # Placed against the plot, it would be left behind when the window is resized.
                "yref": "container",
                "y": 1,
                "yanchor": "top",
                "traceorder": "normal",
            },
            **layout,
        },
    }


def plot(kind: str, x: Any, y: Any, hover: Any = "", legend: str = "", **more: Any) -> Trace:
    """`hover` is a template, or a text for each point. Without one, the mouse passes through."""
    if isinstance(hover, str):
        said = {"hovertemplate": f"{hover}<extra></extra>"} if hover else {"hoverinfo": "skip"}
    else:
        said = {"hoverinfo": "text", "hovertext": hover}
    named = {"name": legend, "showlegend": bool(legend)}
    return {"type": kind, "x": x, "y": y, **named, **said, **more}


def line(x: Any, y: Any, colour: str, hover: str, width: float = 1.6, **more: Any) -> Trace:
    mode = "lines+markers" if sum(each is not None for each in y) <= 60 else "lines"
    look = {"mode": mode, "line": {"color": colour, "width": width}, "marker": {"size": 4}}
    return look | plot("scatter", x, y, hover, **more)


def unjoined(steps: Floats | Ints) -> Trace:
    """To add to a line through these steps. It would make up those that were never recorded."""
    gaps = np.diff(steps)
    return {"mode": "markers"} if len(gaps) > 1 and gaps.max() > 10 * np.median(gaps) else {}


def dots(x: Any, y: Any, hover: Any = "", legend: str = "", **marker: Any) -> Trace:
    return plot("scatter", x, y, hover, legend, mode="markers", marker=marker)


def bars(x: Any, y: Any, colour: Any, width: float, hover: str = "", **more: Any) -> Trace:
    return plot("bar", x, y, hover, orientation="h", width=width, marker={"color": colour}, **more)


def on_click(link: str, *own: str, **sets: tuple[str, list[Any]]) -> dict[str, Any]:
    """A trace's `meta`. The fields in `own` get the point's `customdata`, in order. Each of `sets`
    gets its value at the point's place along an axis."""
    return {"link": link, "sets": sets, **({"own": own} if own else {})}


def bins(size: int, most: int) -> Ints:
    """Where each of at most so many runs of equal length starts."""
    return np.arange(0, size, max(-(-size // most), 1))


def bin_of(first: Ints, size: int) -> Ints:
    """For each of so many rows, its run among those that start at `first`."""
    return np.searchsorted(first, np.arange(size), "right") - 1


def time_edges(start: int, end: int, count: int) -> Ints:
    """Of so many even stretches. Epoch nanoseconds do not fit a float, so only offsets are one."""
    return start + np.linspace(0, end - start, count + 1).astype(np.int64)


def peaks(series: Floats, most: int = POINTS) -> Ints:
    """The rows that keep a line's shape: the highest and lowest of each stretch."""
    rows = np.flatnonzero(np.isfinite(series))
    if len(rows) <= most:
        return rows
    stretch = np.arange(len(rows)) * (most // 2) // len(rows)
    ordered = rows[np.lexsort((series[rows], stretch))]
    first = np.flatnonzero(np.diff(stretch, prepend=-1))
    return np.unique(np.append(ordered[first], ordered[first - 1]))
