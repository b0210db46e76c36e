"""The hidden folder through which a launch's agents and its wrapper talk while the job is stuck."""

from __future__ import annotations

import contextlib
import enum
import os
import shutil
from pathlib import Path

from . import host, records
from .settings import Settings

_FOLDER, _ALARM, _KILL = ".hang-", ".alarm", "kill"


class Stage(enum.IntEnum):
    """How far a silence has come."""

    NONE = 0
    # Half of the job's own timeout has passed. That is worth a report, but never a kill.
    EARLY = 1
    # The user's --hang-timeout or --startup-timeout has passed, but a rank is in a checkpoint.
    SAVING = 2
    # It has passed, and so has the longer wait for a checkpoint.
    FULL = 3


class Alarms:
    def __init__(self, settings: Settings) -> None:
        self._folder = Path(settings.folder, _FOLDER + settings.launch)

    def sound(self, agent: str, stage: Stage) -> None:
        """An earlier stage's alarm goes on sounding, as the silence is still the same."""
        for each in (Stage.EARLY, Stage.SAVING, Stage.FULL):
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
        """Keeps the excerpt of a log, and gives the name to withdraw it by."""
        name = os.path.basename(name)
        self._write(name, log)
        return name

    def shared(self) -> list[Path]:
        return self._files(records.LOG_SUFFIX)

    def shared_by_all(self) -> list[Path]:
        """With those of other launches that use the same run folder. Ours come last."""
        return [*self._folder.parent.glob(f"{_FOLDER}*/*{records.LOG_SUFFIX}"), *self.shared()]

    def overdue(self) -> bool:
        """Whether every alarm has come to the last stage."""
        agents = {file.name.rsplit(".", 2)[0] for file in self._files(_ALARM)}
        return 0 < len(agents) == len(self._files(f".{Stage.FULL.name.lower()}{_ALARM}"))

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
            host.write_whole(str(self._folder / name), content)
