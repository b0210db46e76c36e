"""Where the wall time went, as one bar."""

from __future__ import annotations

from tracecorr.model.ledger import Ledger
from tracecorr.reports import costs
from tracecorr.text import wording
from tracecorr_dashboards.figures.base import Figure, axis, bars, figure
from tracecorr_dashboards.palette import KINDS, NO_PHASE, PARTS, PEER, TRANSFER, WAITING

COLOURS = {
    "productive": PARTS["compute"],
    "startup": PARTS["init"],
    "warmup": "#C9B99B",
    "data": KINDS["data"],
    "waiting": KINDS[WAITING],
    "bubbles": "#9CCBBB",
    "transfer": KINDS[TRANSFER],
    "checkpoint": PARTS["checkpoint"],
    "evaluation": PARTS["evaluation"],
    "gc": KINDS["optimizer"],
    "restart": "#A3322B",
    "shutdown": PEER,
    "unaccounted": KINDS[NO_PHASE],
}


def bar(ledger: Ledger) -> Figure:
    """The productive time, and then the losses from the largest down."""
    unit, length = wording.time_unit(ledger.wall_s)
    traces = []
    for entry in sorted(ledger.entries, key=lambda e: (e.name != "productive", -e.seconds)):
        if entry.seconds > 0:
            said = costs.entry(ledger, entry)
            legend = said if entry.seconds >= costs.LEAST_SHARE * ledger.wall_s else ""
            hover, colour = f"{said}: {wording.duration(entry.seconds)}", COLOURS[entry.name]
            traces.append(bars([entry.seconds / length], [0], colour, 1, hover, legend=legend))
    x = axis(range=[0, ledger.wall_s / length], ticksuffix=f" {unit}", fixedrange=True)
    y = axis(visible=False, fixedrange=True)
    found = figure(traces, 84, x, y, barmode="stack")
    # Plotly would not shrink so low a plot to make room for its legend.
    found["layout"] |= {"margin": {"l": 12, "r": 12, "t": 42, "b": 18, "autoexpand": False}}
    found["layout"]["legend"] |= {"itemclick": False, "itemdoubleclick": False}
    return found
