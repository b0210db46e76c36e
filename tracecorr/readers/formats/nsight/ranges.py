"""What the names of NVTX ranges mean. Nothing fixes them, so these are the common habits."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr.arrays.intervals import Intervals
from tracecorr.readers.profiles import vocabulary
from tracecorr.readers.profiles.events import Events
from tracecorr.readers.profiles.vocabulary import Kind, Role

# A bare "step" may be the optimizer's, and a bare "batch" its loading. Steps cover this much time.
LEAST_COVER = 0.5

# torch's emit_nvtx appends these to an operator's name, in this order.
_SUFFIXES = (", seq = ", ", op_id = ", ", sizes = ")
_STEP = re.compile(
    r"(?i)\W*(?:\[pl\]\[profile\])?(?:run[ _])?(?:profiler|global|train(?:ing)?|time)?[ _./:-]?"
    r"(?:step|iter(?:ation)?|batch)(?:[ _#:=(\[-]*(?P<number>\d{1,15})(?:/\d+)?)?\W*"
)
_PHASES = re.compile(
    r"(?i)\W*(?:train(?:ing)?[ _./:-]|model[ _.])?(?:"
    r"(?P<DATA>(?:get|load|next|fetch)[ _-]?(?:batch|data)|batch-generator|data[ _-]?fetch)"
    r"|(?P<FORWARD>(?:fwd|forward)(?:[ _-](?:pass|step|compute))?)"
    r"|(?P<BACKWARD>(?:loss\.)?(?:bwd|backward)(?:[ _-](?:pass|step|compute))?)"
    r"|(?P<OPTIMIZER>opt(?:im|imizer)?(?:[ _.-](?:step|update))?)"
    r")(?:[ _#:-]*\d+)?\W*"
)


def shortened(column: str) -> str:
    """SQL that cuts an operator's name after its first suffix, before the unique numbers."""
    cases = (
        f"WHEN instr({column}, '{suffix}') "
        f"THEN substr({column}, 1, instr({column}, '{suffix}') + {len(suffix) - 1})"
        for suffix in _SUFFIXES
    )
    return f"CASE {' '.join(cases)} ELSE {column} END"


def meaning(text: str) -> tuple[str, Kind, Role, bool]:
    """A range's name, kind and role, and whether autograd numbered it. Steps are only possible."""
    suffix = next((suffix for suffix in _SUFFIXES if suffix in text), None)
    name = text.partition(suffix)[0] if suffix else text
    role = vocabulary.role(name)
    if _STEP.fullmatch(name[:200]):
        role = Role.STEP
    elif phase := _PHASES.fullmatch(name[:200]):
        role = Role[str(phase.lastgroup)]
    elif role in (Role.DETAILS, Role.MARK):  # their content is in the profiler's traces only
        role = Role.NONE
    marks = Role.STEP <= role <= Role.OPTIMIZER or role == Role.BACKEND
    kind = Kind.OPERATOR if suffix and not marks else Kind.ANNOTATION
    return name, kind, role, suffix == _SUFFIXES[0]


def with_steps_chosen(candidates: Events, names: Sequence[str]) -> Events:
    """Of the ranges that are named like steps, those of one name are, and get their numbers."""
    events = candidates[np.argsort(candidates["start"], kind="stable")]
    events["role"] = Role.NONE
    families: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for row, code in enumerate(events["name"].tolist()):
        found = _STEP.fullmatch(names[code][:200])
        number = int(found["number"]) if found and found["number"] else -1
        families[re.sub(r"\d+", "", names[code])].append((row, number))

    def merit(rows: Ints) -> tuple[bool, bool, int]:
        bare = re.fullmatch(r"(?i)\W*(step|batch)\W*", names[events["name"][rows[0]]])
        covered = Intervals.union(events["start"][rows], events["end"][rows])
        span = events["end"][rows].max() - events["start"][rows].min()
        return not bare or covered.total() >= LEAST_COVER * span, len(rows) > 1, covered.total()

    listed = [np.array(family).T for family in families.values()]
    if listed:
        rows, numbers = max(listed, key=lambda family: merit(family[0]))
        if merit(rows)[0]:
            # Each of a process's threads may mark the same step.
            reach = np.maximum.accumulate(events["end"][rows])
            middle = events["start"][rows] + (events["end"] - events["start"])[rows] // 2
            apart = np.append(True, middle[1:] >= reach[:-1])
            rows, numbers = rows[apart], numbers[apart]
            rising = numbers[0] >= 0 and (np.diff(numbers) > 0).all()  # not so across epochs
            events["role"][rows] = Role.STEP
            events["seq"][rows] = numbers if rising else np.arange(len(rows))
    return events
