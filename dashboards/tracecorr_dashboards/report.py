"""The dashboard's pages as one HTML file that needs no server and no network."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator
from html import escape
from importlib.resources import files

from dash import dcc, html
from plotly.offline import get_plotlyjs

from tracecorr.errors import InputError
from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.grid import Grid
from tracecorr_dashboards.screen import with_code
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

MAX_LINKED = 40
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'unsafe-inline' data: blob:">
<title>tracecorr: {name}</title><link rel="icon" href="{icon}"><style>{style}</style></head>
<body><div id="root" class="report">{body}</div>
<script>{plotly}</script>
<script>
// A linked view is hidden until it is opened, and has no size before that.
function plot() {{
  for (const each of document.querySelectorAll("[data-figure]")) {{
    if (!each.offsetWidth || each.data) continue;
    Plotly.newPlot(each, {{...JSON.parse(each.dataset.figure), config: {config}}});
  }}
}}
plot();
for (const event of ["load", "hashchange"]) addEventListener(event, plot);
</script></body></html>
"""


def page(site: Site) -> str:
    sections, anchors = _sections(site)
    for part in widgets.within(shown := [widgets.header(site, View()), html.Main(sections)]):
        if isinstance(part, dcc.Link):
            part.href = anchors.get(View.parse(part.href))  # type: ignore[attr-defined]
    return _PAGE.format(
        name=escape(printable(site.name)),
        icon=widgets.ICON,
        style=(files(__package__) / "assets" / "style.css").read_text("utf-8"),
        body=_markup(with_code(shown)),
        plotly=get_plotlyjs(),
        config=json.dumps(widgets.GRAPH),
    )


def _sections(site: Site) -> tuple[list[Part], dict[View, str]]:
    """Each page's first view, and after it those that a finding links to; and where each is."""
    pages = {name: site.build(name, View(name)) for name in site.titles}
    anchors = {View(name): f"#{name}" for name in pages}
    sections = {
        name: [html.Div([html.H1(site.titles[name]), *parts], id=name, className=name)]
        for name, parts in pages.items()
    }
    wanted = deque(_linked(list(pages.values())))
    while wanted and (number := len(anchors) - len(pages) + 1) <= MAX_LINKED:
        view = wanted.popleft()
        if view in anchors or view.page not in pages:
            continue
        try:
            parts = site.build(view.page, view)
        except InputError:
            continue
        wanted += _linked(parts)  # a long run's finding leads to its window first
        name = f"{view.page}-{number}"
        for part in widgets.within(parts):
            if isinstance(getattr(part, "id", None), str):
                part.id = f"{name}-{part.id}"
        back = widgets.actions({"Back to the findings": View(next(iter(pages))).link()})
        body = [html.H1(site.titles[view.page]), *parts, back]
        sections[view.page].append(html.Div(body, id=name, className=f"{view.page} linked"))
        anchors[view] = f"#{name}"
    return [section for each in sections.values() for section in each], anchors


def _linked(parts: list[Part]) -> Iterator[View]:
    for part in widgets.within(parts):
        if getattr(part, "className", None) == "actions":
            yield from (View.parse(link.href) for link in part.children)


def _markup(part: Part) -> str:
    if part is None or isinstance(part, str):
        return escape(part or "")
    if isinstance(part, list):
        return "".join(map(_markup, part))
    classes = getattr(part, "className", None) or ""
    if widgets.INTERACTIVE in classes.split():
        return ""
    if isinstance(part, widgets.Graph):
        figure, height = part.figure, part.height
        figure["layout"]["dragmode"] = "zoom"  # in place of the server's
        text = escape(json.dumps(figure, separators=(",", ":")), quote=False).replace("'", "&#39;")
        return f"<div style='height:{height}' data-figure='{text}'></div>"
    if isinstance(part, Grid):
        return _markup(part.plain())
    tag, attributes = type(part).__name__.lower(), {"class": classes, "id": getattr(part, "id", "")}
    if tag == "link":
        if part.href is None:
            return ""
        tag, attributes["href"] = "a", part.href
    if style := getattr(part, "style", None):
        attributes["style"] = ";".join(f"{name}:{value}" for name, value in style.items())
    if getattr(part, "open", False):
        attributes["open"] = "open"
    listed = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<{tag}{listed}>{_markup(part.children)}</{tag}>"
