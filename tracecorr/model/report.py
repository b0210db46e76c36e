"""The answer about one job. Its fields are the JSON's, which docs/reference.md describes."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tracecorr.model.ledger import Ledger
from tracecorr.model.run import Status
from tracecorr.model.studies import SCHEMA, Buckets, Placements
from tracecorr.model.warnings import RunWarning

Kind = Literal["straggler", "comm_stall", "slowdown", "memory", "inefficiency", "hang", "crash"]
FAILURES = ("hang", "crash")


@dataclass(frozen=True)
class Verdict:
    kind: Literal["findings", "healthy", "cannot_tell"]
    summary: str
    least_visible_loss: float | None = None


@dataclass(frozen=True)
class Job:
    status: Status
    world_size: int
    missing_ranks: list[int]
    steps: int
    warmup_steps: int
    warmup_s: float | None
    step_time_s: float | None
    training_s: float | None
    lost_s: float | None
    balanced_speedup: float | None
    replay_error: float | None
    collector_overhead: float | None
    step_energy_j: float | None
    sample_energy_j: float | None
    padding_waste: float | None
    length_imbalance: float | None


@dataclass(frozen=True)
class Clock:
    offset_s: float | None
    drift_ppm: float | None
    uncertainty_s: float | None
    method: str | None


@dataclass(frozen=True)
class Gpu:
    total_s: float
    compute_s: float
    comm_s: float
    exposed_comm_s: float
    memcpy_s: float
    exposed_memcpy_s: float
    idle_s: float
    idle_host_s: float
    idle_stream_s: float
    overlap: float | None


@dataclass(frozen=True)
class Operator:
    name: str
    count: int
    self_s: float


@dataclass(frozen=True)
class Difference:
    name: str
    kind: str
    step_s: float
    peers_step_s: float


@dataclass(frozen=True)
class Rank:
    rank: int
    host: str | None
    collectives: int | None
    matched_collectives: int | None
    wait_s: float | None
    exposed_wait_s: float | None
    blame_s: float | None
    phases_s: dict[str, float]
    step_phases_s: dict[str, float]
    step_counters: dict[str, float]
    gpu: Gpu | None
    top_kernels: list[Operator]
    top_operators: list[Operator]
    slower_than_peers: list[Difference]
    clock: Clock


@dataclass(frozen=True)
class Code:
    """The peers of a slowdown are the usual steps. A hang or a crash has no times."""

    file: str
    line: int | None
    function: str
    step_s: float | None = None
    peers_step_s: float | None = None
    in_worker: bool = False


@dataclass(frozen=True)
class Finding:
    kind: Kind
    cause: str
    phase: str | None
    ranks: list[int]
    steps: list[int] | None
    lost_s: float | None
    speedup_if_fixed: float | None
    summary: str
    evidence: list[str]
    advice: str
    code: list[Code] = field(default_factory=list)


@dataclass(frozen=True)
class Communication:
    group: str
    members: int
    op: str
    bytes: int | None
    count: int
    transfer_s: float
    median_transfer_s: float
    algbw_bytes_per_s: float | None
    busbw_bytes_per_s: float | None
    baseline_busbw_bytes_per_s: float | None = None
    baseline_mismatch: str | None = None


@dataclass(frozen=True)
class Baseline:
    source: str
    op: str
    members: int | None
    hosts: int | None
    peak_busbw_bytes_per_s: float
    mean_busbw_bytes_per_s: float
    failure: str | None = None


@dataclass(frozen=True)
class SampledGpu:
    rank: int
    index: int
    host: str | None
    source: str | None
    sampled_s: float | None
    counters: dict[str, float]
    peaks: dict[str, float]
    stands_out: list[str]
    lost: Literal["yes", "maybe"] | None = None
    lost_s: float | None = None


@dataclass(frozen=True)
class Prediction:
    step_time_s: float | None
    predicted_step_time_s: float | None
    speedup: float | None
    replay_error: float | None
    reason: str | None
    links: Placements | None = None
    buckets: Buckets | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `tracecorr whatif --json` prints."""
        return {"schema": SCHEMA, **asdict(self)}


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    job: Job
    ranks: list[Rank]
    findings: list[Finding]
    communication: list[Communication]
    baselines: list[Baseline]
    gpus: list[SampledGpu]
    warnings: list[RunWarning]
    ledger: Ledger | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `tracecorr analyze --json` prints."""
        warnings = [warning.to_dict() for warning in self.warnings]
        return {"schema": SCHEMA, **asdict(self), "warnings": warnings}
