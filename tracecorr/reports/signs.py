"""The signs behind a slow phase, in words."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tracecorr.analysis.detectors.signs import Figure
from tracecorr.analysis.detectors.stragglers import HeavyStage, Straggler
from tracecorr.text.wording import duration, numbered, percent

# Each sentence takes the slow ranks' value, then their peers', both written by the function.
FIGURES: dict[Figure, tuple[str, Callable[[float], object]]] = {
    "queued": ("Ready to run but without a core: {} a step, against {} on the others.", duration),
    "cpu": ("CPU time is alike: {} a step, against {}.", duration),
    "throttled": (
        "NVML reports the GPU throttled for {} of those steps, against {} on the others.",
        percent,
    ),
    "clock": ("SM clock: {:.0f} MHz, against {:.0f} MHz.", float),
    "temperature": ("Temperature: {:.0f} C, against {:.0f} C.", float),
    "idle": (
        "The GPU idles for {} a step until the host launches the next kernel, against {} on the "
        "others.",
        duration,
    ),
    "busy": ("The kernels themselves take {} a step, against {}.", duration),
    "kernels": ("Compute kernels take {} in the whole trace, against {} on the others.", duration),
    "retries": (
        "The CUDA allocator retries {:.1f} times a step, against {:.1f} on the others. Each time "
        "it waits for the GPU and frees its whole cache.",
        float,
    ),
    "samples": ("Batches hold {:,.0f} samples, against {:,.0f} on the others.", float),
    "elements": ("Batches have as many samples as the others', but {:.2f}x the elements.", float),
}


def explain(straggler: Straggler) -> Iterator[str]:
    for figure, values in straggler.figures.items():
        sentence, write = FIGURES[figure]
        yield sentence.format(*map(write, values))
    if straggler.stage:
        yield from _heavy_stage(straggler.stage)


def _heavy_stage(heavy: HeavyStage) -> Iterator[str]:
    stage = f"{numbered('stage', heavy.stages)} (counting from 0)"
    if heavy.stages in ([0], [heavy.depth - 1]):
        stage = f"the {'last' if heavy.stages[0] else 'first'} of {heavy.depth} stages"
    if heavy.replicated:
        yield f"All replicas of {stage} are slow alike."
    else:
        yield f"This is {stage}. It has no replica, so a slower device would look alike."
    if heavy.speedup_if_even is not None:
        gain = f"{heavy.speedup_if_even:.2f}x"
        yield f"If the extra work is not removed but all work is shared evenly: {gain}."
