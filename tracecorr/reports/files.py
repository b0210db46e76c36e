from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tracecorr.errors import InputError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all, so a failure keeps the one that was there."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".tracecorr-{os.urandom(4).hex()}.partial")
        try:
            with partial.open("wb") as file:
                with contextlib.suppress(OSError):  # a file that was made private stays so
                    shutil.copymode(target, partial)
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror or error})") from error
