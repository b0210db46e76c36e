"""GPU jobs that time only some steps, to keep to `--max-overhead`."""

import pytest

import tracecorr
from testkit.answers import codes

TIMED_STEP = 10
SHORT = "--steps 12 --since 4 --tokens 1024"
# Rank 3 times every step, so it shows what the others must have counted.
SAMPLED = "--periods 4 4 4 1"


def check_counts(bed, layout, **settings):
    _, run = bed.run(f"{layout} {SHORT} {SAMPLED}", **settings)
    report = tracecorr.analyze(run)
    assert sum(run.steps["unrecorded_collectives"].to_pylist()) > 0
    assert len({rank.collectives for rank in report.ranks}) == 1
    assert "steps_sampled" in codes(report)
    assert not codes(report) & {"unmatched_collectives", "mismatched_collectives", "probe_off"}
    rows = [row for row in run.communications.to_pylist() if row["step"] == TIMED_STEP]
    assert {row["rank"] for row in rows} == {0, 1, 2, 3}
    assert all(row["match"] is not None for row in rows)


@pytest.mark.parametrize("layout", ["tp-fsdp2", "pipeline", "with-gloo"])
def test_collectives_keep_their_count_and_their_numbers(bed, layout):
    check_counts(bed, layout)


@pytest.mark.cuda
def test_also_with_the_oldest_torch(oldest):
    check_counts(oldest, "pipeline", TORCH_NCCL_TRACE_BUFFER_SIZE="2000")


@pytest.mark.parametrize("job", ["graph-fsdp2", "megatron-style --one-queue"])
def test_every_collective_is_recorded_where_nccl_could_not_account_for_it(bed, job):
    _, run = bed.run(f"{job} {SHORT} {SAMPLED}")
    assert len(run.steps) == 48
    assert not any(run.steps["unrecorded_collectives"].to_pylist())
