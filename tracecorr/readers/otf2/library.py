"""Runs the OTF2 C library in a process of its own: on bad files it prints, aborts or spins."""

from __future__ import annotations

import os
import resource
import signal
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracecorr.model.errors import InputError
from tracecorr_collectors.launch import tie_to_parent

# Far beyond what reading takes, so that only a loop without end meets it.
LEAST_CPU_S, CPU_S_PER_MB = 10, 3
# It decodes any byte, and so lets `text` replace the invalid ones instead of the binding failing.
_BYTES = "latin-1"


def binding(where: Path) -> Any:
    """The low-level one. The `otf2` module is slower, and refuses EZTrace's definitions."""
    try:
        import _otf2
    except (ImportError, OSError) as error:
        raise InputError(
            f"{where}: reading OTF2 needs the otf2 extra: pip install 'tracecorr[otf2]' ({error})"
        ) from error
    return _otf2


def text(value: str | None) -> str:
    return (value or "").encode(_BYTES).decode(errors="replace")


def listen(otf2: Any, kind: str, callbacks: dict[str, Callable[..., None]]) -> Any:
    """The callbacks must outlive the reading. An older library lacks the newer records."""
    handle = getattr(otf2, f"{kind}ReaderCallbacks_New")()
    for record, callback in callbacks.items():
        if register := getattr(otf2, f"{kind}ReaderCallbacks_Set{record}Callback", None):
            register(handle, callback)
    return handle


def isolated(anchor: Path, size: int, work: Callable[[Any, Any], None]) -> str | None:
    """Calls `work(binding, reader)`, which leaves its result in files. Returns why it failed."""
    otf2 = binding(anchor)
    ours, theirs = os.pipe()
    with warnings.catch_warnings():  # the child takes no lock that another thread may hold
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            _confine(LEAST_CPU_S + CPU_S_PER_MB * (size >> 20))
            otf2.Config.encoding = _BYTES
            reader = otf2.Reader_Open(os.fsencode(anchor).decode(_BYTES))
            otf2.Reader_SetSerialCollectiveCallbacks(reader)
            work(otf2, reader)
            os._exit(0)
        except Exception as error:  # noqa: BLE001 - the parent reports it
            cause = getattr(error, "description", None) or str(error) or repr(error)
            os.write(theirs, cause.encode(errors="replace")[:500])
        finally:
            os._exit(1)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as pipe:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os.set_blocking(ours, False)  # another thread's child may have inherited the other end
        cause = (pipe.read(500) or b"").decode(errors="replace")
    if status < 0:
        return f"the OTF2 library crashed on it ({signal.strsignal(-status)})"
    return f"the OTF2 library cannot read it ({cause})" if status else None


def _confine(cpu_s: int) -> None:
    tie_to_parent()
    for each in (signal.SIGTERM, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS):
        signal.signal(each, signal.SIG_DFL)
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    for limit, value in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, cpu_s)):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(
            limit, (value if hard == resource.RLIM_INFINITY else min(value, hard), hard)
        )
