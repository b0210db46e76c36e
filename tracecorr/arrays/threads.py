"""NumPy lets go of the GIL on large arrays, so threads can share such work out."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Memory's bandwidth is used up by about this many.
MAX_THREADS = 4


def mapped(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return list(streamed(function, items))


def beside(background: Callable[[], object], function: Callable[[], R]) -> R:
    with ThreadPoolExecutor(1) as pool:
        other, result = pool.submit(background), function()
        other.result()
    return result


def streamed(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """In order, and only a few ahead of whoever takes them."""
    items, count = list(items), min(MAX_THREADS, os.cpu_count() or 1)
    if len(items) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(count) as pool:
        ahead: deque[Future[R]] = deque()
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > count + 1:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
