from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from tracecorr.model.run import groups_table
from tracecorr.readers.io import limits


class Groups:
    """Gives each group of the job one name. Disjoint groups can share a name in torch."""

    def __init__(self, where: Path) -> None:
        self._where, self._size = where, 0
        self._members: dict[str, Sequence[int]] = {}
        self._names: dict[tuple[str, Sequence[int]], str] = {}

    def name(self, given: str, members: Sequence[int] | None) -> str | None:
        """None if the members are not known."""
        if not members:
            return None
        key = given, members if isinstance(members, range) else tuple(members)
        if key not in self._names:
            self._size += len(members)
            limits.check_members(self._where, self._size)
            known = self._members.get(given)
            same = known is None or (len(known) == len(members) and list(known) == list(members))
            self._names[key] = given if same else f"{given}@{len(self._names)}"
            self._members[self._names[key]] = members
        return self._names[key]

    def table(self) -> pa.Table:
        return groups_table(self._members)
