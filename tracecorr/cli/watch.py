from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracecorr.cli import answer, options
from tracecorr.errors import InputError
from tracecorr.monitor import outlets
from tracecorr.readers.source import Source
from tracecorr.text.wording import printable
from tracecorr_collectors.recorder import complain

if TYPE_CHECKING:
    from tracecorr.monitor.following import Follower
    from tracecorr.monitor.news import Alert, Progress

# Between two looks it waits this long, and at least as long as the last one took.
PERIOD_S = 0.7
# For the last alerts to be delivered.
PATIENCE_S = 10.0
# A folder may be named a moment before its job makes it.
START_S = 5.0
TOLD_FAILURES = 10


def watch(
    paths: options.Paths,
    as_json: Annotated[bool, typer.Option("--json", help="Print each alert as JSON.")] = False,
    webhook: options.Webhooks = None,
    on_finding: options.Commands = None,
    prometheus: options.Prometheus = None,
    log_to: options.Trackers = None,
    auto_profile: options.AutoProfile = False,
) -> None:
    """Follow a running job, and tell of each finding as it begins and ends."""
    wishes = outlets.Wishes.given(webhook, on_finding, prometheus, log_to, auto_profile)
    wishes.check()
    answer.prepare_libraries()
    from tracecorr.monitor.following import Follower
    from tracecorr.monitor.outlets import bodies

    def say(alert: Alert) -> None:
        print(bodies.encoded(alert).decode().strip() if as_json else alert.text, flush=True)

    outlet = Saying(outlets.opened(wishes, complain, strict=True), say)
    follower = Follower(Source(paths), outlet, auto_profile=auto_profile)

    def ended(wait_s: float) -> bool:
        time.sleep(wait_s)
        return follower.is_over

    with contextlib.ExitStack() as leaving:
        leaving.callback(outlet.close, PATIENCE_S)
        _wait_for_ranks(follower, paths)
        if follower.is_over:
            complain("the job has ended, so these are the findings of all of it")
            follower.review()
        else:
            follow(follower, ended)


def _wait_for_ranks(follower: Follower, paths: list[Path]) -> None:
    deadline, told = time.monotonic() + START_S, False
    while True:
        try:
            return follower.open()
        except InputError:
            if follower.is_starting():
                if not told:
                    complain("waiting for the job's first rank")
                told = True
            elif time.monotonic() > deadline or all(map(Path.is_file, paths)):
                raise
        time.sleep(PERIOD_S)


def follow(follower: Follower, ended: Callable[[float], bool]) -> None:
    """`ended` waits for so many seconds, and says whether the job has."""
    gc.freeze()
    last, failures = False, 0
    while True:
        began = time.monotonic()
        try:
            follower.look()
            failures = 0
        except InputError as error:
            # One that soon goes away is only a file that was being written.
            if (failures := failures + 1) == TOLD_FAILURES:
                complain(f"there are no alerts for now, as {printable(str(error))}")
        if last:
            return follower.finish()
        last = ended(max(PERIOD_S, time.monotonic() - began))


class Saying:
    """An outlet that also says each alert."""

    def __init__(self, outlet: outlets.Outlet, say: Callable[[Alert], None]) -> None:
        self._outlet, self._say = outlet, say

    def alert(self, alert: Alert) -> None:
        self._outlet.alert(alert)
        self._say(alert)

    def progress(self, progress: Progress) -> None:
        self._outlet.progress(progress)

    def close(self, patience_s: float) -> None:
        self._outlet.close(patience_s)
