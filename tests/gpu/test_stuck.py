"""Hangs of jobs on GPUs, under torchrun and the live watchdog."""

import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import record
from testkit.real import gpus
from tracecorr_collectors.agent.excerpts import Excerpt


def torchrun(bed, job):
    launcher = [*gpus.python(bed.name), "-m", "torch.distributed.run", "--standalone"]
    launcher += ["--local-addr", "127.0.0.1", "--nproc-per-node", gpus.RANKS]
    return [*launcher, gpus.JOB, "--since", 4, *job.split()]


def watched(bed, folder, job, seconds=3):
    flags = ["--hang-timeout", seconds, "--startup-timeout", 300, "--kill-on-hang"]
    done = record(folder, *torchrun(bed, job), flags=flags, check=False)
    live = " ".join(done.stderr.partition("ending the hung job")[0].split())
    return done, live, tracecorr.analyze(tracecorr.load(folder))


@pytest.mark.parametrize(
    "job",
    [
        *("ddp", "graph-fsdp2 --log-every 99", "fsdp2 --one-queue"),
        # As when a peer's host blocks, with the GIL, on a full launch queue.
        "fsdp2 --log-every 99 --holds-gil 1",
    ],
)
def test_a_stuck_gpu_is_named_while_the_job_hangs(bed, tmp_path, job):
    _, live, report = watched(bed, tmp_path, f"{job} --stuck kernel")
    assert "HANG Rank 2 never entered" in live
    assert "held up by a GPU that stopped finishing work" in live
    hang = report.findings[0]
    assert (hang.kind, hang.cause, hang.ranks, hang.steps) == ("hang", "gpu_stalled", [2], [4, 4])


def test_a_stuck_loader_is_not_taken_for_the_gpus_that_wait(bed, tmp_path):
    hang = watched(bed, tmp_path, "fsdp2 --stuck loader --log-every 99")[2].findings[0]
    assert (hang.cause, hang.ranks) == ("data_loading", [2])


def test_it_is_named_before_nccl_gives_up_and_also_afterwards(bed, tmp_path):
    job = torchrun(bed, "fsdp2 --stuck kernel --timeout 20")
    done = record(tmp_path, *job, check=False, env={"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "500"})
    said = " ".join(done.stderr.split())
    assert 0 < said.find("HANG Rank 2") < said.find("collective operation timeout")
    hang = tracecorr.analyze(tracecorr.load(tmp_path)).findings[0]
    assert (hang.kind, hang.cause, hang.ranks) == ("hang", "gpu_stalled", [2])


def test_a_host_that_waits_long_for_many_replays_is_not_hung(bed, tmp_path):
    done, _, report = watched(bed, tmp_path, "graph-fsdp2 --steps 40 --log-every 99")
    assert (done.returncode, report.verdict.kind, report.job.steps) == (0, "healthy", 40)
    assert "silence_passed" not in codes(report)


def test_excerpts_of_the_logs_name_it_too(bed, tmp_path):
    """They are all that one host learns of the others."""
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    watched(
        bed, whole, "tp-fsdp2 --stuck kernel --log-every 99 --since 200 --steps 240 --tokens 1024"
    )
    parts.mkdir()
    for file in whole.glob("[!.]*"):
        with file.open("rb") as log:
            content = Excerpt(log.fileno()).content() if file.suffix == ".tclog" else log.read()
        (parts / file.name).write_bytes(content)
    run = tracecorr.load(parts)
    hang = tracecorr.analyze(run).findings[0]
    assert (hang.cause, hang.ranks, hang.steps) == ("gpu_stalled", [2], [200, 200])
    assert len(run.steps) < len(tracecorr.load(whole).steps)
