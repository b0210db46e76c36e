"""What the app and the HTML report show: the pages of one job, or those of a comparison."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any

from tracecorr_dashboards.view import View


class Site(abc.ABC):
    name: str
    # By page, with the one that opens first.
    titles: Mapping[str, str]
    # For a site that changes: a number that grows when it does, and why it could not be read.
    version = 0
    problem: str | None = None
    status = "unknown"
    follows = False

    @abc.abstractmethod
    def build(self, page: str, view: View) -> list[Any]: ...

    def refresh(self) -> None:
        return None
