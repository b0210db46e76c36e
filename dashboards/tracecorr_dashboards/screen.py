"""A page as it is shown, with what holds for all pages: errors at their fields, and code."""

from __future__ import annotations

import re
from dataclasses import asdict, replace
from functools import cache, partial

from dash import html

from tracecorr.errors import InputError
from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

THEMES = {"": "Auto", "light": "Light", "dark": "Dark"}
_CODE = re.compile(r"(?<![\w`])`([^`\n]+)`(?![\w`])")
_PROSE = html.P, html.Li, html.H2, html.Td, html.Span


def screen(site: Site, view: View) -> list[Part]:
    view = replace(view, page=view.page if view.page in site.titles else next(iter(site.titles)))
    view, parts = body(site, view)
    if site.problem:
        parts.insert(0, widgets.empty("The job can no longer be read", site.problem))
    themes = {title: view.link(theme=theme) for theme, title in THEMES.items()}
    extra = widgets.choice("", themes, THEMES.get(view.theme))
    header = widgets.header(site, view, extra, site.follows and not site.problem)
    return [header, html.Main(with_code(parts), className=view.page)]


def body(site: Site, asked: View) -> tuple[View, list[Part]]:
    """The page without the settings that it refuses, and the view that is left.

    A page only raises InputError. The setting at fault is the one without which that error goes.
    """
    built = cache(partial(_built, site))
    view, errors = asked, {}
    while isinstance(parts := built(view), str):
        rest = view  # it loses one setting after another, as two may give the same error
        for name in (name for name, text in asdict(view).items() if text and name != "page"):
            rest = replace(rest, **{name: ""})
            if built(rest) != parts:
                errors[name], view = parts, replace(view, **{name: ""})
                break
        else:
            return view, [widgets.empty("This view cannot be shown", _sentence(parts))]
    fields = {
        part["props"]["name"]: part["props"]
        for part in widgets.within(parts)
        if isinstance(part, dict)
    }
    for name, error in errors.items():
        if name in fields:
            said = f"{_sentence(error)} The page is drawn without it."
            fields[name] |= {"value": getattr(asked, name), "error": said}
        else:
            said = f"{_sentence(error)} The page is drawn without the address's `{name}`."
            parts = [html.P(said, className="error", role="alert"), *parts]
    return view, parts


def _built(site: Site, view: View) -> list[Part] | str:
    try:
        return site.build(view.page, view)
    except InputError as error:
        return str(error)


def _sentence(error: str) -> str:
    return printable(f"{error[:1].upper()}{error[1:]}.")


def with_code(parts: list[Part]) -> list[Part]:
    """Messages put commands between backticks. Both what is inside and what is not stay text."""
    for part in widgets.within(parts):
        if isinstance(part, _PROSE):
            held = part.children if isinstance(part.children, list) else [part.children]
            if any(isinstance(each, str) and "`" in each for each in held):
                part.children = [piece for each in held for piece in _pieces(each)]
    return parts


def _pieces(part: Part) -> list[Part]:
    if not isinstance(part, str):
        return [part]
    return [html.Code(text) if at % 2 else text for at, text in enumerate(_CODE.split(part))]
