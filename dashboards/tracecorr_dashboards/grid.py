"""A table of any length. The server sorts it, and sends only the rows that are in sight."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from dash import html

from tracecorr.arrays.columns import Floats, Ints
from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.widgets import Part

BLOCK, IN_SIGHT, IN_REPORT = 100, 12, 100
ROW_PIXELS, LETTER_PIXELS, MAX_PIXELS = 31, 7, 130
# In a row, the address that it leads to.
LINK = "link"


class Grid:
    """`keys` has a number to sort by for each column and row, and `row` words one by its index.

    `order` is a column's name, after a minus for the highest first. Ties keep their order.
    """

    def __init__(
        self,
        name: str,
        headings: Mapping[str, str],
        words: int,
        keys: Mapping[str, Floats],
        row: Callable[[int], dict[str, str]],
        order: str,
    ) -> None:
        self._headings, self._words, self._keys, self._row = headings, words, keys, row
        self._order, self._size = order, len(keys[order.removeprefix("-")])
        first = list(self._worded(self._sorted(order)[:BLOCK]))
        widths = {
            field: _width(title, [row[field] for row in first], field == order.removeprefix("-"))
            for field, title in headings.items()
        }
        columns: list[dict[str, Any]] = [
            {
                "field": field,
                "headerName": title,
                "sort": {field: "asc", f"-{field}": "desc"}.get(order),
                "flex": widths[field],
                "minWidth": widths[field],
                "type": None if at < words else "rightAligned",
                "tooltipField": field if at < words else None,
            }
            for at, (field, title) in enumerate(headings.items())
        ]
        link = {"field": LINK, "headerName": "", "cellRenderer": "Open", "sortable": False}
        self.id = f"grid-{name}"
        self._drawn = widgets.scripted(
            "Grid",
            id=self.id,
            className="grid",
            columnDefs=[*columns, link | {"width": 50, "pinned": "right"}],
            defaultColDef={"sortingOrder": ["desc", "asc"], "wrapHeaderText": True},
            rowModelType="infinite",
            dashGridOptions={
                "rowHeight": ROW_PIXELS,
                "headerHeight": 40,
                "cacheBlockSize": BLOCK,
                "maxBlocksInCache": 10,
                "infiniteInitialRowCount": self._size,
                "blockLoadDebounceMillis": 50,
                "suppressMultiSort": True,
                "suppressMovableColumns": True,
                "enableCellTextSelection": True,
                # Or it is blank in a print or a screenshot of the whole page.
                "suppressContentVisibilityAuto": True,
            },
            style={"height": f"{ROW_PIXELS * min(self._size, IN_SIGHT) + 58}px"},
        )

    def to_plotly_json(self) -> dict[str, Any]:
        """assets/grid.js draws it, and fetches its rows."""
        return self._drawn

    def block(self, first: int, order: str) -> dict[str, Any]:
        order = order if order.removeprefix("-") in self._keys else self._order
        rows = self._sorted(order)[first : first + BLOCK]
        return {"rows": list(self._worded(rows)), "count": self._size}

    def plain(self) -> Part:
        """For the HTML report, which has no server to ask."""
        worded = self._worded(self._sorted(self._order)[:IN_REPORT])
        rows = [[row[field] for field in self._headings] for row in worded]
        table = widgets.table([*self._headings.values()], rows, len(self._headings) - self._words)
        more = f"These are the first {len(rows)}; tracecorr dash has them all."
        return html.Div([table, html.P(more, className="note") if len(rows) < self._size else None])

    def _sorted(self, order: str) -> Ints:
        key = self._keys[order.removeprefix("-")]
        return np.argsort(-key if order.startswith("-") else key, kind="stable")

    def _worded(self, rows: Ints) -> Iterator[dict[str, str]]:
        for at in rows.tolist():
            yield {field: printable(cell) for field, cell in self._row(at).items()}


def _width(heading: str, cells: list[str], arrow: bool) -> int:
    """A heading wraps between words, and may need room for the arrow of the order."""
    letters = max([max(map(len, heading.split())) + 4 * arrow, *map(len, cells)])
    return min(LETTER_PIXELS * letters + 14, MAX_PIXELS)
