"""Comparisons of synthetic jobs, whose scaling and changes are known exactly."""

import dataclasses
import json

import pytest

import tracecorr
from testkit.commands import cli
from testkit.paths import SAMPLES
from testkit.simulated.programs import AwaitAll, Collective, Work, ddp, slow
from testkit.simulated.simulation import Simulation
from testkit.writers import traces
from tracecorr.api import compare_runs

HEALTHY, SLOW = SAMPLES / "ddp-healthy", SAMPLES / "ddp-slow-backward"


def training(ranks, batch, sharded=True, learning=1.0, layout=None):
    """Two epochs of 1,280 samples at 1 ms each, and 2 ms for each all-reduce."""
    steps = 1280 // (batch * ranks)

    def program(rank, step):
        yield Work("forward", batch)
        yield Work("backward", 0.001)
        yield Collective(tuple(range(ranks)), 2 * (ranks > 1))
        if (step + 1) % steps == 0:
            yield Work("eval", 400 / ranks if sharded else 400)

    job = Simulation(ranks, 2 * steps, layout or program)
    for rank, rows in job.rows["steps"].items():
        for row in rows:
            loss = (1 + rank // 2 / 1000) / (1 + learning * row["step"])
            row.update(samples=batch, epoch=row["step"] // steps, loss=loss)
    return job.run()


def compared(*runs, **options):
    return compare_runs(runs, [f"run {at}" for at in range(len(runs))], **options)[0]


def stays(run):
    return [part.name for part in run.parts if part.does_not_shrink]


def test_strong_and_weak_scaling_are_told_apart_by_the_global_batch():
    strong, one, weak = compared(training(4, 16), training(1, 64), training(4, 64)).runs
    assert [run.scaling for run in (strong, one, weak)] == ["strong", None, "weak"]
    assert [run.global_batch for run in (strong, one, weak)] == [64, 64, 256]
    efficiencies = [run.scaling_efficiency for run in (strong, one, weak)]
    assert efficiencies == pytest.approx([1680 / 4 / 460, 1, 1680 / 4 / 430], rel=0.001)
    lost = {part.name: part.epoch_s - part.ideal_epoch_s for part in strong.parts}
    assert lost == pytest.approx(dict.fromkeys(lost, 0) | {"communication": 0.04}, abs=1e-4)


@pytest.mark.parametrize("batch", [16, 64])
def test_an_evaluation_that_every_rank_runs_in_full_is_flagged(batch):
    for sharded in (True, False):
        largest = compared(training(1, 64, sharded), training(4, batch, sharded)).runs[1]
        assert ("evaluation" in stays(largest), "compute" in stays(largest)) == (not sharded, False)


def test_tensor_parallel_ranks_share_their_samples():
    def program(rank, step):
        yield Collective((0, 1) if rank < 2 else (2, 3), blocking=False)
        yield Work("forward", 10)
        yield AwaitAll()
        yield Work("backward", 10)
        yield Collective((rank % 2, rank % 2 + 2))
        yield Work("optimizer", 1)

    run = training(4, 16, layout=program)
    assert compared(run, training(4, 16)).runs[0].global_batch == 32


def test_a_faster_step_that_learns_less_is_later_at_the_target_and_costs_follow():
    runs = training(1, 64), training(4, 16, learning=0.1)
    one, four = compared(*runs, target="loss=0.3", prices=[3.6, 1.8]).runs
    assert four.step_time_s < one.step_time_s
    assert four.target_s > one.target_s
    assert (one.cost_per_epoch, four.cost_per_epoch) == pytest.approx((0.00168, 0.00092), rel=0.01)
    assert one.cost_per_million_samples == pytest.approx(one.cost_per_epoch / 1280 * 1e6)
    assert compared(*runs, target="loss<=0.001").runs[0].target_s is None


@pytest.mark.parametrize("noise", [0.01, 0.1, 0.3])
def test_two_runs_of_one_job_show_no_regression(noise):
    runs = [Simulation(2, 40, ddp(2), noise, seed).run() for seed in range(40)]
    for before, after in zip(runs[::2], runs[1::2], strict=True):
        assert compared(before, after).runs[1].changes.regression is False
    # And not because the interval is so wide that nothing could be one.
    slower = Simulation(2, 40, ddp(2, slow([0, 1], "forward", 15)), noise, 40).run()
    assert compared(runs[0], slower).runs[1].changes.regression is True


def test_an_evaluation_in_one_step_is_not_noise_that_hides_a_regression():
    def program(extra):
        pause = slow([0], "checkpoint", 600, [15])
        return ddp(2, lambda *at: pause(*at) + slow([0, 1], "forward", extra)(*at))

    before, same, slower = (Simulation(2, 32, program(ms), 0.02, ms).run() for ms in (0, 1, 15))
    assert [run.changes.regression for run in compared(before, same, slower).runs[1:]] == [
        False,
        True,
    ]


def test_the_phase_kernel_and_setting_that_changed_are_named(tmp_path):
    runs = []
    for extra, version in ((0, "2.6"), (8, "2.7")):
        job = Simulation(2, 20, ddp(2, slow([0, 1], "optimizer", extra)), 0.02, extra)
        run = tracecorr.load(traces.write(tmp_path / version, job, metadata="seq"))
        environment = {"MASTER_PORT": version, **({"NCCL_ALGO": "Tree"} if extra else {})}
        manifest = {"software": {"torch": version}, "environment": environment}
        runs.append(dataclasses.replace(run, manifest=manifest))
    after = compared(*runs).runs[1]
    changes = after.changes
    assert changes.regression
    for shifts, name in ((changes.phases, "optimizer"), (changes.operators, "optimizer_kernel")):
        assert (shifts[0].name, shifts[0].low_s < 0.008 < shifts[0].high_s) == (name, True)
    assert [each.name for each in changes.settings] == ["torch", "NCCL_ALGO"]
    assert (after.samples_per_s, after.bound) == (None, "compute")


def test_the_command_and_its_flag_for_ci(tmp_path):
    (prices := tmp_path / "prices.toml").write_text("gpu_price = [2, 3]\r\n", "utf-8-sig")
    done = cli("compare", HEALTHY, SLOW, "--json", "--prices", prices, "--fail-above", 5)
    first, second = json.loads(done.stdout)["runs"]
    assert (done.returncode, first["path"], first["ranks"]) == (1, str(HEALTHY), 4)
    assert second["scaling_efficiency"] == pytest.approx(
        first["step_time_s"] / second["step_time_s"]
    )
    assert second["cost_per_million_samples"] > 1.5 * first["cost_per_million_samples"]
    done = cli("compare", SLOW, HEALTHY, "--fail-above", 0, "--html", tmp_path / "both.html")
    assert (done.returncode, "shorter than one of" in done.stdout) == (0, True)
    assert "What accounts for it" in (tmp_path / "both.html").read_text()


@pytest.mark.parametrize(
    ("runs", "options", "words"),
    [
        (1, {}, "two runs or more"),
        (2, {"prices": [1, 2, 3]}, "3 prices for 2 runs"),
        (2, {"target": "accuracy=0.9"}, "run 0: it has no accuracy"),
        (2, {"target": "sharpness=1"}, "fall or rise"),
        (2, {"target": "soon"}, "not a target"),
    ],
)
def test_what_cannot_be_compared_says_why(runs, options, words):
    with pytest.raises(tracecorr.InputError, match=words):
        compared(*[training(1, 64)] * runs, **options)


def test_a_run_without_steps_is_named():
    with pytest.raises(tracecorr.InputError, match="run 1: it has no steps"):
        compared(training(1, 64), Simulation(2, 0, ddp(2)).run())
