"""The hidden folder through which a launch's agents and its wrapper talk while the job is stuck."""

from __future__ import annotations

import contextlib
import enum
import os
import shutil
from pathlib import Path

from . import records
from .settings import Settings

_ALARM, _KILL = ".alarm", "kill"


class Stage(enum.IntEnum):
    """How far a silence has come."""

    NONE = 0
    # Half of the job's own timeout has passed. That is worth a report, but never a kill.
    EARLY = 1
    # The user's --hang-timeout or --startup-timeout has passed.
    FULL = 2


class Alarms:
    def __init__(self, settings: Settings) -> None:
        self._folder = Path(settings.folder, f".hang-{settings.launch}")

    def sound(self, agent: str, stage: Stage) -> None:
        """An earlier stage's alarm goes on sounding, as the silence is still the same."""
        for each in (Stage.EARLY, Stage.FULL):
            name = f"{agent}.{each.name.lower()}{_ALARM}"
            if each == stage:
                self._write(name, b"")
            elif each > stage:
                self.withdraw(name)

    def sounding(self) -> set[tuple[str, int]]:
        """It differs from the last call's if an alarm was withdrawn and sounded again."""
        try:
            return {(file.name, file.stat().st_mtime_ns) for file in self._files(_ALARM)}
        except OSError:
            return set()

    def share(self, name: str, log: bytes) -> str:
        """Keeps the excerpt of another host's log, and gives the name to withdraw it by."""
        name = os.path.basename(name)
        self._write(name, log)
        return name

    def shared(self) -> list[Path]:
        return self._files(records.LOG_SUFFIX)

    def withdraw(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self._folder / name).unlink()

    def order_kill(self) -> None:
        self._write(_KILL, b"")

    def kill_ordered(self) -> bool:
        return os.path.exists(self._folder / _KILL)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _files(self, suffix: str) -> list[Path]:
        return sorted(self._folder.glob("*" + suffix))

    def _write(self, name: str, content: bytes) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            partial = self._folder / f"{os.urandom(4).hex()}.partial"
            partial.write_bytes(content)
            partial.replace(self._folder / name)
