"""The joined summaries of a run's first windows to their stored form, and back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import get_args

import numpy as np

from tracecorr.analysis.detectors.slowdowns import Growth
from tracecorr.analysis.trends.lags import Lags
from tracecorr.analysis.trends.levels import Levels
from tracecorr.analysis.trends.paces import Paces
from tracecorr.analysis.trends.spikes import Spike
from tracecorr.arrays import columns
from tracecorr.arrays.grouping import group_ids, split_by
from tracecorr.model import schemas
from tracecorr.model.ledger import Entry, EntryName, Ledger
from tracecorr.model.warnings import CATALOGUE
from tracecorr.monitor import totals
from tracecorr.monitor.archive import form, sightings
from tracecorr.monitor.history import History, Window
from tracecorr.monitor.summary import Summary

# The costliest are kept.
MOST_SPIKES = 20_000
# Older ones become two: those that could be judged, and those that could not.
MOST_WINDOWS = 256


def joined(past: form.Stored | None, later: Iterable[Summary], restarts: bool = False) -> History:
    """With `restarts`, the past also counts the attempts before its own."""
    if past is None:
        return History(later)
    windows = [
        Window(range(w.steps[0], w.steps[1] + 1), w.training_s, w.doubt, w.least_visible_loss)
        for w in past.windows
    ]
    first = _recalled(past, past.restarts if restarts else None)
    return History(chain([first], later), windows)


def stored(history: History, restarts: form.Restarts | None) -> form.Stored:
    whole, windows = history.joined()
    told = history.report(lambda steps, ranks: None)
    spikes = sorted(whole.spikes, key=lambda each: -each.length.rise)[:MOST_SPIKES]
    paces, lags = whole.paces, whole.lags
    edges = (each.tolist() for each in (paces.first, paces.last, paces.start, paces.end))
    first, last, start, end = edges
    series = [form.Series(list(key), _short(sums)) for key, sums in paces.sums.items()]
    return form.Stored(
        version=form.VERSION,
        steps=(whole.steps[0], whole.steps[-1]),
        report=replace(whole.report, verdict=told.verdict, findings=told.findings, job=told.job),
        waiting_s=whole.waiting_s,
        chores_s=whole.chores_s,
        net_s=whole.net_s,
        sightings=sightings.stored(whole.sightings),
        chores=sightings.stored(whole.chores),
        spikes=[form.Spike(*each) for each in sorted(spikes, key=lambda each: each.step)],
        windows=[form.Window((w.steps[0], w.steps[-1]), *w[1:]) for w in _fewer(windows)],
        blocks=form.Blocks(paces.width, first, last, start, end, series, paces.pipeline),
        memory=_memory(whole.levels),
        lags=form.Lags(
            lags.steps.tolist(), lags.role.tolist(), list(map(_short, lags.excess)), lags.training
        ),
        restarts=restarts,
    )


def restarts_of(alone: Summary, restarted: Summary) -> form.Restarts | None:
    """From the first window, without the earlier attempts and with them."""
    own, whole = alone.report.ledger, restarted.report.ledger
    if not own or not whole:
        return None
    pairs = zip(whole.entries, own.entries, strict=True)
    entries = [replace(one, seconds=one.seconds - other.seconds) for one, other in pairs]
    wall_s = whole.wall_s - own.wall_s or 1e-9
    goodput = (whole.goodput * whole.wall_s - own.goodput * own.wall_s) / wall_s
    outside = (each for each in restarted.sightings if not each.loss.spells.ends)
    return form.Restarts(Ledger(wall_s, goodput, entries), sightings.stored(outside))


def _recalled(past: form.Stored, restarts: form.Restarts | None) -> Summary:
    report, seen, blocks, lags = past.report, past.sightings, past.blocks, past.lags
    ledger = _as_today(report.ledger)
    if restarts:
        ledger = totals.ledger(ledger, _as_today(restarts.ledger))
        seen = [*restarts.sightings, *(each for each in seen if each.spells)]
    warnings = [each for each in report.warnings if each.code in CATALOGUE]
    edges = (blocks.first, blocks.last, blocks.start_ns, blocks.end_ns)
    first, last, start, end = (np.array(each, np.int64) for each in edges)
    sums = {tuple(each.key): np.array(each.sums) for each in blocks.series}
    excess = np.array(lags.excess_ns).reshape(len(lags.roles), len(lags.steps))
    return Summary(
        steps=range(past.steps[0], past.stop),
        report=replace(report, ledger=ledger, warnings=warnings),
        sightings=[sightings.recalled(each, report.job.world_size) for each in seen],
        doubt=None,
        failure=None,
        waiting_s=past.waiting_s,
        chores_s=past.chores_s,
        net_s=past.net_s,
        paces=Paces(blocks.width, first, last, start, end, sums, blocks.pipeline),
        levels=_levels(past.memory),
        lags=Lags(
            excess, np.array(lags.steps, np.int64), np.array(lags.roles, np.int64), lags.training
        ),
        spikes=[
            Spike(each.step, each.rank, each.phase, Growth(*each.step_s), Growth(*each.phase_s))
            for each in past.spikes
        ],
        chores=[sightings.recalled(each, report.job.world_size) for each in past.chores],
    )


def _as_today(ledger: Ledger | None) -> Ledger | None:
    """With the entries that have been added since it was stored."""
    if ledger is None:
        return None
    known: dict[str, Entry] = {each.name: each for each in ledger.entries}
    return replace(ledger, entries=[known.get(n, Entry(n, 0, [])) for n in get_args(EntryName)])


def _short(values: columns.Floats) -> list[float]:
    """To a thousandth of a count, or to the nanosecond."""
    rounded = np.nan_to_num(values).round(3).tolist()
    return [round(each) if abs(each) > 1e5 else each for each in rounded]


def _fewer(windows: Sequence[Window]) -> list[Window]:
    older, found = windows[:-MOST_WINDOWS], []
    for own in ([w for w in older if w.doubt], [w for w in older if not w.doubt]):
        if own:
            longest = max(own, key=lambda each: each.training_s)
            found.append(longest._replace(training_s=sum(each.training_s for each in own)))
    return [*sorted(found, key=lambda each: each.steps.start), *windows[-MOST_WINDOWS:]]


def _memory(levels: Levels) -> form.Memory:
    table = levels.samples
    rank, time = columns.ints_of(table, "rank", "time_ns")
    name, value = columns.categorical(table, "name"), columns.floats(table, "value")
    rows = np.flatnonzero(np.isfinite(value))
    series = split_by(rows, group_ids(rank, name.codes)) if len(rows) else []
    return form.Memory(
        levels.width_ns,
        [
            form.Level(
                int(rank[own[0]]),
                name.values[name.codes[own[0]]],
                time[own].tolist(),
                _short(value[own]),
            )
            for own in series
        ],
    )


def _levels(memory: form.Memory) -> Levels:
    """The ranks and their hardware are taken from the windows that follow."""
    sizes = [len(each.values) for each in memory.levels]
    which = np.repeat(np.arange(len(sizes)), sizes).astype(np.int64)
    samples = columns.table(
        schemas.COUNTERS,
        len(which),
        rank=np.array([each.rank for each in memory.levels], np.int64)[which],
        name=columns.encoded([each.name for each in memory.levels]).take(which),
        time_ns=np.array([time for each in memory.levels for time in each.time_ns], np.int64),
        value=np.array([value for each in memory.levels for value in each.values], float),
        logged=False,
    )
    return Levels(samples, memory.width_ns, columns.table(schemas.RANKS, 0), None)
