"""What is known of a rank's GPU memory at the moment when an allocation failed. Sizes are bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

Shape = tuple[int, ...]


class Batches(NamedTuple):
    """The largest batch of the failing step, of the last, and of all before; () if none."""

    current: Shape = ()
    last: Shape = ()
    largest: Shape = ()
    # The elements of a step's largest batch, before those two steps.
    mean: float = 0


class FailedAllocation(NamedTuple):
    """None stands for whatever the error does not say."""

    request: float | None = None
    capacity: float | None = None
    free: float | None = None
    # The job's own cap.
    allowed: float | None = None
    allocated: float | None = None
    # Reserved by the allocator, and in no tensor.
    cached: float | None = None
    # What each of the GPU's other processes holds, by pid.
    others: Sequence[tuple[int, float]] = ()
    # How many steps the rank had ended, and how many batches it had begun.
    steps: int | None = None
    batches: int = 0
    # What was allocated at the end of some steps, from the first on.
    levels: Sequence[tuple[int, float]] = ()
    shapes: Batches = Batches()
    # Their one dimension is the padded length.
    lengths: Batches = Batches()
