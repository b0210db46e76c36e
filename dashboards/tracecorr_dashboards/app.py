"""The Dash app. The browser turns every action into a new address, and the server draws that."""

from __future__ import annotations

import html as markup
import threading
from typing import Any

from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from tracecorr.errors import InputError
from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.live import PERIOD_S
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

THEMES = {"": "Auto", "light": "Light", "dark": "Dark"}
PLOTLY = "./_dash-component-suites/plotly/package_data/plotly.min.js"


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
    # Dash would ask for Plotly only after the first page is drawn.
    head = (
        f'<link rel="icon" href="{widgets.ICON}"><link rel="preload" as="script" href="{PLOTLY}">'
    )
    app.index_string = app.index_string.replace("{%favicon%}", head)
    app.layout = html.Div(
        [
            dcc.Location(id="address", refresh=False),
            dcc.Interval(id="tick", interval=1000 * PERIOD_S, disabled=not site.follows),
            dcc.Store(id="version"),
            html.Div(id="root"),
        ]
    )
    # A scene fills its caches as pages ask.
    drawing = threading.Lock()

    @app.callback(
        Output("root", "children"),
        Output("root", "className"),
        Input("address", "search"),
        Input("version", "data"),
    )
    def draw(query: str | None, _: object) -> tuple[list[Part], str]:
        view = View.parse(query)
        with drawing:
            return _screen(site, view), view.theme if view.theme in THEMES else ""

    @app.callback(
        Output("version", "data"),
        Output("tick", "disabled"),
        Input("tick", "n_intervals"),
        State("version", "data"),
        prevent_initial_call=True,
    )
    def follow(_: int, shown: int | None) -> tuple[Any, bool]:
        site.refresh()
        return no_update if site.version == (shown or 0) else site.version, not site.follows

    app.clientside_callback(  # type: ignore[no-untyped-call]
        ClientsideFunction("tracecorr", "navigate"),
        Output("address", "search"),
        Input({"graph": ALL}, "clickData"),
        Input({"field": ALL}, "n_submit"),
        State({"graph": ALL}, "figure"),
        State({"field": ALL}, "value"),
        prevent_initial_call=True,
    )
    return app


def _screen(site: Site, view: View) -> list[Part]:
    name = view.page if view.page in site.titles else next(iter(site.titles))
    try:
        body = site.build(name, view)
    except InputError as error:
        body = [
            widgets.empty("This view cannot be shown", f"{error}."),
            widgets.actions({"Start this page afresh": view.to(name)}),
        ]
    if site.problem:
        body.insert(0, widgets.empty("The job can no longer be read", site.problem))
    themes = {title: view.link(theme=theme) for theme, title in THEMES.items()}
    extra = widgets.choice("", themes, THEMES.get(view.theme))
    header = widgets.header(site, View(name, theme=view.theme), extra, site.follows)
    return [header, html.Main(body, className=name)]
