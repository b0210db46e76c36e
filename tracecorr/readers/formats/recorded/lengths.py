"""The lengths of each training batch's sequences."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Ints
from tracecorr.arrays.grouping import group_max, pick
from tracecorr.model import schemas
from tracecorr.readers.formats.recorded.log import BATCH, Records
from tracecorr.readers.formats.recorded.timelines import Timelines
from tracecorr_collectors import records

_NONE = columns.table(schemas.BATCHES, 0)


def read(
    lines: Timelines, recorded: Records, numbers: Ints, step_at: Callable[[Ints, Bools], Ints]
) -> tuple[pa.Table, Ints]:
    """The table, and each batch's step. `step_at` too gives indices into the steps' `numbers`.

    A rank's are from one source, the surest, since several may have seen the same batch.
    """
    rows = recorded[records.LENGTHS].view(BATCH)
    if not len(rows):
        return _NONE, numbers[:0]
    source, owner = (rows["flags"] & ~np.uint8(records.OPENS)).astype(np.int64), lines.owner(rows)
    step = step_at(rows["time"], source == records.OF_LOG)
    surest = group_max(owner[step >= 0], source[step >= 0], lines.size)
    kept = (step >= 0) & (source == surest[owner])
    rows, step, owner = rows[kept], step[kept], owner[kept]
    opens = rows["flags"] & records.OPENS > 0
    # The first record of a batch begins with its padded length and its number of sequences.
    used = np.arange(records.BATCH_DIMENSIONS) < rows["dimensions"][:, None]
    used[opens, :2] = False
    batch = np.cumsum(opens) - 1
    batch = np.repeat(np.where(pick(owner[opens], batch) == owner, batch, -1), used.sum(axis=1))
    padded, count = rows["shape"][opens, :2].astype(np.int64).T
    whole = (np.bincount(batch + 1, minlength=len(count) + 1)[1:] == count) & (count > 0)
    table = columns.table(
        schemas.BATCHES,
        int(whole.sum()),
        rank=lines.rank(owner[opens][whole]),
        step=numbers[step[opens][whole]],
        padded_length=padded[whole],
        lengths=columns.lists(count[whole], rows["shape"][used][pick(whole, batch, False)]),
    )
    return table, step[opens][whole]
