"""Hangs, crashes, clocks and every warning."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from dash import html

from tracecorr.analysis.failures.exits import exits_of
from tracecorr.analysis.failures.hangs import RankState
from tracecorr.model.histories import Frame
from tracecorr.model.report import FAILURES, Clock
from tracecorr.model.warnings import CATALOGUE
from tracecorr.reports.failures import phrases
from tracecorr.text import wording
from tracecorr.text.wording import printable
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures import estimates
from tracecorr_dashboards.pages import present
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View
from tracecorr_dashboards.widgets import Part

MAX_ROWS, MAX_STACKS, MAX_FRAMES, MAX_DETAILS = 200, 30, 200, 50


def build(scene: Scene, view: View) -> list[Part]:
    status = scene.run.status
    cards = (
        present.standstill(scene.present, status),
        _rank_states(scene),
        _exits(scene),
        _stacks(scene),
    )
    stops = [each for each in cards if each is not None]
    if stops:
        return [*stops, _warnings(scene), _clocks(scene)]
    why = {
        "completed": "The job ran to its end.",
        "running": "No step is overdue. If one becomes so, this page will show who is where.",
    }.get(status)
    end = widgets.empty(
        "How the job ended is not known", "A recording says so; this input does not."
    )
    return [
        _warnings(scene),
        _clocks(scene),
        widgets.empty("No hang or crash", why) if why else end,
    ]


def _alike(described: Iterable[tuple[int, tuple[str, ...]]]) -> list[list[str]]:
    """One row for all ranks of which the same is said."""
    alike = phrases.alike(described).items()
    return [
        [wording.numbered("rank", ranks), phrases.of_each(ranks, first), *rest]
        for (first, *rest), ranks in alike
    ][:MAX_ROWS]


def _rank_states(scene: Scene) -> Part:
    def cells(state: RankState) -> tuple[str, ...]:
        return (
            state.role,
            (state.state or "-").replace("_", " "),
            phrases.operation(state.operation) if state.operation else "-",
            wording.numbered("rank", state.waits_for) if state.waits_for else "-",
            "-" if state.place.step is None else str(state.place.step),
            phrases.place(state.place) or "-",
        )

    if not scene.rank_states:
        return None
    states = sorted(scene.rank_states, key=lambda each: each.role != "culprit")
    rows = _alike((each.rank, cells(each)) for each in states)
    headings = ["Ranks", "Part", "State", "Blocked in", "Waits for", "Step", "Where"]
    summary = next(each.summary for each in scene.report.findings if each.kind == "hang")
    return widgets.card("Who is stuck where", summary, widgets.table(headings, rows))


def _exits(scene: Scene) -> Part:
    exits = sorted(exits_of(scene.run).items(), key=lambda each: each[1].time_ns or scene.end)
    if not exits:
        return None
    crash = (each.summary for each in scene.report.findings if each.kind == "crash")
    rows = _alike((rank, (phrases.how_it_ended(end),)) for rank, end in exits)
    table = widgets.table(["Ranks", "How"], rows)
    stopped = any(end.cause == "interrupted" for _, end in exits)
    note = "The job was told to stop. In order of time:" if stopped else "In order of time."
    return widgets.card("How the ranks ended", next(crash, note), table)


def _stacks(scene: Scene) -> Part:
    threads: dict[int, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in scene.run.stacks.to_pylist():
        if row["depth"] < MAX_FRAMES:
            frame = Frame(row["file"], row["line"], row["function"])
            threads[row["rank"]][row["thread"]].append(printable(phrases.frame(frame)))
    if not threads:
        return None
    # A rank that was slow is not thereby why the job ended.
    failures = (each for each in scene.report.findings if each.kind in FAILURES)
    culprits = {rank for each in failures for rank in each.ranks}
    texts = {
        rank: "\n\n".join(
            "\n  ".join([f"Thread {thread}" if thread else "Training thread", *frames])
            for thread, frames in own.items()
        )[: 100 * MAX_FRAMES]
        for rank, own in sorted(threads.items(), key=lambda each: each[0] not in culprits)
    }
    rows = _alike(
        (rank, ("the culprit" if rank in culprits else "", text)) for rank, text in texts.items()
    )
    folds = [
        html.Details(
            [html.Summary(", ".join(filter(None, [who, part]))), html.Pre(text)], open=at == 0
        )
        for at, (who, part, text) in enumerate(rows[:MAX_STACKS])
    ]
    return widgets.card(
        "Python stacks", "The innermost call first. Equal stacks are shown once.", *folds
    )


def _warnings(scene: Scene) -> Part:
    rows = [
        [
            each.severity,
            each.code,
            CATALOGUE[each.code] + ".",
            "; ".join(each.details[:MAX_DETAILS]) + ("; ..." if each.details[MAX_DETAILS:] else ""),
            f"{each.count:,}",
        ]
        for each in scene.report.warnings
    ]
    faults = "dropped, repaired, guessed or left unmatched"
    if not rows:
        return widgets.card("Data quality", f"Nothing was {faults}.")
    table = widgets.table(["Severity", "Code", "What", "Details", "Count"], rows, 1)
    return widgets.card("Data quality", f"All that was {faults}.", table)


def _clocks(scene: Scene) -> Part:
    clocks = scene.run.ranks["clock"].to_pylist()
    if len(clocks) == 1 or (None not in clocks and len(set(clocks)) == 1):
        return widgets.card("Clocks", "There is one clock, so nothing needs aligning.")

    def cells(host: str | None, clock: Clock) -> tuple[str, ...]:
        times = (clock.offset_s, clock.uncertainty_s)
        offsets = ("unknown" if each is None else wording.duration(each) for each in times)
        drift = "-" if clock.drift_ppm is None else f"{clock.drift_ppm:.1f} ppm"
        return host or "-", clock.method or "none", *offsets, drift

    rows = _alike((rank.rank, cells(rank.host, rank.clock)) for rank in scene.report.ranks)
    table = widgets.table(["Ranks", "Host", "Method", "Offset", "Within", "Drift"], rows, 3)
    note = "Each wall clock against the lowest rank's. The true offset lies within the bound."
    known = sum(rank.clock.offset_s is not None for rank in scene.report.ranks)
    graph = widgets.graph("clocks", estimates.offsets(scene)) if known > 1 else None
    return widgets.card("Clocks", note, widgets.columns(graph, table))
