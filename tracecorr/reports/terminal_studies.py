"""Comparisons and predictions in the terminal."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from tracecorr.model.report import Prediction
from tracecorr.model.studies import Comparison
from tracecorr.reports import comparisons, predictions, tables
from tracecorr.reports.rows import Rows
from tracecorr.reports.terminal import VERDICTS, WIDTH
from tracecorr.reports.text import plain
from tracecorr.text import wording

MAX_SHIFTS, MAX_SETTINGS = 4, 8
_OF_SIZE = {"ranks", "global batch", "command", "OMP_NUM_THREADS"}


def print_comparison(console: Console, comparison: Comparison) -> None:
    _table(console, comparisons.overall(comparison), gap=False)
    _table(console, comparisons.goals(comparison))
    if comparisons.is_scaling(comparison):
        _table(console, comparisons.parts(comparison))
        for at, flag in enumerate(comparisons.flags(comparison)):
            _say(console, flag, gap=not at)
    for at, run in enumerate(comparison.runs):
        differs = {each.name for each in run.changes.settings} if run.changes else set()
        # Runs that differ in size alone are told by their scaling.
        if run.changes and ("ranks" not in differs or differs - _OF_SIZE):
            _say(
                console,
                comparisons.verdict(comparison, at),
                "bold red" if run.changes.regression else "bold",
            )
            _table(console, comparisons.shifts(run, MAX_SHIFTS))
            headings, rows, words = comparisons.settings(run)
            if (more := len(rows) - MAX_SETTINGS) > 0:
                rows[MAX_SETTINGS:] = [[f"and {more} more", "", ""]]
            _table(console, Rows(headings, rows, words))
    grave = (
        f"{run.path}: {w.message}"
        for run in comparison.runs
        for w in run.warnings
        if w.severity == "error"
    )
    for at, note in enumerate([*comparison.notes, *grave]):
        _say(console, f"Note: {note}", "dim", gap=not at)


def print_prediction(console: Console, prediction: Prediction, change: str) -> None:
    now, then = prediction.step_time_s, prediction.predicted_step_time_s
    if now is None or then is None:
        console.print(Text.assemble(VERDICTS["cannot_tell"], "  ", plain(prediction.reason or "")))
        return
    links, buckets = prediction.links, prediction.buckets
    console.print(
        Text.assemble(
            f"With {predictions.link(links) if links else change}, a step takes ",
            f"{wording.duration(then)} instead of {wording.duration(now)}: ",
            (f"{prediction.speedup:.2f}x", "bold"),
            " the speed.",
        )
    )
    if links:
        _say(console, predictions.traffic(links), gap=False)
        _table(console, predictions.sweep(links, now))
        _table(console, predictions.cuts(links, now))
    elif buckets:
        _say(
            console,
            f"Now {predictions.padding(buckets.padding_waste, buckets.length_imbalance)}",
            gap=False,
        )
        _table(console, predictions.bucketings(buckets))
        console.print(
            f"\nFor the DataLoader: {predictions.sampler(buckets)}", markup=False, soft_wrap=True
        )
    else:
        error = wording.percent(prediction.replay_error or 0)
        _say(
            console,
            f"With no change, replay is within {error} of the measured time.",
            "dim",
            gap=False,
        )


def _say(console: Console, text: str, style: str = "", gap: bool = True) -> None:
    console.print("\n" if gap else "", plain(text, style), sep="", width=min(console.width, WIDTH))


def _table(console: Console, listed: Rows, gap: bool = True) -> None:
    if not listed.rows:
        return
    if gap:
        console.print()
    console.print(tables.listed(listed))
