"""Detaches CUPTI after a profiler window, where that is safe. Attached, it slows every launch."""

from __future__ import annotations

import os
import re
import time

import torch

TEARDOWN = "TEARDOWN_CUPTI"
# Before this release, CUDA graphs crash once CUPTI has been torn down.
SAFE_CUDA = (12, 6)
THREAD_START_S = 0.1
# A start races with a teardown that is more recent than this.
SETTLE_S = 2.0


def ask_to_detach() -> None:
    """Call it before a stop that no start is likely to follow soon, as that would have to wait.

    The variable stays set, as Kineto reads it again from another thread and at any later start.
    """
    if may_detach():
        os.environ[TEARDOWN] = "1"


def may_detach() -> bool:
    cuda = tuple(map(int, re.findall(r"\d+", torch.version.cuda or "")[:2]))
    # torch sets the second one where it does not trust a teardown.
    return cuda >= SAFE_CUDA and not {TEARDOWN, "DISABLE_CUPTI_LAZY_REINIT"} & os.environ.keys()


def stays_attached() -> bool:
    return torch.version.cuda is not None and os.environ.get(TEARDOWN) != "1"


def let_detach() -> None:
    """Kineto detaches inside the next CUDA call, which should be ours and not one of a capture."""
    if os.environ.get(TEARDOWN) == "1":
        time.sleep(THREAD_START_S)
        torch.cuda.synchronize()


def let_settle(stopped_at: float) -> None:
    """Before a start. Should the teardown still await a CUDA call, it gets one first."""
    if os.environ.get(TEARDOWN) == "1":
        torch.cuda.synchronize()
        time.sleep(max(stopped_at + SETTLE_S - time.monotonic(), THREAD_START_S))
