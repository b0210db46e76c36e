"""The dashboard's pages as one HTML file that needs no server and no network."""

from __future__ import annotations

import json
from html import escape
from importlib.resources import files

from dash import dcc, html
from plotly.offline import get_plotlyjs

from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.grid import Grid
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'unsafe-inline' data: blob:">
<title>tracecorr: {name}</title><link rel="icon" href="{icon}"><style>{style}</style></head>
<body><div id="root" class="report">{body}</div>
<script>{plotly}</script>
<script>
for (const plot of document.querySelectorAll("[data-figure]")) {{
  Plotly.newPlot(plot, {{...JSON.parse(plot.dataset.figure), config: {config}}});
}}
</script></body></html>
"""


def page(site: Site) -> str:
    sections = [
        html.Div([html.H1(title), *site.build(name, View(name))], id=name, className=name)
        for name, title in site.titles.items()
    ]
    return _PAGE.format(
        name=escape(printable(site.name)),
        icon=widgets.ICON,
        style=(files(__package__) / "assets" / "style.css").read_text("utf-8"),
        body=_markup([widgets.header(site, View()), html.Main(sections)]),
        plotly=get_plotlyjs(),
        config=json.dumps(widgets.GRAPH),
    )


def _markup(part: Part) -> str:
    if part is None or isinstance(part, str):
        return escape(part or "")
    if isinstance(part, list):
        return "".join(map(_markup, part))
    classes = getattr(part, "className", None) or ""
    if widgets.INTERACTIVE in classes.split():
        return ""
    if isinstance(part, dcc.Graph):
        figure, height = part.figure, part.style["height"]  # type: ignore[attr-defined]
        figure["layout"]["dragmode"] = "zoom"  # in place of the server's
        text = escape(json.dumps(figure, separators=(",", ":")), quote=False).replace("'", "&#39;")
        return f"<div style='height:{height}' data-figure='{text}'></div>"
    if isinstance(part, Grid):
        return _markup(part.plain())
    tag, attributes = type(part).__name__.lower(), {"class": classes, "id": getattr(part, "id", "")}
    if tag == "link":
        tag, attributes["href"] = "a", f"#{View.parse(part.href).page}"
    if style := getattr(part, "style", None):
        attributes["style"] = ";".join(f"{name}:{value}" for name, value in style.items())
    if getattr(part, "open", False):
        attributes["open"] = "open"
    listed = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<{tag}{listed}>{_markup(part.children)}</{tag}>"
