"""The pages of `tracecorr compare`."""

from __future__ import annotations

from collections.abc import Sequence

from dash import html

from tracecorr.model.run import extent
from tracecorr.model.studies import Comparison
from tracecorr.reports import comparisons as said
from tracecorr.reports import failures
from tracecorr.studies import targets
from tracecorr.studies.measured import Measured
from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import studies as figures
from tracecorr_dashboards.site import Site
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

_UNFINISHED = {"failed": "was stopped", "running": "is still running"}


class Comparing(Site):
    def __init__(self, comparison: Comparison, jobs: Sequence[Measured]) -> None:
        self._comparison, self._jobs = comparison, jobs
        self._names = said.short_names(comparison)
        self.name = f"{len(jobs)} runs"
        titles = {"scaling": "Scaling & cost", "changes": "Changes"}
        self.titles = titles if said.is_scaling(comparison) else dict(reversed(titles.items()))

    def build(self, page: str, view: View) -> list[Part]:
        if page == "scaling":
            return self._scaling()
        changes = [part for at in range(1, len(self._jobs)) for part in self._changes(at)]
        ledgers = None if said.is_scaling(self._comparison) else self._ledgers()
        return [*self._unfinished(), *changes, ledgers]

    def _unfinished(self) -> list[Part]:
        """A quicker step is no gain in a run that did not last."""
        cards = []
        for name, job in zip(self._names, self._jobs, strict=True):
            ending = failures.what_went_wrong(job.run) or _UNFINISHED.get(job.run.status)
            if ending:
                why = next((each.summary for each in failures.findings(job.run)), "")
                title = html.H2(printable(f"{name} {ending}."))
                told = html.P(printable(f"{why} Only the steps that it finished are compared."))
                cards.append(html.Section([title, told], className="card verdict first findings"))
        return cards

    def _ledgers(self) -> Part:
        note = "Means over ranks, from start to exit. Goodput is the productive share."
        return widgets.card(
            "Where the time went", note, widgets.rows(said.ledgers(self._comparison))
        )

    def _scaling(self) -> list[Part]:
        comparison = self._comparison
        largest = max(comparison.runs, key=lambda run: run.ranks)
        parts: list[Part] = []
        speedups = None
        if largest.scaling:
            title = (
                f"On {largest.ranks:,} ranks it is {largest.speedup:.2f}x as fast: "
                f"{largest.scaling_efficiency:.0%} {largest.scaling} scaling efficiency."
            )
            flags = html.Ul([html.Li(flag) for flag in said.flags(comparison)])
            parts.append(html.Section([html.H2(title), flags], className="card verdict first"))
            note = "In samples a second, with each run's efficiency."
            graph = widgets.graph("speedups", figures.speedups(comparison))
            speedups = widgets.card("Speed-up", note, graph)
        parts += [html.P(printable(note), className="doubt") for note in comparison.notes]
        epochs = widgets.graph("epochs", figures.epochs(comparison, self._names))
        shared = ", with start-up shared among the epochs" if said.by_epoch(comparison) else ""
        note, where = f"The mean over ranks{shared}.", f"Where {said.period(comparison)} goes"
        priced = "" if largest.cost_per_run is not None else "For costs, give --gpu-price."
        ideal = "The ideal is the smallest run's time, shared among the ranks."
        ideal = ideal if said.is_scaling(comparison) else ""
        goals = said.goals(comparison)
        costs = widgets.card("Time and cost", priced, widgets.rows(goals) if goals.rows else None)
        return [
            *parts,
            widgets.card("Runs", "", widgets.rows(said.overall(comparison))),
            widgets.columns(speedups, widgets.card(where, note, epochs)),
            widgets.card("Parts", ideal, widgets.rows(said.parts(comparison))),
            self._ledgers() if said.is_scaling(comparison) else None,
            widgets.columns(self._progress(), costs),
        ]

    def _progress(self) -> Part:
        target = self._comparison.target
        if target is None:
            why = "There is no falling loss in all runs. Name a logged metric instead:"
            return widgets.empty(
                "No target", why, "tracecorr compare RUN RUN --target accuracy=0.9"
            )
        curves = {}
        for name, job in zip(self._names, self._jobs, strict=True):
            time, value = targets.curve(job, target.metric)
            curves[name] = (time - extent(job.run)[0]) / 1e9, value
        figure = widgets.graph("progress", figures.progress(target, curves))
        return widgets.card(
            "Progress",
            "A faster step that learns less is no gain. The grey line is the target.",
            figure,
        )

    def _changes(self, at: int) -> list[Part]:
        changes = self._comparison.runs[at].changes
        assert changes is not None
        kinds = {
            "Phases": [changes.step, *said.own_phases(changes)],
            "Operators and kernels": changes.operators,
            "Transfers": changes.collectives,
        }
        charts = [
            widgets.chart(title, f"shifts-{at}-{number}", figures.shifts(listed))
            for number, (title, listed) in enumerate(kinds.items())
            if listed
        ]
        note = "Whiskers are 95% intervals, and colour marks what grew beyond noise."
        if not all(job.run.event_files for job in (self._jobs[0], self._jobs[at])):
            note += " For operators, record both runs with --profile-steps."
        settings = said.settings(changes)
        same = "Nothing in the software, hardware or settings that were recorded."
        differs = ("", widgets.rows(settings)) if settings.rows else (same,)
        mood = " findings" if changes.regression else ""
        verdict = html.H2(printable(said.verdict(self._comparison, at)))
        return [
            html.Section(verdict, className=f"card verdict first{mood}"),
            widgets.card("What accounts for it", note, widgets.columns(*charts)),
            widgets.card("What differs", *differs),
        ]
