"""A finding that has been told of, and how a later look shows it again, or that it has gone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracecorr.analysis.thresholds.windows import SIGHTINGS
from tracecorr.arrays.columns import Floats
from tracecorr.model.report import FAILURES, Finding
from tracecorr.monitor.summary import Summary
from tracecorr.reports.causes import OF_TRANSFERS


@dataclass
class Open:
    finding: Finding
    # The mean step below which it has passed. 0 if it comes and goes, or costs no time.
    passed_ns: float = 0
    # How many windows in a row may lack it, or None if they cannot show it; and how many have.
    patience: int | None = SIGHTINGS
    absent: int = 0
    # What it adds to a step, and the time in its own phases or transfers below which it has passed.
    extra_ns: float = 0
    own_passed_ns: float = 0
    # For how many steps it must be gone, if it has come back before; and for how many it has been.
    hold: int = 0
    quick: int = 0
    # For how many steps a straggler has not stood out from its peers, whatever the pace.
    unseen: int = 0
    profiled: bool = False

    @classmethod
    def of(cls, finding: Finding, step_ns: float, extra_ns: float, patience: int | None) -> Open:
        """One that adds so much to steps of that length."""
        passed_ns = float(step_ns - extra_ns / 2)
        return cls(finding, passed_ns, patience, extra_ns=float(extra_ns))


def _own_ns(finding: Finding, summary: Summary) -> Floats:
    return summary.paces.time_in("network" if finding.cause in OF_TRANSFERS else finding.cause)


def own_middle_ns(finding: Finding, summary: Summary, slow: range) -> float:
    times, later = _own_ns(finding, summary), summary.paces.first >= slow.start
    if later.all() or not later.any():
        return 0
    return float(np.median(times[later]) + np.median(times[~later])) / 2


def is_gone(told: Open, latest: Summary) -> bool:
    if told.patience is not None:
        own = (e for e in latest.sightings if alike(told.finding, e.finding) and e.finding.steps)
        return all(2 * each.loss.spells.steps < len(latest.steps) for each in own)
    if told.own_passed_ns and len(times := _own_ns(told.finding, latest)):
        return bool(np.median(times) < told.own_passed_ns)
    return told.quick > told.hold


def sameness(finding: Finding) -> object:
    return finding.kind, finding.cause, finding.phase, finding.ranks


def alike(one: Finding, other: Finding) -> bool:
    """Another look at one fault may give it another cause, or a rank more."""
    if {one.kind, other.kind} & {"memory", *FAILURES}:
        return (one.kind, one.cause) == (other.kind, other.cause)
    if one.ranks and other.ranks and not set(one.ranks).isdisjoint(other.ranks):
        return True
    # A job may be short of data throughout, and have a rank whose loader is slower still.
    if "inefficiency" in (one.kind, other.kind) and (one.ranks or other.ranks):
        return False
    return one.cause == other.cause and not (one.ranks and other.ranks)
