"""Which faults the benchmark plants where, drawn from a seed."""

import random
from dataclasses import dataclass

RANKS = 4
STEPS = 24
# Simulated device time, in ms a step, and train.py's flags. FSDP2 does the most work on the host.
LAYOUTS = {
    "ddp": (90, "--layout ddp"),
    "fsdp": (140, "--layout fsdp"),
    "grid": (100, "--layout grid"),
    "pipeline": (70, "--layout pipeline"),
    "pipeline2x2": (90, "--layout pipeline --stages 2"),
}
STAGES = {"pipeline": 4, "pipeline2x2": 2}
MICRO_BATCHES = 4
CAUSES = (
    *("data_loading", "compute", "gc", "checkpoint", "cpu_contention", "sequence_length"),
    *("stage_imbalance", "gpu_throttling", "network"),
)


@dataclass
class Fault:
    cause: str
    # Empty where no rank is the culprit.
    ranks: list[int]
    # The share of a healthy step that it is meant to add to each step that it affects.
    size: float
    # As for range().
    steps: tuple[int, int, int] = (0, STEPS, 1)
    phase: str | None = None


@dataclass
class Block:
    """One job, run as it is and then with each list of faults: the first is the others' twin."""

    layout: str
    # What the job runs on: plain, gpus (stand-ins), pinned (to cores) or hosts (namespaces).
    bed: str
    runs: list[list[Fault]]
    # The rank that has a core to itself, when pinned.
    alone: int | None = None


def plan(seed):
    """In an order that mixes the layouts and causes, so that any beginning is a fair sample."""
    draw = random.Random(seed)
    layouts = [_blocks(layout, draw) for layout in LAYOUTS]
    for blocks in layouts:
        draw.shuffle(blocks)
    return [block for turn in zip(*layouts, strict=True) for block in turn]


def select(blocks, layouts, causes):
    for block in blocks:
        runs = [run for run in block.runs if any(fault.cause in causes for fault in run)]
        if runs and block.layout in layouts:
            yield Block(block.layout, block.bed, runs, block.alone)


def _blocks(layout, draw):
    stages = STAGES.get(layout)

    def size(least=0.1):
        return round(least ** draw.random(), 2)  # as many from 10% to 32% as from there to 100%

    def one(cause, least=0.1, steps=(0, STEPS, 1), phase=None, among=range(RANKS)):
        if cause == "data_loading" and stages:
            among = [rank for rank in among if rank % stages in (0, stages - 1)]
        if cause == "compute":
            phase = phase or draw.choice(["forward", "backward", "optimizer"])
        return Fault(cause, [draw.choice(among)], size(least), steps, phase)

    def uneven():
        # A pipeline's stages agree on one shape, so its lengths cannot vary.
        if not stages:
            return Fault("sequence_length", [], size())
        return Fault("stage_imbalance", list(range(draw.randrange(stages), RANKS, stages)), size())

    def passing():
        first = draw.randrange(4, STEPS - 10)
        return first, first + draw.randint(6, 10), 1

    def periodic():
        # Not the last step: its cost might come after rank 0's timer has stopped.
        return draw.randint(3, 5), STEPS - 1, draw.randint(3, 4)

    def two():
        causes = draw.sample(["data_loading", "compute", "gc"], 2)
        first = one(causes[0], 0.3)
        return [first, one(causes[1], 0.3, among=sorted({*range(RANKS)} - {*first.ranks}))]

    def sometimes(steps):
        # Larger, since a twin's noise would hide a small fault in a few steps.
        return one(draw.choice(["data_loading", "compute", "gc"]), 0.4, steps)

    alone = draw.randrange(RANKS)
    plain = [
        [[one("data_loading")], [one("compute", phase="forward")], [uneven()]],
        [[one("gc")], [one("compute", phase="backward")], [sometimes(passing())]],
        [[one("checkpoint", 0.4, periodic())], [uneven()], two(), [sometimes(periodic())]],
    ]
    return [
        *(Block(layout, "plain", runs) for runs in plain),
        # A slow rank on a healthy GPU too, so that merely having counters gives nothing away.
        Block(layout, "gpus", [[one("gpu_throttling")], [one("compute", phase="optimizer")]]),
        Block(layout, "pinned", [[one("cpu_contention", among=[alone])]], alone),
        Block(layout, "hosts", [[one("network")], [Fault("network", [], size())]]),
    ]
