"""Whether a hang is plain from the agents' notes alone, for when the diagnosis cannot run."""

from __future__ import annotations

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from tracecorr_collectors import records

# With these, ranks may advance without making records.
PARTLY_BLIND = ("probe_off", "mpi_unseen")


def is_hung(excerpts: Sequence[Path], processes: Sequence[psutil.Process]) -> bool:
    """Every rank is there and silent, and the command runs no other. Any doubt says no."""
    try:
        logs = [_notes(file) for file in excerpts]
        held = {os.path.basename(file.path) for each in processes for file in each.open_files()}
    except (OSError, ValueError, psutil.Error):
        return False
    ranks = [log for log in logs if "agent_of" not in log["process"][0]]
    dumps = [rank for log in logs for note in log["stacks"][-1:] for rank in note["ranks"]]
    unheard = {name for name in held if name.endswith(records.LOG_SUFFIX)}
    unheard -= {file.name for file in excerpts}
    return (
        len(dumps) == len(ranks) > 0
        and all(count >= size for (_, size), count in Counter(map(_job, ranks)).items())
        and not unheard
        and not all(dump["state"] in ("T", "t") for dump in dumps)
        and not any(note["code"] in PARTLY_BLIND for log in ranks for note in log["warning"])
    )


def _notes(excerpt: Path) -> dict[str, list[dict[str, Any]]]:
    content, width = excerpt.read_bytes(), records.RECORD_SIZE
    kinds = content[width - 1 :: width]
    notes = defaultdict(list)
    for found in re.finditer(b"%c*%c" % (records.TEXT, records.NOTE), kinds):
        pieces = (content[at * width : (at + 1) * width - 1] for at in range(*found.span()))
        note = json.loads(b"".join(pieces))
        notes[note["note"]].append(note)
    return notes


def _job(log: dict[str, list[dict[str, Any]]]) -> tuple[str | None, int]:
    """Its name and size."""
    if log["joined"]:
        return log["joined"][-1]["job"], log["joined"][-1]["world_size"]
    return None, records.claimed_size(log["process"][0]["environment"])
