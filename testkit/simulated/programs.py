"""A program gives one rank's actions in one step. Times are milliseconds."""

from typing import NamedTuple


class Work(NamedTuple):
    phase: str | None
    ms: float


class Collective(NamedTuple):
    members: tuple
    ms: float = 1.0
    op: str = "all_reduce"
    blocking: bool = True
    root: int | None = None
    size: int = 1 << 20


class Message(NamedTuple):
    op: str
    peer: int
    ms: float = 0.2


class AwaitAll(NamedTuple):
    pass


def no_fault(rank, step, phase):
    return 0


def slow(ranks, phase, ms, steps=None):
    def extra(rank, step, at):
        return ms * (rank in ranks and at == phase and (steps is None or step in steps))

    return extra


def ddp(ranks, extra=no_fault):
    """A 50 ms step with two gradient buckets that overlap backward."""
    world = tuple(range(ranks))

    def program(rank, step):
        yield Work("data", 5 + extra(rank, step, "data"))
        yield Work(None, 0.1 + extra(rank, step, "gap"))
        yield Work("forward", 14 + extra(rank, step, "forward"))
        yield Work("backward", 12)
        yield Collective(world, 3, blocking=False)
        yield Work("backward", 12 + extra(rank, step, "backward"))
        yield Collective(world, 2, blocking=False)
        yield AwaitAll()
        yield Work("optimizer", 5 + extra(rank, step, "optimizer"))
        for phase in ("gc", "checkpoint"):
            if extra(rank, step, phase):
                yield Work(phase, extra(rank, step, phase))

    return program


def grid(width, height, extra=no_fault, column_ms=lambda column, step: 1):
    """Tensor parallel along the rows, data parallel down the columns."""

    def program(rank, step):
        row = tuple(range(rank - rank % width, rank - rank % width + width))
        yield Work("data", 5 + extra(rank, step, "data"))
        yield Work("forward", 15 + extra(rank, step, "forward"))
        yield Collective(row)
        yield Work("backward", 25 + extra(rank, step, "backward"))
        yield Collective(row)
        yield Work("backward", 1)
        column = tuple(range(rank % width, width * height, width))
        yield Collective(column, column_ms(column[0], step))
        yield Work("optimizer", 5 + extra(rank, step, "optimizer"))

    return program


def pipeline(stages, extra=no_fault, microbatches=4, replicas=1):
    """GPipe: every forward, then every backward."""

    def program(rank, step):
        stage = rank % stages
        for phase, way, ms in (("forward", 1, 5), ("backward", -1, 10)):
            for _ in range(microbatches):
                if 0 <= stage - way < stages:
                    yield Message("recv", rank - way)
                yield Work(phase, ms + extra(rank, step, phase))
                if 0 <= stage + way < stages:
                    yield Message("send", rank + way)
        if replicas > 1:
            yield Collective(tuple(range(stage, stages * replicas, stages)))
        yield Work("optimizer", 2)

    return program
