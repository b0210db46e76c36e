"""Which steps of a long run a page shows, and the way to others."""

from __future__ import annotations

from dataclasses import replace

from dash import html

from tracecorr_dashboards import widgets
from tracecorr_dashboards.long_run import LongRun
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part


def bar(run: LongRun, window: range, view: View) -> Part:
    at, reached = run.windows.index(window), run.windows[-1][-1]
    unzoomed = replace(view, step="", steps="", start="", end="", window="")
    near = {"Earlier steps": at - 1, "Later steps": at + 1}
    links = {
        title: unzoomed.link(window=run.windows[other].start)
        for title, other in near.items()
        if 0 <= other < len(run.windows)
    }
    if run.report.job.status == "running" and (view.window or view.step or view.steps):
        links["Follow the latest"] = unzoomed.link()
    links["All steps"] = replace(view, window="").to("life")
    said = f"This page shows only {named(window)}, of a run that has reached step {reached}."
    if window.start and view.page in ("timeline", "hardware", "communication"):
        said += " Times count from their start."
    return html.Div(
        [html.Span(said), widgets.controls(widgets.choice("", links))], className="window"
    )


def last(window: range) -> Part:
    said = f"The warnings are of the whole run, and all else is of the last {named(window)}."
    return html.Div(html.Span(said), className="window")


def named(window: range) -> str:
    return f"steps {window.start}-{window[-1]}"
