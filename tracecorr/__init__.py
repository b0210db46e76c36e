"""Who held a distributed training job up, why, and what fixing it gives back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracecorr.training import BucketSampler, keras_callback, log, phase, step

if TYPE_CHECKING:
    from tracecorr.api import (
        InputError,
        Report,
        Run,
        analyze,
        compare,
        critical_path,
        load,
        summarize,
        whatif,
    )

__all__ = [
    "BucketSampler",
    "InputError",
    "Report",
    "Run",
    "analyze",
    "compare",
    "critical_path",
    "keras_callback",
    "load",
    "log",
    "phase",
    "step",
    "summarize",
    "whatif",
]


def __getattr__(name: str) -> Any:
    # Arrow and NumPy load on first use, so a training script never pays for them.
    if name in __all__:
        from tracecorr import api

        return getattr(api, name)
    if name == "__version__":
        from tracecorr_collectors import __version__

        return __version__
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
