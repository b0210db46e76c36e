"""How many workers a DataLoader has, and the time that persistent ones would save.

That is the time to start a pass and to stop its workers, less what any pass begins with: drawing
the sampler's order, and making one batch. Only a worker knows how long a batch takes, so forked
workers leave that in a page of shared memory. For spawned ones it counts as nothing.
"""

from __future__ import annotations

import functools
import mmap
import multiprocessing
import os
import struct
import sys
import weakref
from threading import get_ident
from typing import Any

import torch

from ..guard import Guard
from ..loop import Loop
from .wrapping import Hook, around

BATCH_NS = struct.Struct("q")


class Start:
    """A pass whose new workers have `batches` first batches to give. Of the wait for them,
    `unavoidable_ns` is not yet counted off."""

    def __init__(self, batches: int, unavoidable_ns: int) -> None:
        self.batches, self.unavoidable_ns = batches, unavoidable_ns


class Workers:
    def __init__(self, loop: Loop, guard: Guard) -> None:
        self._loop, self._guard = loop, guard
        self._count, self._restart = map(
            loop.recorder.name, ("loader_workers", "worker_restart_ns")
        )
        # By the id of the loader; and by the type of data set, where the loader is gone.
        self._pages: dict[int, mmap.mmap] = {}
        self._left: dict[type, mmap.mmap] = {}
        self._forking: mmap.mmap | None = None
        self._reset_ns = self._offered = 0
        # By the id of the iterator.
        self.starting: dict[int, Start] = {}

    def patch(self, enter_data: Hook, leave_data: Hook) -> None:
        """The two hooks open and close a `data` phase."""
        guard, loader = self._guard, torch.utils.data.DataLoader
        kind: Any = torch.utils.data.dataloader._MultiProcessingDataLoaderIter
        loader.__iter__ = around(loader.__iter__, guard(self._before_pass), guard(self._after_pass))  # type: ignore[method-assign]
        kind._reset = around(kind._reset, guard(_now), guard(self._after_reset))
        stop, finalizing = kind._shutdown_workers, sys.is_finalizing
        timed = around(stop, guard(self._before_stop), guard(self._after_stop))
        # A loop that is left by `break` stops its workers outside any fetch.
        timed = around(timed, enter_data, leave_data)

        @functools.wraps(stop)
        def tracecorr_probe(iterator: Any) -> Any:
            # An iterator may outlive our modules' globals.
            idle = finalizing() or getattr(iterator, "_shutdown", True)
            return (stop if idle or not self._loop.recorder.opened else timed)(iterator)

        kind._shutdown_workers = tracecorr_probe
        if self._loop.recorder.settings.stack_hz:
            kinds: Any = torch.utils.data.dataloader._DatasetKind
            kinds.create_fetcher = staticmethod(around(kinds.create_fetcher, guard(self._offer)))
        os.register_at_fork(after_in_child=functools.partial(guard.attempt, self._in_child))

    def _offer(self, now: int, args: Any, kwargs: Any) -> None:
        """In a worker, however it was started: lets the agent sample its stack."""
        if torch.utils.data.get_worker_info() is not None and self._offered != os.getpid():
            self._offered, rank = os.getpid(), multiprocessing.parent_process()
            if rank is not None and rank.pid is not None:
                self._loop.lifeline.offer.as_worker(rank.pid)

    def _before_pass(self, now: int, args: Any, kwargs: Any) -> tuple[int, Start | None] | None:
        loader = args[0]
        if loader.num_workers and self._loop.recorder.settings.stack_hz:
            self._loop.lifeline.offer.workers()
        if get_ident() != self._loop.thread:
            return None
        self._loop.metric(now, self._count, loader.num_workers)
        if not loader.num_workers or (loader.persistent_workers and loader._iterator is not None):
            return None
        page = self._pages.get(id(loader))
        if page is None:
            page = self._left.pop(type(loader.dataset), None)
            self._pages[id(loader)] = mmap.mmap(-1, BATCH_NS.size) if page is None else page
            weakref.finalize(loader, self._forget, id(loader), type(loader.dataset))
        self._forking = self._pages[id(loader)]
        # Workers must start once.
        return now, None if page is None else Start(loader.num_workers, *BATCH_NS.unpack(page))

    def _forget(self, loader: int, dataset: type) -> None:
        """A loader that is made anew for each pass restarts its workers too."""
        self._left[dataset] = self._pages.pop(loader)

    def _after_reset(self, now: int, began: int, result: Any, returned: bool) -> None:
        self._reset_ns = now - began

    def _after_pass(self, now: int, token: Any, iterator: Any, returned: bool) -> None:
        began, start = token
        self._forking = None
        if returned and start is not None:
            start.unavoidable_ns += self._reset_ns
            self.starting[id(iterator)] = start
            self._waited(start, began, now)

    def fetched(self, now: int, iterator: int, began: int) -> None:
        start = self.starting.get(iterator)
        if start is not None:
            self._waited(start, began, now)
            start.batches -= 1
            if not start.batches:
                del self.starting[iterator]

    def _waited(self, start: Start, began: int, now: int) -> None:
        saved = now - began - start.unavoidable_ns
        start.unavoidable_ns = max(-saved, 0)
        if saved > 0:
            self._loop.metric(began, self._restart, saved)

    def _before_stop(self, now: int, args: Any, kwargs: Any) -> int | None:
        self.starting.pop(id(args[0]), None)
        return now if get_ident() == self._loop.thread else None

    def _after_stop(self, now: int, began: int, result: Any, returned: bool) -> None:
        self._loop.metric(began, self._restart, now - began)

    def _in_child(self) -> None:
        page, self._forking = self._forking, None
        if page is not None:
            _BatchTimer(page, self._guard)


class _BatchTimer:
    """In a worker: how long the first batch of a pass would take if the worker were not new."""

    def __init__(self, page: mmap.mmap, guard: Guard) -> None:
        self._page, self._batches, self._total_ns = page, 0, 0
        fetchers: Any = torch.utils.data._utils.fetch
        indexed, streamed = fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher
        indexed.fetch = around(indexed.fetch, guard(_now), guard(self._after_indexed))
        streamed.__init__ = around(streamed.__init__, guard(_now), guard(self._after_opening))
        streamed.fetch = around(streamed.fetch, guard(_now), guard(self._after_streamed))

    def _after_indexed(self, now: int, began: int, batch: Any, returned: bool) -> None:
        # The first may open files or fill a cache, which a persistent worker does only once.
        self._total_ns = now - began + (self._total_ns if self._batches > 1 else 0)
        BATCH_NS.pack_into(self._page, 0, self._total_ns // max(self._batches, 1))
        self._batches += 1

    def _after_opening(self, now: int, began: int, result: Any, returned: bool) -> None:
        self._total_ns = now - began

    def _after_streamed(self, now: int, began: int, batch: Any, returned: bool) -> None:
        # A stream is opened, and its shuffle buffer filled, in every pass.
        if not self._batches:
            BATCH_NS.pack_into(self._page, 0, self._total_ns + now - began)
        self._batches += 1


def _now(now: int, args: Any, kwargs: Any) -> int:
    return now
