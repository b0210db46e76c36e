"""The real and padded lengths of a batch's sequences. A tensor on a GPU is never read."""

from __future__ import annotations

import os
from collections.abc import Mapping
from threading import get_ident
from typing import Any

import torch
from torch.nn.utils import rnn

from .. import records
from ..guard import Guard
from ..loop import Loop, host_lengths
from .wrapping import around

MASK = "attention_mask"
LENGTHS = ("lengths", "input_lengths", "seq_lens")


class Lengths:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        # A batch's labels are padded too, and each layer may pack again. The first call counts.
        self._seen: set[int] = set()
        os.register_at_fork(after_in_child=self._seen.clear)

    def patch(self, guard: Guard) -> None:
        for name, hook in (
            ("pad_sequence", self._padding),
            ("pack_padded_sequence", self._packing),
        ):
            original = getattr(rnn, name)
            probe: Any = around(original, guard(hook))
            probe.__prepare_scriptable__ = lambda original=original: original
            setattr(rnn, name, probe)

    def next_batch(self) -> None:
        self._seen.clear()

    def of_batch(self, time: int, batch: Any) -> None:
        """A loader's batch, or a model's keywords."""
        for part in (*batch[:3], *batch[3:][-1:]) if type(batch) in (tuple, list) else [batch]:
            if type(part) is rnn.PackedSequence and self._is_first(records.OF_PACKING):
                sizes = part.batch_sizes.tolist()
                ending = (now - then for now, then in zip(sizes, [*sizes[1:], 0]))
                lengths = [at + 1 for at, count in enumerate(ending) for _ in range(count)]
                self._loop.lengths(time, lengths, len(sizes), records.OF_PACKING)
            elif isinstance(part, Mapping):
                self._of_mapping(time, part)

    def _of_mapping(self, time: int, batch: Mapping[Any, Any]) -> None:
        if MASK in batch:
            mask = batch[MASK]
            # A float mask may be additive.
            plain = type(mask) is torch.Tensor and mask.is_cpu and not mask.is_floating_point()
            if plain and mask.dim() == 2 and self._is_first(records.OF_MASK):
                lengths = mask.count_nonzero(1).tolist()
                self._loop.lengths(time, lengths, mask.size(1), records.OF_MASK)
        for name in (name for name in LENGTHS if name in batch):
            if (lengths := host_lengths(batch[name])) and self._is_first(records.OF_PADDING):
                self._loop.lengths(time, lengths, max(lengths), records.OF_PADDING)

    def _is_first(self, source: int) -> bool:
        first = source not in self._seen and get_ident() == self._loop.thread
        if first:
            self._seen.add(source)
        return first

    def _padding(self, now: int, args: Any, kwargs: Any) -> None:
        sequences = args[0] if args else kwargs.get("sequences")
        plain = type(sequences) in (list, tuple) and not torch._C._is_tracing()
        plain = plain and all(type(each) is torch.Tensor and each.dim() for each in sequences)
        if plain and sequences and self._is_first(records.OF_PADDING):
            lengths = [each.size(0) for each in sequences]
            self._loop.lengths(now, lengths, max(lengths), records.OF_PADDING)

    def _packing(self, now: int, args: Any, kwargs: Any) -> None:
        given = dict(zip(("input", "lengths", "batch_first"), args), **kwargs)
        padded = given.get("input")
        if torch._C._is_tracing() or type(padded) is not torch.Tensor or padded.dim() < 2:
            return
        if (lengths := host_lengths(given.get("lengths"))) and self._is_first(records.OF_PACKING):
            width = padded.size(1 if given.get("batch_first") else 0)
            self._loop.lengths(now, lengths, width, records.OF_PACKING)
