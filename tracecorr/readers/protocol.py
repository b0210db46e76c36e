"""What a format's module provides. Its functions are the methods below, without `self`."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol, cast, runtime_checkable

from tracecorr.model.run import Run
from tracecorr.readers.source import Source


class Reader(Protocol):
    def recognise(self, path: Path) -> bool:
        """Every file of the input is asked about, so this looks only at its first bytes."""

    def read(self, files: Sequence[Path], source: Source) -> Run:
        """Raises InputError, with the file and the cause, if the files cannot be used."""


@runtime_checkable
class JoiningReader(Reader, Protocol):
    def add(self, run: Run, files: Sequence[Path], source: Source) -> Run:
        """Joins the files to a job that another format gave."""


@runtime_checkable
class ClaimingReader(Reader, Protocol):
    def claim(self, own: Sequence[Path], others: Sequence[Path]) -> list[Path]:
        """The files to read, of those that it recognised and those that other formats did."""


@dataclass(frozen=True)
class Format:
    """`options` are the fields of Source that mean nothing without this format."""

    folder: str
    name: str
    options: tuple[str, ...] = ()

    @cached_property
    def reader(self) -> Reader:
        # Late, since most inputs need few of the readers' libraries.
        return cast(Reader, importlib.import_module(f"{__package__}.formats.{self.folder}"))
