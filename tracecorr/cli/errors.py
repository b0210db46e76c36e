"""How a process of ours ends when it fails. Status 1 is kept for a gate that tripped."""

from __future__ import annotations

import atexit
import codecs
import contextlib
import io
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

from tracecorr.errors import InputError, memory
from tracecorr.text.wording import printable

FAILED = 2
# Under these the libraries cannot load, and OpenBLAS says so by exiting with 1 itself.
LEAST_BYTES = {"ulimit -v": 256 << 20, "ulimit -d": 112 << 20}
# Another Ctrl-C within this time would only cut short the cleaning up after the first.
CLEANING_S = 1.0


@contextlib.contextmanager
def handled() -> Iterator[None]:
    """Around all that a process does: any failure becomes a message and a SystemExit."""
    _print_any_text()
    last = contextlib.ExitStack()
    atexit.register(last.close)  # it runs after those that are registered later
    with _interrupts() as interrupts:
        try:
            yield
        except SystemExit as error:
            # Typer and Rich turn some failures into status 1.
            causes = (e for e in memory.causes(error) if isinstance(e, BrokenPipeError | EOFError))
            if error.code == 1 and (cause := next(causes, None)):
                sys.exit(_told(cause))
            raise
        except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001 - Python would exit with 1
            if memory.exhausted(error):  # Arrow may then hang or abort as it unloads
                last.callback(os._exit, FAILED)
            # A library that is interrupted while it loads raises something else.
            sys.exit(_told(KeyboardInterrupt() if interrupts else error))


def require_room() -> None:
    """Call it before the analysis is imported."""
    if any(size < LEAST_BYTES[name] for name, size in memory.limits().items()):
        raise MemoryError


def _told(error: BaseException) -> int:
    """Says what happened, and gives the exit status."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    if isinstance(error, BrokenPipeError):
        return 128 + signal.SIGPIPE
    with contextlib.suppress(Exception):  # stderr may be closed, or memory still short
        sys.stderr.write(f"{_message(error)}\n")
        sys.stderr.flush()
    return FAILED


def _message(error: BaseException) -> str:
    if memory.exhausted(error):
        for each in memory.causes(error):
            traceback.clear_frames(each.__traceback__)  # they hold what filled the memory
        where = f" while reading {error}" if isinstance(error, memory.ReadingError) else ""
        limits = [f"`{name}` is {size >> 20:,} MiB" for name, size in memory.limits().items()]
        why = f" ({', '.join(limits)})" if limits else ""
        return printable(
            f"tracecorr: out of memory{where}{why}. Run it with more, as in "
            "`srun --mem=64G tracecorr ...`, or give it fewer steps or files"
        )
    if isinstance(error, InputError):
        return f"tracecorr: {printable(str(error))}"
    return "".join(traceback.format_exception(error)) + "tracecorr: stopped by the error above"


@contextlib.contextmanager
def _interrupts() -> Iterator[list[float]]:
    """The times at which Ctrl-C took effect."""
    times: list[float] = []

    def interrupt(*_: object) -> None:
        if not times or time.monotonic() > times[-1] + CLEANING_S:
            times.append(time.monotonic())
            raise KeyboardInterrupt

    main = threading.current_thread() is threading.main_thread()
    if main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield times
    finally:
        if signal.getsignal(signal.SIGINT) is interrupt:  # Python's own would print a traceback
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def _print_any_text() -> None:
    codecs.register_error("tracecorr", _escape)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="tracecorr")


def _escape(error: Any) -> tuple[str | bytes, int]:
    """A path gets its own bytes back, so that it can be pasted. Other text is escaped."""
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)
