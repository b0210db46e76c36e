"""The monitor that `tracecorr run` keeps beside its job, in another process."""

from __future__ import annotations

import contextlib
import select
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tracecorr.cli import answer, watch
from tracecorr.monitor import outlets
from tracecorr_collectors import host
from tracecorr_collectors.recorder import complain
from tracecorr_collectors.speaking import Speaking

if TYPE_CHECKING:
    from tracecorr.monitor.news import Alert

# For the other hosts' records to arrive: their first, and after a failure their last.
OTHER_HOSTS_S, POLL_S = 4.0, 0.25


def main(path: str, launch: str) -> int:
    """Standard input gives the outlets, and ends when the job has."""
    wishes, began = outlets.Wishes.from_json(sys.stdin.readline()), time.monotonic()
    ended_at = began if _has_ended(0) else None
    answer.prepare_libraries()
    from tracecorr.model.report import FAILURES
    from tracecorr.monitor import alert_log
    from tracecorr.monitor.hosts import HostFollower
    from tracecorr.monitor.open_findings import Open

    handover, launches = Speaking(path, launch).handover, {launch}

    def log_open() -> None:
        alert_log.note(Path(path), launch, [each.finding for each in follower.alerts.open])

    def say(alert: Alert) -> None:
        log_open()
        if alert.finding.kind not in FAILURES:  # the wrapper itself shows those in full
            complain(alert.text)
        said = sorted(launches | follower.launches), follower.alerts.open
        with contextlib.suppress(OSError):
            host.write_whole(str(handover), msgspec.json.encode(said, enc_hook=float))

    def ended(wait_s: float) -> bool:
        if not _has_ended(wait_s):
            return False
        deadline = (ended_at or time.monotonic()) + OTHER_HOSTS_S
        while follower.others_outlast_failure() and time.monotonic() < deadline:
            time.sleep(POLL_S)
        follower.give_others_up()
        return True

    outlet = watch.Saying(outlets.opened(wishes, complain), say)
    follower = HostFollower(Path(path), outlet, launch, wishes.auto_profile)
    while not follower.sees_all_ranks() and time.monotonic() < began + OTHER_HOSTS_S:
        time.sleep(POLL_S)
    with contextlib.suppress(OSError, msgspec.DecodeError):
        theirs, known = msgspec.json.decode(handover.read_bytes(), type=tuple[set[str], list[Open]])
        if theirs & (launches | follower.launches):  # or it is of an earlier job in this folder
            launches |= theirs
            follower.alerts.open = known
    log_open()
    try:
        watch.follow(follower, ended)
    finally:
        outlet.close(watch.PATIENCE_S)
    return 0


def _has_ended(wait_s: float) -> bool:
    return bool(select.select([0], [], [], wait_s)[0])
