"""What is kept of a window of steps once it has been analysed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

from tracecorr.analysis import ledger, verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors.loader_restarts import SlowEpochStarts, WorkerRestarts
from tracecorr.analysis.diagnosis import diagnose
from tracecorr.analysis.search.pricing import Loss
from tracecorr.analysis.trends import chores
from tracecorr.analysis.trends.lags import Lags
from tracecorr.analysis.trends.levels import Levels
from tracecorr.analysis.trends.paces import Paces
from tracecorr.analysis.trends.spikes import Spike, left_in
from tracecorr.analysis.verdict import Doubt
from tracecorr.arrays import columns
from tracecorr.model.coverage import WAITS
from tracecorr.model.ledger import Entry, EntryName, Ledger
from tracecorr.model.report import Finding, Report
from tracecorr.model.run import Run, extent
from tracecorr.reports import failures, findings, verdicts
from tracecorr.reports.diagnosis import report

# Raise it whenever a window's summary changes, or how those are joined: it is in the cache's keys.
VERSION = 10
# A loss in the window accounts for these.
_OF_A_LOSS = (Doubt.UNEXPLAINED_WAITS, Doubt.UNEVEN_WAITS, Doubt.UNSTEADY_PACE)


class Sighting(NamedTuple):
    """A loss in one window. `part_s` is its part of what fixing all of that window's gives."""

    loss: Loss
    finding: Finding
    part_s: float
    window: range

    @property
    def explains_spikes(self) -> bool:
        """Any other inefficiency may only be a lone spike, which is much of a short window."""
        of_epochs = isinstance(self.loss.evidence, WorkerRestarts | SlowEpochStarts)
        return of_epochs or self.finding.kind != "inefficiency"

    @classmethod
    def of(cls, loss: Loss, training_s: float, window: range) -> Sighting:
        """For a loss that the pace of the steps has priced, and no replay."""
        lost_s = loss.lost_s or 0
        loss = replace(loss, speedup=training_s / max(training_s - lost_s, 1e-9))
        return cls(loss, findings.finding(loss), lost_s, window)


@dataclass(frozen=True)
class Summary:
    steps: range
    # Its findings are only the hangs and crashes.
    report: Report
    sightings: list[Sighting]
    # Why the window would not be healthy even without its losses.
    doubt: str | None
    # As a predicate, what went wrong with the job as a whole.
    failure: str | None
    # Of the training time, as means over ranks: avoidable waits, and checkpoints and the like.
    waiting_s: float
    chores_s: float
    # The training time without what timing cost, as far as untimed steps show that.
    net_s: float
    paces: Paces
    levels: Levels
    lags: Lags
    # What is too little for a finding in this window.
    spikes: list[Spike]
    chores: list[Sighting]


def summarise(run: Run) -> Summary:
    job, numbers = Attribution(run), columns.ints(run.steps, "step")
    steps = range(int(numbers.min()), int(numbers.max()) + 1)
    diagnosis = diagnose(job)
    whole = report(job, diagnosis)
    in_steps = [loss for loss in diagnosis.losses if loss.spells.ends and loss.lost_s is not None]
    weights = {id(loss): max(loss.lost_s or 0, loss.unhidden_s or 0) for loss in in_steps}
    scale = (whole.job.lost_s or 0) / (sum(weights.values()) or 1)
    sightings = [
        Sighting(loss, findings.finding(loss), scale * weights.get(id(loss), 0), steps)
        for loss in diagnosis.losses
    ]
    time = ledger.in_training(job) if whole.ledger else {}
    waiting_s, *chores_s = (
        float(time[name].mean()) / 1e9 if time else 0.0 for name in ("waiting", *ledger.ASIDES)
    )
    named = {each.finding.cause for each in sightings}
    unnamed = chores.left_in(job, named) if whole.job.lost_s is not None else ()
    return Summary(
        steps=steps,
        report=replace(whole, findings=failures.findings(run), ledger=_ledger(job, whole.ledger)),
        sightings=sightings,
        doubt=_doubt(job, diagnosis.doubt, bool(sightings)),
        failure=failures.what_went_wrong(run),
        waiting_s=waiting_s,
        chores_s=sum(chores_s),
        net_s=float(job.graph.steps.net[job.graph.steps.training].sum()) / 1e9,
        paces=Paces.of(job),
        levels=Levels.of(run),
        lags=Lags.of(job),
        spikes=left_in(job, [each.loss for each in sightings if each.explains_spikes]),
        chores=[Sighting.of(each, whole.job.training_s or 0, steps) for each in unnamed],
    )


def _ledger(job: Attribution, own: Ledger | None) -> Ledger:
    """The job's time goes on after a rank's log has ended."""
    if own is None:
        return _unsplit(job)
    steps = job.graph.steps
    if steps.shared.all() or (unseen_s := float(steps.duration.sum()) / 1e9 - own.wall_s) <= 0:
        return own
    wall_s = own.wall_s + unseen_s
    entries = [
        replace(e, seconds=e.seconds + unseen_s * (e.name == "unaccounted")) for e in own.entries
    ]
    return Ledger(wall_s, own.goodput * own.wall_s / wall_s, entries)


def _unsplit(job: Attribution) -> Ledger:
    """For a window in which no step counts, so that the run's ledger still has all its time."""
    (start, end), steps = extent(job.run), job.graph.steps
    before = 0 if job.run.cut_before else int(steps.start.min()) - start
    after = 0 if job.run.cut_after else end - int(steps.end.max())
    ns = {"startup": before, "unaccounted": float(steps.duration.sum()), "shutdown": after}
    entries = [Entry(name, ns.get(name, 0) / 1e9, []) for name in get_args(EntryName)]
    return Ledger(sum(ns.values()) / 1e9, 0, entries)


def _doubt(job: Attribution, doubt: Doubt | None, has_losses: bool) -> str | None:
    if has_losses and doubt is None and (doubt := verdict.doubt(job)) in _OF_A_LOSS:
        doubt = None if WAITS in job.run.coverage else Doubt.PARTLY_RECORDED
    return doubt and verdicts.doubtful(job, doubt)
