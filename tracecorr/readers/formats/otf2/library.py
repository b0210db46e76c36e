"""Runs the OTF2 C library in a process of its own: on bad files it prints, aborts or spins."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracecorr.errors import InputError
from tracecorr.readers.io import confined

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

    def read() -> None:
        try:
            otf2.Config.encoding = _BYTES
            reader = otf2.Reader_Open(os.fsencode(anchor).decode(_BYTES))
            otf2.Reader_SetSerialCollectiveCallbacks(reader)
            work(otf2, reader)
        except otf2.Error as error:
            raise InputError(error.description) from error

    cause = confined.failure(read, size)
    return cause and f"the OTF2 library cannot read it ({cause})"
