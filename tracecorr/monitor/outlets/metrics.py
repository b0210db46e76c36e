"""The job's state as Prometheus metrics, of which there are few whatever the job."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, get_args

from prometheus_client.core import GaugeMetricFamily

from tracecorr.model.run import Status

if TYPE_CHECKING:
    from tracecorr.model.report import Finding
    from tracecorr.monitor.news import Alert, Progress

MAX_PHASES = 12
MAX_RANKS = 8
# In a larger job, noise would give each rank its turn among the first, and so a series to store.
LEAST_NAMED_BLAME = 0.01
MAX_LABEL = 200
REST = "(rest)"


@dataclass(frozen=True)
class State:
    """Immutable, so that a scrape sees one moment."""

    run: str = ""
    latest: Progress | None = None
    findings: tuple[Finding, ...] = ()
    closed: bool = False

    def with_progress(self, progress: Progress) -> State:
        return State(progress.run, progress, tuple(progress.open_findings))

    def with_alert(self, alert: Alert) -> State:
        """An alert shows at once: the next window may be a minute away, or never come."""
        others = tuple(own for own in self.findings if _identity(own) != _identity(alert.finding))
        findings = (*others, alert.finding) if alert.event != "closed" else others
        return replace(self, run=alert.run, findings=findings)

    @property
    def status(self) -> Status:
        status = self.latest.status if self.latest else "running"
        kinds = {finding.kind for finding in self.findings}
        if status != "running":
            return status
        if "hang" in kinds:
            return "hung"
        if self.closed:  # what nobody follows any more must not seem to run for ever
            return "failed" if "crash" in kinds else "unknown"
        return status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if not self.run:
            return
        yield self._gauge(
            "job_status",
            "1 for the job's status, and 0 for the others.",
            {(status,): status == self.status for status in get_args(Status)},
            "status",
        )
        yield self._gauge(
            "heartbeat_timestamp_seconds", "When the monitor gave these metrics.", {(): time.time()}
        )
        findings = () if self.status == "completed" else self.findings
        yield self._gauge(
            "open_findings",
            "Findings that have opened and not closed.",
            Counter((finding.kind, finding.cause) for finding in findings),
            "kind",
            "cause",
        )
        if self.latest:
            yield from self._window(self.latest)

    def _window(self, latest: Progress) -> Iterator[GaugeMetricFamily]:
        for name, meaning, value in (
            ("ranks", "The job's world size.", latest.world_size),
            ("step", "The number of the last step.", latest.step),
            ("last_step_timestamp_seconds", "When the last step ended.", latest.time_s),
            ("step_duration_seconds", "The step time in the latest window.", latest.step_time_s),
            ("goodput_ratio", "The productive share of the latest window.", latest.goodput),
        ):
            yield self._gauge(name, meaning, {(): value})
        yield self._gauge(
            "phase_duration_seconds",
            "Time a step in each phase, as a mean over the ranks.",
            _largest(latest.phases_s.items(), MAX_PHASES),
            "phase",
        )
        least_s = LEAST_NAMED_BLAME * latest.step_time_s if latest.world_size > MAX_RANKS else 0
        yield self._gauge(
            "blame_seconds",
            "Time a step for which a rank kept the others waiting.",
            _largest(((str(rank), s) for rank, s in latest.blame_s.items()), MAX_RANKS, least_s),
            "rank",
        )

    def _gauge(
        self, name: str, meaning: str, values: Mapping[tuple[str, ...], float | None], *labels: str
    ) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"tracecorr_{name}", meaning, labels=["run", *labels])
        # A path's end tells runs apart.
        run = _label(self.run[-MAX_LABEL:])
        for own, value in values.items():
            if value is not None and math.isfinite(value):
                family.add_metric([run, *own], float(value))
        return family


def _identity(finding: Finding) -> object:
    return finding.kind, finding.cause, finding.phase, list(finding.ranks)


def _largest(
    seconds: Iterable[tuple[str, float]], most: int, least_s: float = 0
) -> dict[tuple[str, ...], float]:
    """The first few by name, and the others' sum. Names that give one label share a series."""
    series: dict[tuple[str, ...], float] = defaultdict(float)
    known = (pair for pair in seconds if math.isfinite(pair[1]))
    for place, (name, value) in enumerate(sorted(known, key=lambda pair: -pair[1])):
        series[(_label(name) if place < most and value >= least_s else REST,)] += value
    return series


def _label(name: str) -> str:
    """Prometheus refuses a whole scrape for one label that is not UTF-8, and drops empty ones."""
    return "".join(each if each.isprintable() else "?" for each in name[:MAX_LABEL]) or "?"
