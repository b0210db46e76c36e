"""The Dash app. The browser turns every action into a new address, and the server draws that."""

from __future__ import annotations

import html as markup
import threading
from functools import lru_cache

import flask
from dash import ClientsideFunction, Dash, Input, Output, dcc, html
from plotly.io.json import to_json_plotly

from tracecorr.text.wording import printable
from tracecorr_dashboards import libraries, widgets
from tracecorr_dashboards.grid import Grid
from tracecorr_dashboards.live import PERIOD_S
from tracecorr_dashboards.screen import THEMES, screen
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import View

PLOTLY = "./_dash-library/plotly.js"


def create(site: Site) -> Dash:
    app = Dash(
        __name__,
        title=markup.escape(printable(f"tracecorr: {site.name}")),
        update_title="",
        compress=True,
        suppress_callback_exceptions=True,
    )
    # Relative, so that it works under any proxy's prefix. Dash's own setter allows only absolute.
    dict.__setitem__(app.config, "requests_pathname_prefix", "./")
    head = (
        f'<link rel="icon" href="{widgets.ICON}"><link rel="preload" as="script" href="{PLOTLY}">'
    )
    app.index_string = app.index_string.replace("{%favicon%}", head)
    app.layout = html.Div(
        [
            dcc.Location(id="address", refresh=False),
            dcc.Store(id="redraw"),
            html.Div(id="root"),
            html.P(id="outage", role="alert"),
        ]
    )
    _answer(app, site)
    app.clientside_callback(  # type: ignore[no-untyped-call]
        ClientsideFunction("tracecorr", "draw"),
        Output("root", "children"),
        Output("root", "className"),
        Input("address", "search"),
        Input("redraw", "data"),
    )
    return app


def _answer(app: Dash, site: Site) -> None:
    """For the scripts in assets. A callback of Dash's own cannot tell the page that it failed."""
    server: flask.Flask = app.server
    # A scene fills its caches as pages ask.
    drawing = threading.Lock()

    def state() -> dict[str, object]:
        return {"version": site.version, "follows": site.follows, "period_s": PERIOD_S}

    def reply(content: dict[str, object]) -> flask.Response:
        headers = {"Cache-Control": "no-store"}
        return flask.Response(to_json_plotly(content), 200, headers, "application/json")

    server.get("/_dash-library/<name>")(libraries.send)

    @server.get("/_dash-screen")
    def draw() -> flask.Response:
        view = View.parse(flask.request.query_string.decode(errors="replace"))
        theme = view.theme if view.theme in THEMES else ""
        with drawing:
            return reply({**state(), "theme": theme, "parts": screen(site, view)})

    @server.get("/_dash-news")
    def news() -> flask.Response:
        site.refresh()
        return reply(state())

    @lru_cache(1)
    def grids(view: View, _version: int) -> dict[str, Grid]:
        """Scrolling asks for the same page again and again."""
        with drawing:
            parts = widgets.within(screen(site, view))
            return {each.id: each for each in parts if isinstance(each, Grid)}

    @server.get("/_dash-rows")
    def rows() -> flask.Response:
        asked = flask.request.args
        grid = grids(View.parse(asked.get("view", "")), site.version).get(asked.get("grid", ""))
        if grid is None:  # a refresh has taken it off the page
            return reply({"rows": [], "count": 0})
        return reply(grid.block(asked.get("first", 0, int), asked.get("order", "")))
