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


def ask_to_detach() -> None:
    """Call it before the last stop only: a start soon after a teardown races with it.

    The variable stays set, as Kineto reads it again from another thread and at any later start.
    """
    cuda = tuple(map(int, re.findall(r"\d+", torch.version.cuda or "")[:2]))
    # torch sets the second one where it does not trust a teardown.
    if cuda >= SAFE_CUDA and not {TEARDOWN, "DISABLE_CUPTI_LAZY_REINIT"} & os.environ.keys():
        os.environ[TEARDOWN] = "1"


def stays_attached() -> bool:
    return torch.version.cuda is not None and os.environ.get(TEARDOWN) != "1"


def let_detach() -> None:
    """Kineto detaches inside the next CUDA call, which should be ours and not one of a capture."""
    if os.environ.get(TEARDOWN) == "1":
        time.sleep(THREAD_START_S)
        torch.cuda.synchronize()
