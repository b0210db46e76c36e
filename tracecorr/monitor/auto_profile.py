"""`--auto-profile`: takes a window for an open finding, and adds what is slow in it."""

from __future__ import annotations

import shlex
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.hardware.operators import OperatorTimes
from tracecorr.errors import InputError
from tracecorr.loading import Opened
from tracecorr.model.coverage import Coverage
from tracecorr.model.profiles import Profile
from tracecorr.model.report import Finding
from tracecorr.monitor import asking, profiling
from tracecorr.monitor.open_findings import Open
from tracecorr.readers.source import Source
from tracecorr.reports import profiles

STEPS = 3
# Between two windows, whoever asked for the first.
PAUSE_S = 900.0
# With these causes, the kernels or the operators can say more.
_CAUSES = ("compute", "gpu_throttling", "kernel_launch")


def could_explain(finding: Finding) -> bool:
    """Even if it names a line: one call of a model may hold any number of operators."""
    return finding.kind in ("straggler", "slowdown") and finding.cause in _CAUSES


class AutoProfile:
    """It waits for the job on a thread of its own, and does all else in `look`."""

    def __init__(self, folder: Path, tell: Callable[[Open, list[str]], None]) -> None:
        self._folder, self._tell = folder, tell
        self._due = 0.0
        self._thread: threading.Thread | None = None
        self._wanted: list[Open] = []
        self._result: Profile | InputError | None = None

    def look(self, found: Sequence[Open]) -> None:
        wanted = [
            e for e in found if could_explain(e.finding) and e.finding.ranks and not e.profiled
        ]
        if self._thread is None:
            if wanted and time.monotonic() >= self._due:
                self._due = time.monotonic() + PAUSE_S
                self._wanted, self._result = wanted, None
                self._thread = threading.Thread(target=self._take, daemon=True)
                self._thread.start()
        elif not self._thread.is_alive():
            self._thread, result = None, self._result
            for each in wanted:
                if result is not None and any(each is asked for asked in self._wanted):
                    each.profiled = True
                    self._tell(each, evidence(self._folder, each, result))

    def _take(self) -> None:
        try:
            asker = asking.Asker(self._folder)
            # The job knows, where a monitor that has just taken over would not.
            ages = (own.profiled_ago_s for own in asking.ranks(asker.everyone()))
            ago_s = min((age for age in ages if age is not None), default=PAUSE_S)
            if ago_s < PAUSE_S:
                self._due -= ago_s
            else:
                self._result = profiling.take(asker, STEPS)
        except InputError as error:
            self._result = error


def evidence(folder: Path, told: Open, result: Profile | InputError) -> list[str]:
    if isinstance(result, InputError):
        return [f"No profile could be taken: {result}."]
    rank = told.finding.ranks[0]
    here = {e.rank: Path(e.trace) for e in result.ranks if e.trace and e.here and e.steps}
    if rank in here and len(here) > 1:
        try:
            job = Attribution(Opened(Source([*here.values()], may_fork=False)).load())
        except InputError as error:
            return [f"The profile cannot be read: {error}."]
        if Coverage.KERNELS not in job.run.coverage:
            return [profiles.without_kernels(result)]
        at = job.graph.ranks.tolist().index(rank)
        found = OperatorTimes(job.run, job.graph, job.replicas).differences(at, None)
        return profiles.slower(result, rank, found, told.extra_ns / 1e9)
    if problems := profiles.problems(result):
        return [f"A profile of {profiles.steps(*result.steps)} failed. {problems[0]}"]
    pattern = profiling.traces(result.window)
    return [
        f"Each host has a profile of {profiles.steps(*result.steps)} in its run folder. Copy "
        f"those to one, and run: tracecorr analyze {shlex.quote(str(folder))}/{pattern}"
    ]
