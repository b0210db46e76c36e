"""Hangs of jobs on GPUs, under the live watchdog."""

import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import record, side_by_side
from testkit.real import gpus
from tracecorr_collectors.agent.excerpts import Excerpt

GPU_STUCK = [
    *("ddp", "graph-fsdp2 --log-every 99", "fsdp2 --one-queue"),
    # As when a peer's host blocks, with the GIL, on a full launch queue.
    "fsdp2 --log-every 99 --holds-gil 1",
    # In an untimed step, with one rank that times them all and one that can tell nothing.
    "tp-fsdp2 --log-every 99 --periods 64 1 64 64 --holds-gil 3",
]
LOADER_STUCK = "fsdp2 --stuck loader --log-every 99"
TIMES_OUT = "fsdp2 --stuck kernel --timeout 20"


def torchrun(bed, job):
    launcher = [*gpus.python(bed.name), "-m", "torch.distributed.run", "--standalone"]
    launcher += ["--local-addr", "127.0.0.1", "--nproc-per-node", gpus.RANKS]
    return [*launcher, gpus.JOB, "--since", 4, *job.split()]


def forked(bed, job):
    size = f"WORLD_SIZE={gpus.RANKS}", f"LOCAL_WORLD_SIZE={gpus.RANKS}"
    return ["env", *size, *gpus.python(bed.name), gpus.JOB, "--since", 4, *job.split()]


def watched(folder, command):
    flags = ["--hang-timeout", 3, "--startup-timeout", 300, "--kill-on-hang"]
    return record(folder, *command, flags=flags, check=False)


def analysed(folder):
    return tracecorr.analyze(tracecorr.load(folder))


@pytest.fixture(scope="module")
def hung(bed, tmp_path_factory):
    """What each job said, and its folder. They mostly sleep, and stand-ins are not shared."""
    jobs = [TIMES_OUT, *(f"{job} --stuck kernel" for job in GPU_STUCK), LOADER_STUCK]
    folders = {job: tmp_path_factory.mktemp("hung") for job in jobs}

    def run(job):
        if job == TIMES_OUT:
            env = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "500"}
            done = record(folders[job], *torchrun(bed, job), check=False, env=env)
        else:
            done = watched(folders[job], (torchrun if job.startswith("ddp") else forked)(bed, job))
        return " ".join(done.stderr.split()), folders[job]

    return side_by_side(run, jobs, at_once=2 if bed.is_simulated else 1)


@pytest.mark.parametrize("job", GPU_STUCK)
def test_a_stuck_gpu_is_named_while_the_job_hangs(hung, job):
    said, folder = hung[f"{job} --stuck kernel"]
    live = said.partition("ending the hung job")[0]
    assert "HANG Rank 2 never entered" in live
    assert "held up by a GPU that stopped finishing work" in live
    hang = analysed(folder).findings[0]
    assert (hang.kind, hang.cause, hang.ranks, hang.steps) == ("hang", "gpu_stalled", [2], [4, 4])


def test_a_stuck_loader_is_not_taken_for_the_gpus_that_wait(hung):
    hang = analysed(hung[LOADER_STUCK][1]).findings[0]
    assert (hang.cause, hang.ranks) == ("data_loading", [2])


def test_it_is_named_before_nccl_gives_up_and_also_afterwards(hung):
    said, folder = hung[TIMES_OUT]
    assert 0 < said.find("HANG Rank 2") < said.find("collective operation timeout")
    hang = analysed(folder).findings[0]
    assert (hang.kind, hang.cause, hang.ranks) == ("hang", "gpu_stalled", [2])


def test_a_host_that_waits_long_for_many_replays_is_not_hung(bed, tmp_path):
    done = watched(tmp_path, forked(bed, "graph-fsdp2 --steps 40 --log-every 99"))
    report = analysed(tmp_path)
    assert (done.returncode, report.verdict.kind, report.job.steps) == (0, "healthy", 40)
    assert "silence_passed" not in codes(report)


def test_excerpts_of_the_logs_name_it_too(bed, tmp_path):
    """They are all that one host learns of the others."""
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    job = "tp-fsdp2 --stuck kernel --log-every 99 --since 200 --steps 240 --tokens 1024"
    watched(whole, forked(bed, job))
    parts.mkdir()
    for file in whole.glob("[!.]*"):
        with file.open("rb") as log:
            content = Excerpt(log.fileno()).content() if file.suffix == ".tclog" else log.read()
        (parts / file.name).write_bytes(content)
    run = tracecorr.load(parts)
    hang = tracecorr.analyze(run).findings[0]
    assert (hang.cause, hang.ranks, hang.steps) == ("gpu_stalled", [2], [200, 200])
    assert len(run.steps) < len(tracecorr.load(whole).steps)
