"""A running job as it is now: whether its steps go on, and its alerts."""

from __future__ import annotations

import time

from dash import html

from tracecorr.monitor.alert_log import Logged
from tracecorr.monitor.present import Overdue, Present
from tracecorr.reports import whereabouts
from tracecorr.text import wording
from tracecorr_dashboards import widgets
from tracecorr_dashboards.widgets import Part

MAX_ALERTS = 50


def standstill(present: Present, status: str) -> Part:
    """Why no step is being taken, unless a finding says so."""
    late = present.overdue
    if present.restarting:
        note = "These pages show the attempt before it, until the new one has taken a step."
        since = f", with no step in {wording.duration(late.seconds)}" if late else ""
        return _card(f"A new attempt is starting{since}", note, late)
    if late is None or status != "running":
        return None
    if late.step is None:
        note = "That is since the ranks started."
    else:
        usual = f", and the mean step took {wording.duration(late.usual_s)}" if late.usual_s else ""
        note = (
            f"The last was step {late.step}{usual}. The job may be stuck, or in a long evaluation "
            "or checkpoint. Any verdict is only about the steps that have ended."
        )
    return _card(f"No step has ended for {wording.duration(late.seconds)}", note, late)


def _card(title: str, note: str, late: Overdue | None) -> Part:
    card = widgets.card(title, note, _places(late) if late else None)
    return html.Div(card, className="standstill")


def _places(late: Overdue) -> Part:
    if late.places is None:
        return html.P("Asking the ranks where they are.")
    if isinstance(late.places, str):
        return html.P(wording.printable(f"It is not known where the ranks are: {late.places}."))
    return html.Pre("\n".join(whereabouts.lines(late.places)))


def alerts(present: Present, status: str) -> Part:
    logged = [*present.open_alerts, *present.past_alerts]
    if not logged and status != "running":
        return None
    notes = [f"{len(present.open_alerts):,} open, {len(present.past_alerts):,} past."]
    if status == "running" and not present.monitored:
        notes = notes if logged else []
        notes.append(
            "No wrapper raises alerts in this folder now, so some may be missing here. "
            "One begins 30 s into the job, on one of its hosts, unless it has `--no-report`."
        )
    elif not logged:
        notes = ["None has been raised."]
    rows = [_row(each, each in present.open_alerts) for each in logged[:MAX_ALERTS]]
    table = widgets.table(["State", "Raised", "Lasted", "Kind", "What"], rows) if rows else None
    return html.Div(widgets.card("Alerts", " ".join(notes), table), id="alerts")


def _row(alert: Logged, is_open: bool) -> list[Part]:
    lasted = "-" if is_open else "to the end"
    if alert.closed_s is not None:
        lasted = wording.duration(max(alert.closed_s - alert.opened_s, 0))
    return [
        html.B("open", className="open") if is_open else "past",
        time.strftime("%d %b %H:%M:%S %Z", time.localtime(alert.opened_s)),
        lasted,
        alert.told.kind.replace("_", " "),
        alert.told.summary,
    ]
