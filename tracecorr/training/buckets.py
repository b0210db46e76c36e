"""A batch sampler that wastes little on padding."""

from __future__ import annotations

import bisect
import itertools
import random
import sys
from collections.abc import Iterator, Sequence


class BucketSampler:
    """Gives all ranks batches of like length in each step. Pass it as a loader's `batch_sampler`.

    `buckets` is how many, with equal tokens, or the longest length in each but the last, as
    `tracecorr whatif --buckets` prints them. Each epoch holds every sample once, and all ranks get
    the same number of batches; samples repeat only if there are too few to give each batch one.
    Call `set_epoch` before each epoch, as with DistributedSampler.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        batch_size: int,
        buckets: int | Sequence[int] = 8,
        *,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
    ) -> None:
        group = sys.modules.get("torch.distributed")
        joined = group is not None and group.is_available() and group.is_initialized()
        if num_replicas is None:
            num_replicas = group.get_world_size() if group and joined else 1
        if rank is None:
            if num_replicas > 1 and not joined:
                raise ValueError("without a process group, num_replicas needs a rank")
            rank = group.get_rank() if group and num_replicas > 1 else 0
        if batch_size < 1 or not 0 <= rank < num_replicas:
            raise ValueError("batch_size must be 1 or more, and rank from 0 to num_replicas - 1")
        self._lengths = [int(length) for length in lengths]
        self._batch_size, self._ranks, self._rank = batch_size, num_replicas, rank
        self._seed, self._epoch = seed, 0
        if isinstance(buckets, int):
            if buckets < 1:
                raise ValueError("there must be at least one bucket")
            ordered, count = sorted(self._lengths), min(buckets, len(self._lengths))
            tokens = list(itertools.accumulate(ordered))
            shares = (tokens[-1] * at / count for at in range(1, count))
            buckets = [ordered[bisect.bisect_left(tokens, share)] for share in shares]
        self._bounds = sorted(buckets)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return -(-len(self._lengths) // (self._batch_size * self._ranks))

    def __iter__(self) -> Iterator[list[int]]:
        seed = f"{self._seed} {self._epoch}"
        for step in steps(self._lengths, self._bounds, self._batch_size, self._ranks, seed):
            yield step[self._rank :: self._ranks]


def steps(
    lengths: Sequence[int], bounds: Sequence[int], batch_size: int, ranks: int, seed: str
) -> list[list[int]]:
    """Each step's samples, longest first, so that dealing them out in turn evens the ranks."""
    shuffler, order = random.Random(seed), list(range(len(lengths)))
    shuffler.shuffle(order)
    # What does not fill a step in one bucket goes with the next.
    order.sort(key=lambda sample: bisect.bisect_left(bounds, lengths[sample]))
    size = batch_size * ranks
    found = [order[first : first + size] for first in range(0, len(order), size)]
    if found and (short := ranks - len(found[-1])) > 0:
        if len(found) > 1 and batch_size > 1:
            found[-1] += [found[-2].pop() for _ in range(short)]
        else:
            found[-1] += [order[-1 - at % len(order)] for at in range(short)]
    shuffler.shuffle(found)
    return [sorted(step, key=lambda sample: -lengths[sample]) for step in found]
