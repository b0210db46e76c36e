"""The cause of a rank's exit: its own doing, a peer's, or an order to stop."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from tracecorr.analysis.thresholds import INTERRUPT_REACH_NS
from tracecorr.model.histories import History
from tracecorr.model.run import Run

_OF_BACKEND = re.compile(r"gloo|nccl|c10d|^Dist\w*Error|monitoredBarrier", re.IGNORECASE)
_TIMED_OUT = re.compile(r"timed out|timeout|failed to pass monitoredBarrier", re.IGNORECASE)
_PEER_GONE = re.compile(
    r"by peer|broken pipe|socket closed|remote process|RemoteError|was aborted|failed to recv",
    re.IGNORECASE,
)


class Exit(NamedTuple):
    """A row of `exits`, without its rank."""

    time_ns: int | None
    cause: str
    status: int | None = None
    error: str | None = None

    @property
    def known(self) -> bool:
        """False if nothing says how the rank ended, or that it has."""
        return self.cause != "vanished"

    @property
    def terminated(self) -> bool:
        return self.cause == "signal" and self.status in (-signal.SIGTERM, -signal.SIGHUP)

    @property
    def aborted(self) -> bool:
        """NCCL aborts a rank that times out or loses a peer, and gloo one that is sent too much."""
        return self.status == -signal.SIGABRT

    @property
    def by_itself(self) -> bool:
        """It was not asked to stop, and no peer failed it."""
        return self.cause in ("exception", "exit", "signal") and not self.terminated

    @property
    def crashed(self) -> bool:
        return self.by_itself and (self.cause != "exit" or (self.status or 0) > 0)


def exits_of(run: Run) -> dict[int, Exit]:
    rows = run.exits.select(["rank", *Exit._fields]).to_pylist()
    return {row.pop("rank"): Exit(**row) for row in rows}


def ended_before_silence(run: Run) -> dict[int, Exit]:
    silent = set(run.silences["rank"].to_pylist())
    return {rank: end for rank, end in exits_of(run).items() if silent and rank not in silent}


def judge_exit(history: History) -> Exit:
    end = history.end
    time = end.closed_ns or end.gone_ns
    if time is None:
        return Exit(None, "vanished")
    error = None
    # An exception that the rank handled, to exit with success, did not end it.
    if end.raised and end.status != 0:
        time, error = end.raised.time, end.raised.error
    asked = end.interrupted_ns and 0 <= time - end.interrupted_ns < INTERRUPT_REACH_NS
    cause = "interrupted" if asked or end.status == -signal.SIGINT else _cause(history, error)
    return Exit(time, cause, end.status, error)


def _cause(history: History, error: str | None) -> str:
    end = history.end
    if error and error.startswith("KeyboardInterrupt"):
        return "interrupted"
    if error and (end.call_failed or history.in_rendezvous or _OF_BACKEND.search(error)):
        if _PEER_GONE.search(error):
            return "lost_peer"
        if _TIMED_OUT.search(error):
            return "timeout"
    if end.call_failed:
        return "lost_peer"
    if error or end.closed_failing:
        return "exception"
    if end.closed_ns is not None:
        return "exit"
    if end.status is None:
        return "vanished"
    return "signal" if end.status < 0 else "exit"
