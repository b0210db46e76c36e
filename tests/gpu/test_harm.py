"""What recording does to the GPUs, by the stand-in's own counts."""

import pytest

import tracecorr
from testkit.answers import codes

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    "job",
    [
        *("megatron-style --one-queue", "ddp --one-queue", "hsdp --one-queue", "graph-fsdp2"),
        *("ddp --set-device after-barrier", "ddp --set-device never"),
    ],
)
def test_no_wait_no_context_and_no_compute_held_back(stand_in, job):
    job += " --steps 6 --since 4 --log-every 99"
    (plain, _), (recorded, run) = stand_in.run(job, recorded=False), stand_in.run(job)
    assert recorded["synchronizations"] == plain["synchronizations"]
    assert recorded["contexts"] == plain["contexts"]
    assert recorded["held_back"] == [0] * 4
    assert [gpu[-1] for gpu in run.ranks["gpu"].to_pylist()] == list("1234")


def test_the_stand_in_sees_compute_held_back(stand_in):
    result, _ = stand_in.run(
        "times-its-collectives --one-queue --steps 6 --since 4", recorded=False
    )
    assert min(result["held_back"]) > 0


def test_another_threads_capture_survives_our_reading(stand_in):
    _, run = stand_in.run("slow-capture --log-every 99")
    assert "probe_off" not in codes(run)
    assert tracecorr.analyze(run).verdict.kind == "healthy"


def test_overhead_is_what_the_gpu_feels(stand_in):
    """The host is far ahead, so that its hooks cost nothing, but each event takes 200 us."""
    job = "experts --log-every 99 --steps 24 --since 3"
    free, dear = (
        tracecorr.analyze(stand_in.run(job, STANDIN_EVENT_US=cost)[1]) for cost in ("0", "200")
    )
    assert "collector_overhead" in codes(dear) - codes(free)
    # Both times are simulated, and the same on any machine.
    added = 1 - free.job.step_time_s / dear.job.step_time_s
    assert dear.job.collector_overhead == pytest.approx(added, rel=0.2)
