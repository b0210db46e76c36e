"""The parts that pages are made of. Strings in them are always text, never markup."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dash import dcc, html

from tracecorr.reports.rows import Rows
from tracecorr.text.wording import printable
from tracecorr_dashboards.figures.base import Figure
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import LASTING, View

Part = Any
# Parts of this class need the server, and the HTML report leaves them out.
INTERACTIVE = "interactive"
LONG_CELL = 32
ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E"
    "%3Cpath d='M1 2h8v3H1zM1 12h8v3H1z' fill='gray'/%3E"
    "%3Cpath d='M1 7h14v3H1z' fill='%23D55E00'/%3E%3C/svg%3E"
)
GRAPH = {"displayModeBar": False, "responsive": True, "doubleClick": "autosize", "showTips": False}


def header(site: Site, view: View, extra: Part = None, live: bool = False) -> Part:
    tabs = [
        dcc.Link(title, href=view.to(page), className="on" if page == view.page else "")
        for page, title in site.titles.items()
    ]
    status = "live" if live and site.status == "running" else site.status
    badge = html.Span(status, id="badge", className=f"badge {site.status}")
    title = [html.B("tracecorr"), html.Span(printable(site.name), className="name")]
    top = html.Div([*title, None if status == "unknown" else badge], className="title")
    lasting: dict[str, Any] = {"data-lasting": " ".join(LASTING)}
    return html.Header([top, html.Nav(tabs, **lasting), extra])


def card(title: str, note: str, *body: Part, action: str = "") -> Part:
    """`action` says what a click does."""
    said: list[Part] = [printable(note), html.Span(f" {action}", className=INTERACTIVE)]
    return html.Section(
        [html.H2(printable(title)), html.P(said, className="note"), *body], className="card"
    )


def columns(*cards: Part) -> Part:
    return html.Div([each for each in cards if each is not None], className="columns")


def empty(what: str, why: str, command: str = "") -> Part:
    """For a view without data: why, and how to collect it."""
    parts = [html.H2(what), html.P(printable(why)), html.Code(command) if command else None]
    return html.Section(parts, className="card empty")


def tiles(figures: Mapping[str, str | None]) -> Part:
    return html.Div(
        [html.Div([html.B(value), html.Span(name)]) for name, value in figures.items() if value],
        className="tiles",
    )


@dataclass
class Graph:
    name: str
    figure: Figure

    @property
    def height(self) -> str:
        return f"{self.figure['layout']['height']}px"

    def to_plotly_json(self) -> dict[str, Any]:
        return scripted("Graph", **vars(self), height=self.height, config=GRAPH)


def scripted(kind: str, **props: object) -> dict[str, Any]:
    """A part that a script in assets draws."""
    return {"namespace": "tracecorr", "type": kind, "props": props}


def graph(name: str, figure: Figure) -> Part:
    drawn: Part = Graph(name, figure)
    return html.Div(drawn, id=f"graph-{name}")


def legend(colours: Mapping[str, str], marks: Mapping[str, str]) -> Part:
    """Unlike Plotly's, it wraps without taking room from its graph. A mark names its shape."""
    keys = [(html.I(style={"background": colour}), name) for name, colour in colours.items()]
    keys += [(html.I(className=shape), name) for name, shape in marks.items()]
    return html.Div([html.Span(list(key)) for key in keys], className="keys")


def controls(*parts: Part, button: str = "") -> Part:
    """A form. Enter or the button sets the view's fields to all that is typed in it."""
    submit = html.Button(button, type="submit", hidden=not button)
    return html.Form([*parts, submit], className=f"controls {INTERACTIVE}")


def choice(title: str, links: Mapping[str, str], *chosen: str | None) -> Part:
    options = [
        dcc.Link(printable(text), href=link, className="on" if text in chosen else "")
        for text, link in links.items()
    ]
    return html.Div([html.Span(title) if title else None, html.Div(options)], className="choice")


def field(title: str, name: str, value: str, example: str) -> Part:
    """For `controls`. If the page raises InputError over its text, the error is shown beside it."""
    entry: Part = scripted("Entry", name=name, value=value, placeholder=example)
    return html.Label([html.Span(title), entry], className="field")


def ranks(view: View, count: int) -> Part:
    return field("Ranks", "ranks", view.ranks, "such as 0-3,7") if count > 1 else None


def actions(links: Mapping[str, str]) -> Part:
    return html.Div(
        [dcc.Link(text, href=link) for text, link in links.items()], className="actions"
    )


def table(headings: Sequence[Part], rows: Sequence[Sequence[Part]], figures: int = 0) -> Part:
    """The last `figures` columns hold numbers."""

    def cell(tag: Any, at: int, part: Part) -> Part:
        shown = printable(part) if isinstance(part, str) else part
        if at >= len(headings) - figures:
            return tag(shown, className="figure")
        long = isinstance(part, str) and len(part) > LONG_CELL
        return tag(shown, className="long" if long else "")

    def row(tag: Any, parts: Sequence[Part]) -> Part:
        return html.Tr([cell(tag, at, part) for at, part in enumerate(parts)])

    body = html.Tbody([row(html.Td, each) for each in rows])
    return html.Div(html.Table([html.Thead(row(html.Th, headings)), body]), className="table")


def rows(listed: Rows) -> Part:
    return table(listed.headings, listed.rows, len(listed.headings) - listed.words)


def chart(title: str, name: str, figure: Figure) -> Part:
    """One of several small graphs in a card."""
    return html.Div([html.H3(printable(title)), graph(name, figure)], className="chart")


def within(part: Part) -> Iterator[Part]:
    """Itself and all that it holds, in the order of the page."""
    if isinstance(part, list):
        for each in part:
            yield from within(each)
    elif part is not None:
        yield part
        yield from within(getattr(part, "children", None))
