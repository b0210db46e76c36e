"""The lengths of each training batch's sequences."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.model import schemas
from tracecorr.readers.formats.recorded.log import BATCH, Records
from tracecorr_collectors import records

_NONE = columns.table(schemas.BATCHES, 0)


def read(rank: int, recorded: Records, step_at: Callable[[Ints, Bools], Ints]) -> pa.Table:
    """From one source, the surest, since several may have seen the same batch."""
    rows = recorded[records.LENGTHS].view(BATCH)
    if not len(rows):
        return _NONE
    source = rows["flags"] & ~np.uint8(records.OPENS)
    step = step_at(rows["time"], source == records.OF_LOG)
    kept = (step != NULL) & (source == source[step != NULL].max(initial=0))
    rows, step = rows[kept], step[kept]
    opens = rows["flags"] & records.OPENS > 0
    # The first record of a batch begins with its padded length and its number of sequences.
    used = np.arange(records.BATCH_DIMENSIONS) < rows["dimensions"][:, None]
    used[opens, :2] = False
    batch = np.repeat(np.cumsum(opens) - 1, used.sum(axis=1))
    padded, count = rows["shape"][opens, :2].astype(np.int64).T
    whole = (np.bincount(batch + 1, minlength=len(count) + 1)[1:] == count) & (count > 0)
    return columns.table(
        schemas.BATCHES,
        int(whole.sum()),
        rank=rank,
        step=step[opens][whole],
        padded_length=padded[whole],
        lengths=columns.lists(count[whole], rows["shape"][used][pick(whole, batch, False)]),
    )
