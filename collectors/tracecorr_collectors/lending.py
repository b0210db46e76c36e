"""Lends `tracecorr`'s calls for training scripts to a job whose environment lacks the package."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from . import __version__

PACKAGE, TRAINING = "tracecorr", "tracecorr.training"


def lend(folder: str) -> None:
    """`folder` holds `tracecorr.training`. We are asked last, so the job's own install wins."""
    if os.path.isdir(folder):
        lender: Any = _Lender(folder)
        sys.meta_path.append(lender)


class _Lender:
    """Loads by location: the folders above hold our NumPy and the like, not the job's."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == PACKAGE:
            loader: Any = self
            return ModuleSpec(name, loader, is_package=True)
        if name.rpartition(".")[0] != PACKAGE or not self._has_lent():
            return None
        if name != TRAINING:
            raise ImportError(_not_lent(name))
        location = os.path.join(self._folder, "__init__.py")
        return importlib.util.spec_from_file_location(name, location)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        training = importlib.import_module(TRAINING)
        vars(module).update(
            {name: getattr(training, name) for name in training.__all__},
            __all__=training.__all__,
            __version__=__version__,
            __getattr__=_refuse,
        )

    def _has_lent(self) -> bool:
        return getattr(sys.modules.get(PACKAGE), "__loader__", None) is self


def _refuse(name: str) -> NoReturn:
    raise AttributeError(_not_lent(f"{PACKAGE}.{name}"))


def _not_lent(name: str) -> str:
    return (
        f"{name} is not among the calls that `tracecorr run` lends to a training script. "
        f"For the rest, install tracecorr for {sys.executable}"
    )
