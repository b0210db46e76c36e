"""Runs the user's command as if we were not there, and leaves a manifest in the run folder."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any, Callable, Iterator, NamedTuple, NoReturn

from . import host, records
from .masking import mask_command
from .recorder import complain
from .settings import Settings

# After these two, a scheduler or a shell may go on to SIGKILL.
_TERMINATING = signal.SIGTERM, signal.SIGHUP
_INTERRUPTING = (*_TERMINATING, signal.SIGINT, signal.SIGQUIT)
# Schedulers use the rest to warn of a time limit.
RELAYED = (*_INTERRUPTING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
WITNESS_PATIENCE_S = 0.1
PR_SET_PDEATHSIG = 1
EXIT_ROOM = 1 << 14


class Outcome(NamedTuple):
    # The command's exit status, or minus the signal that ended it.
    status: int
    recorded: bool
    # When we were last told to stop, on the wall clock.
    interrupted_ns: int | None = None


def prepare(settings: Settings, command: list[str]) -> bool:
    """Writes the manifest. False if the folder cannot be written."""
    manifest = {
        "format": "tracecorr run",
        "format_version": records.FORMAT_VERSION,
        "launch": settings.launch,
        **host.describe(command),
    }
    try:
        os.makedirs(settings.folder, exist_ok=True)
        _write(settings, records.MANIFEST_PREFIX, manifest)
    except OSError as error:
        complain(f"cannot write to {settings.folder} ({error.strerror}): the job runs unrecorded")
        return False
    return True


@contextlib.contextmanager
def room_to_finish(settings: Settings) -> Iterator[None]:
    """Holds some of the disk, so that the exit status can be written even if the job fills it."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            file = held.enter_context(
                tempfile.TemporaryFile("wb", 0, prefix=".", dir=settings.folder)
            )
            file.write(bytes(EXIT_ROOM))
        yield
        with contextlib.suppress(OSError):  # a file server reports a failed write only now
            held.close()


def finish(settings: Settings, outcome: Outcome, killed: bool) -> None:
    """`killed` says that we ended the job because it hung."""
    content = {
        "status": outcome.status,
        "wall_ns": time.time_ns(),
        "interrupted_ns": outcome.interrupted_ns,
        "killed": killed,
    }
    with contextlib.suppress(OSError):  # the ranks have already said that the disk is full
        _write(settings, records.EXIT_PREFIX, content)


def _write(settings: Settings, prefix: str, content: dict[str, Any]) -> None:
    path = os.path.join(settings.folder, f"{prefix}{settings.launch}.json")
    host.write_whole(path, json.dumps(content, indent=2).encode() + b"\n")


def run(
    command: list[str],
    environment: dict[str, str] | None,
    relay: Relay,
    on_start: Callable[[int], None] | None = None,
) -> Outcome:
    """With no `environment`, it is not recorded. `on_start` is given the command's process id."""
    wrapper = os.getpid()
    # Some daemons pass it on ignored, and the kernel would then throw the job's status away.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def tie() -> None:
        signal.signal(signal.SIGCHLD, on_child)
        tie_to_parent()
        if os.getppid() != wrapper:  # killed before the tie held
            os._exit(1)

    try:
        # The job shares our process group and descriptors, so the terminal stays its own.
        job = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=tie)
    except OSError as error:
        complain(f"cannot run {mask_command(command)[0]}: {error.strerror}")
        return Outcome(127 if isinstance(error, FileNotFoundError) else 126, recorded=False)
    else:
        relay.start(job.pid)
        if on_start is not None:
            on_start(job.pid)
        return Outcome(job.wait(), environment is not None, relay.interrupted_ns)
    finally:
        relay.stop()


def exit_like(status: int) -> NoReturn:
    """Ends as the job did. A shell stops a loop on Ctrl-C only if its child dies of the signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # Python's own shutdown would first give every signal its default back.
    os._exit(status if status >= 0 else 128 - status)


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def early_failure(status: int) -> str:
    """For a job that failed before it had any rank, as on a bad import."""
    how = f"exit status {status}" if status > 0 else signal_name(-status)
    return f"the job failed with {how} before any rank reported, so there is nothing to analyse"


def tie_to_parent() -> None:
    """SIGKILL cannot be passed on, and whoever sends us one means to end the job."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


class Relay:
    """Passes on the signals that reached us alone. After the job's end it only notes them.

    Ctrl-C and schedulers signal the whole process group, and a second copy could break the job's
    own shutdown. An idle witness process in the group tells the two apart, by dying or not.
    """

    def __init__(self) -> None:
        self.interrupted_ns: int | None = None
        # On the monotonic clock.
        self.terminated_at: float | None = None
        self.signalled_since_end = False
        self._job: int | None = None
        self._queued: list[int] = []
        self._busy = self._ended = False

    def __enter__(self) -> Relay:
        host.hold_standard_streams()
        self._witness = self._new_witness()
        # One that is ignored, as under nohup, must stay ignored for the job to inherit that.
        self._previous = {
            number: signal.signal(number, self._receive)
            for number in RELAYED
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def start(self, job: int) -> None:
        self._job = job
        self._deliver()

    def stop(self) -> None:
        self._job, self._ended = None, True
        if self._witness is not None:
            self._witness.communicate()

    @staticmethod
    def _new_witness() -> subprocess.Popen[bytes] | None:
        try:
            return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        except OSError:
            return None

    def _receive(self, number: int, frame: object) -> None:
        self.signalled_since_end = self._ended
        if number in _INTERRUPTING:
            self.interrupted_ns = time.time_ns()
        if number in _TERMINATING:
            self.terminated_at = self.terminated_at or time.monotonic()
        if number not in self._queued:
            self._queued.append(number)
        self._deliver()

    def _deliver(self) -> None:
        if self._busy:
            return
        self._busy = True
        while self._queued and self._job is not None:
            if not self._witnessed(self._queued[0]):
                with contextlib.suppress(ProcessLookupError, PermissionError):  # as under sudo
                    os.kill(self._job, self._queued[0])
            del self._queued[0]
        self._busy = False

    def _witnessed(self, number: int) -> bool:
        if self._witness is None:
            return False
        try:
            status = self._witness.wait(WITNESS_PATIENCE_S)
        except subprocess.TimeoutExpired:
            return False
        self._witness.communicate()
        self._witness = self._new_witness()
        return status == -number
