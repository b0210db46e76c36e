"""What the monitor tells the outlets about a running job."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tracecorr.arrays import columns
from tracecorr.infer.restarts import is_step_number
from tracecorr.model.report import Finding, Report
from tracecorr.model.run import Run, Status
from tracecorr.text.wording import printable

# Only --auto-profile brings the last.
Event = Literal["opened", "closed", "updated"]


@dataclass(frozen=True)
class Alert:
    """`run` is the run's folder. `text` is one line for a chat, and may quote the job's names."""

    event: Event
    text: str
    run: str
    finding: Finding

    def to_dict(self) -> dict[str, Any]:
        """A webhook's body, a command's standard input, and a line of `watch --json`."""
        return asdict(self)


@dataclass(frozen=True)
class Progress:
    """The job in its latest window of steps. There is one every 5 to 30 s, while steps end."""

    run: str
    status: Status
    world_size: int
    # The window's last step: the number that the script logged, or else the attempt's own count.
    step: int
    # When that step ended, in seconds since 1970.
    time_s: float
    step_time_s: float
    # Seconds a step, as means over the ranks. The names come from the job.
    phases_s: dict[str, float]
    # The productive share of the window. None where the source cannot show it.
    goodput: float | None
    # By rank, the seconds a step for which it kept the others waiting.
    blame_s: dict[int, float]
    open_findings: list[Finding]


def alert(run: str, event: Event, finding: Finding, why: str) -> Alert:
    """`why` is why it closed, or else what there is to add."""
    kind = finding.kind.replace("_", " ").upper()
    if event == "closed":
        text = f"{kind} in {run} is over, as {why}. It was: {finding.summary}"
    elif event == "updated":
        text = f"More on the {kind} in {run}: {why}"
    else:
        text = f"{kind} in {run}: {finding.summary} {why}".rstrip()
    return Alert(event, printable(text), run, finding)


def progress(name: str, run: Run, report: Report) -> Progress | None:
    """Of one window; None if none of its steps counts."""
    job = report.job
    if not job.step_time_s or not job.training_s:
        return None
    phases = Counter[str]()
    for rank in report.ranks:
        phases.update(rank.step_phases_s)
    steps = job.training_s / job.step_time_s
    return Progress(
        run=name,
        status=run.status,
        world_size=run.world_size,
        step=_own_number(run),
        time_s=int(columns.ints(run.steps, "end_ns").max()) / 1e9,
        step_time_s=job.step_time_s,
        phases_s={phase: seconds / len(report.ranks) for phase, seconds in phases.items()},
        goodput=report.ledger.goodput if report.ledger else None,
        blame_s={
            each.rank: each.blame_s / steps for each in report.ranks if each.blame_s is not None
        },
        open_findings=[],
    )


def _own_number(run: Run) -> int:
    """Of the last step. A script may log its number only now and then."""
    last, table = int(columns.ints(run.steps, "step").max()), run.counters
    name, step = columns.categorical(table, "name"), columns.ints(table, "step")
    value = columns.floats(table, "value")
    rows = name.among(*filter(is_step_number, name.values)) & (step >= 0) & (abs(value) < 2**53)
    if not rows.any():
        return last
    at = step[rows].argmax()
    return int(value[rows][at]) + last - int(step[rows][at])
