"""The hidden folder in which a job's owner leaves questions, and its agents their answers.

A folder reaches hosts that no port does, and the file system says who wrote in it. Anyone may be
able to write in the run folder itself, so all that happens goes through a checked descriptor.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import stat
from typing import Any, Iterator

FOLDER, QUESTION = ".questions", "question"
ABANDONED_S = 600
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY


class NotPrivateError(PermissionError):
    def __init__(self) -> None:
        super().__init__(errno.EPERM, "it is not private to the job's owner")


class Questions:
    """Each question has a folder of its own, so that a late answer finds nowhere to go."""

    def __init__(self, run: str, owner: int) -> None:
        self._run, self._owner = run, owner

    def pose(self, content: dict[str, Any]) -> str:
        """Gives the question's name."""
        name = os.urandom(8).hex()
        while True:
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.join(self._run, FOLDER), 0o700)
            # Another asker may just have tidied the folder away.
            with contextlib.suppress(FileNotFoundError), self._opened() as folder:
                os.mkdir(name, 0o700, dir_fd=folder)
                break
        self.write(name, QUESTION, content)
        self._tidy(name)
        return name

    def withdraw(self, question: str | None) -> None:
        """The folder goes with its last question."""
        # An answer may arrive between the listing and the end.
        for _ in range(3 if question else 0):
            with contextlib.suppress(OSError), self._opened(question) as own:
                for name in os.listdir(own):
                    os.unlink(name, dir_fd=own)
                with self._opened() as folder:
                    os.rmdir(str(question), dir_fd=folder)
        with contextlib.suppress(OSError):
            os.rmdir(os.path.join(self._run, FOLDER))

    def names(self, question: str | None = None) -> list[str]:
        """Of the questions, or of the files of one."""
        with self._opened(question) as folder:
            return [name for name in os.listdir(folder) if not name.startswith(".")]

    def read(self, question: str, name: str) -> bytes:
        with self._opened(question) as folder:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder)
        with open(descriptor, "rb") as file:
            return file.read()

    def write(self, question: str, name: str, content: dict[str, Any]) -> None:
        draft = f".{os.urandom(4).hex()}"
        with self._opened(question) as folder:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600, dir_fd=folder), "w") as file:
                file.write(json.dumps(content, separators=(",", ":")))
            os.rename(draft, os.path.basename(name), src_dir_fd=folder, dst_dir_fd=folder)

    def _tidy(self, newest: str) -> None:
        """An asker that is killed leaves its question. Only the file server's clock is read."""
        with contextlib.suppress(OSError), self._opened() as folder:
            times = {name: os.lstat(name, dir_fd=folder).st_mtime for name in os.listdir(folder)}
            for name in (name for name in times if times[name] < times[newest] - ABANDONED_S):
                self.withdraw(name)

    @contextlib.contextmanager
    def _opened(self, question: str | None = None) -> Iterator[int]:
        with contextlib.ExitStack() as held:
            # Opening each level makes NFS ask its server, and not trust that a name was missing.
            folder = os.open(self._run, _DIRECTORY)
            held.callback(os.close, folder)
            for name in filter(None, (FOLDER, question)):
                if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
                    raise NotPrivateError
                folder = os.open(name, _DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                held.callback(os.close, folder)
                found = os.fstat(folder)
                if found.st_uid != self._owner or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                    raise NotPrivateError
            yield folder
