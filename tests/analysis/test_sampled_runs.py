"""A sampled run gives the answers that timing every step would. All jobs here are synthetic."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest

import tracecorr
from testkit.commands import cli
from testkit.simulated.delays import Delay, delayed
from testkit.simulated.lockstep import Lockstep, Sampling
from testkit.simulated.sweep import Case
from testkit.writers.run_folder import run_folder
from tracecorr.analysis.attribution import Attribution
from tracecorr.arrays import columns
from tracecorr.model.schemas import SCHEMAS
from tracecorr.monitor.windows import analysed
from tracecorr.readers.source import Source
from tracecorr.reports.terminal import _headline
from tracecorr.studies import changes
from tracecorr.studies.measured import Measured
from tracecorr.studies.whatif import predict

STEPS, SAMPLING = 1200, Sampling(period=16, since=240, cost=0.3)
TIMED = np.flatnonzero(SAMPLING.costs(STEPS) > 0).tolist()
UNTIMED = np.flatnonzero(SAMPLING.costs(STEPS) == 0).tolist()
LATER = range(603, STEPS)


@functools.cache
def plain():
    return delayed(STEPS, sampling=SAMPLING)


@functools.cache
def usual_entries():
    return entries(tracecorr.analyze(plain().run()))


def job(*delays):
    return delayed(STEPS, *delays, sampling=SAMPLING)


def report(*delays):
    return tracecorr.analyze(job(*delays).run())


def lost_s(*delays):
    return job(*delays).seconds - plain().seconds


def named(report):
    return [(each.kind, each.cause, each.ranks) for each in report.findings]


def entries(report):
    found = {each.name: each.seconds for each in report.ledger.entries}
    assert sum(found.values()) == pytest.approx(report.ledger.wall_s, rel=1e-3)
    return found


def in_windows(job, folder, steps):
    run_folder(job, folder)
    return analysed(Source([folder], may_fork=False), steps).report


def test_a_healthy_job_is_healthy_and_its_figures_are_of_all_steps():
    own = job()
    found = tracecorr.analyze(own.run())
    assert found.verdict.kind == "healthy"
    assert found.job.training_s == pytest.approx(own.seconds)
    assert found.job.step_time_s == pytest.approx(own.seconds / STEPS)
    assert entries(found)["data"] == pytest.approx(STEPS * 0.005, rel=0.02)
    assert entries(found)["transfer"] == pytest.approx(STEPS * 0.02, rel=0.02)
    assert [each.count for each in found.warnings if each.code == "steps_untimed"] == [len(UNTIMED)]
    assert "25% of them timed" in _headline(found)


@pytest.mark.parametrize("phase", ["data", "backward", "optimizer", "gc"])
def test_a_straggler_that_began_later_has_its_onset_and_its_whole_cost(phase):
    delay = Delay(phase, 50, LATER, rank=2)
    found, cost_s = report(delay), lost_s(delay)
    (finding,) = found.findings
    assert (finding.ranks, finding.phase) == ([2], phase)
    assert finding.steps == pytest.approx([603, STEPS - 1], abs=1)
    assert finding.lost_s == pytest.approx(cost_s, rel=0.05)
    # The others' waits are hidden in untimed steps, but are no work of theirs.
    assert entries(found)["waiting"] > 0.7 * cost_s
    assert found.ranks[0].wait_s > 0.95 * cost_s
    assert found.ranks[0].phases_s["communication"] > cost_s
    assert sum(found.ranks[0].phases_s.values()) == pytest.approx(found.job.training_s, rel=1e-3)


@pytest.mark.parametrize(
    ("delay", "answer"),
    [
        (Delay("checkpoint", 20_000, UNTIMED[::200]), ("inefficiency", "checkpoint", [])),
        (Delay("eval", 20_000, [*UNTIMED[::200], TIMED[-3]]), ("inefficiency", "evaluation", [])),
        (Delay("checkpoint", 9000, UNTIMED[::400], rank=0), ("straggler", "checkpoint", [0])),
        (Delay("gc", 900, [*UNTIMED[::100], TIMED[-9]], rank=1), ("straggler", "gc", [1])),
        (Delay("data", 900, UNTIMED[::100], rank=3), ("straggler", "data_loading", [3])),
        (Delay("data", 2000, UNTIMED[::50]), ("slowdown", "data_loading", [])),
        (Delay("optimizer", 30_000, [UNTIMED[500]], rank=1), ("straggler", "compute", [1])),
        (Delay("optimizer", 30_000, [TIMED[-20]], rank=1), ("straggler", "compute", [1])),
        (Delay("all_reduce", 30_000, [UNTIMED[500]]), ("slowdown", "unknown", [])),
    ],
)
def test_a_rare_event_counts_as_often_as_it_happened(delay, answer):
    found = report(delay)
    assert named(found) == [answer]
    assert found.findings[0].steps == [min(delay.steps), max(delay.steps)]
    assert found.findings[0].lost_s == pytest.approx(lost_s(delay), rel=0.03)
    # A pause in the optimizer is productive on the one rank of four that has it.
    productive_s = usual_entries()["productive"] + lost_s(delay) / 4 * ("compute" in answer)
    assert entries(found)["productive"] == pytest.approx(productive_s, rel=0.01)


@pytest.mark.parametrize("sampling", [None, SAMPLING])
@pytest.mark.parametrize("hiccups", [[30], [30, 60, 90]])
def test_hiccups_do_not_hide_a_slight_straggler(sampling, hiccups):
    lag, spikes = Delay("forward", 12, range(400), 2), Delay("forward", 150, hiccups, 2)
    found = tracecorr.analyze(delayed(400, lag, spikes, sampling=sampling).run())
    assert named(found) == [("straggler", "compute", [2])]
    assert found.findings[0].steps == [0, 399]


def test_the_first_minute_does_not_outweigh_a_slight_straggler_in_all_the_rest(tmp_path):
    own = delayed(STEPS, Delay("forward", 11, range(70, STEPS), 2), sampling=Sampling(16, 60))
    for found in (tracecorr.analyze(own.run()), in_windows(own, tmp_path, 192)):
        assert named(found) == [("straggler", "compute", [2])]


def test_a_slight_lag_has_the_cause_that_holds_most_of_it(tmp_path):
    lags = [("forward", 3.5), ("backward", 1.75), ("optimizer", 3.5), ("data", 4)]
    own = delayed(120, *(Delay(name, ms, range(120), 2) for name, ms in lags))
    assert named(in_windows(own, tmp_path, 30)) == [("straggler", "compute", [2])]


@pytest.mark.parametrize("timed", [0, 1, 2])
def test_a_spell_with_few_timed_steps_has_its_rank_and_whatif_agrees(timed):
    delay = Delay("optimizer", 900, range(TIMED[-9] + 1, TIMED[-8 + timed]), rank=2)
    spells = [delay, delay._replace(steps=UNTIMED[100:108])]
    run = job(*spells).run()
    found = tracecorr.analyze(run)
    assert named(found) == [("straggler", "compute", [2])]
    gain = job(*spells).seconds / plain().seconds
    assert found.findings[0].speedup_if_fixed == pytest.approx(gain, rel=0.005)
    assert predict(Attribution(run), [2]).speedup == pytest.approx(gain, rel=0.005)
    assert predict(Attribution(run), [1]).speedup == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_long_spell_between_sparse_timed_steps_is_no_jitter(on_gpu):
    sampling = Sampling(128, 120)
    since = np.flatnonzero(sampling.costs(STEPS))[-3] + 1
    run = delayed(STEPS, Delay("backward", 150, range(since, STEPS), 2), sampling=sampling).run()
    found = changed(run, communications=columns.replace(run.communications, on_gpu=on_gpu))
    assert named(found) == [
        ("slowdown", "unknown", []) if on_gpu else ("straggler", "compute", [2])
    ]


def test_a_busy_host_does_not_hide_a_slow_link():
    """Its ranks queue as much before the link turns slow as after."""
    own = job(Delay("all_reduce", 40, LATER))
    seconds = np.arange(int(own.seconds) + 2)
    counters = columns.table(
        SCHEMAS["counters"],
        4 * len(seconds),
        rank=np.arange(4).repeat(len(seconds)),
        name=columns.encoded(["run_queue_s"] * 4 * len(seconds)),
        time_ns=np.tile(own.step_start(0) + seconds * 10**9, 4),
        value=np.tile(seconds * 0.1, 4),
    )
    assert named(changed(own.run(), counters=counters)) == [("comm_stall", "network", [])]


def test_a_rhythm_is_in_true_steps():
    (finding,) = report(Delay("gc", 300, range(9, STEPS, 10), rank=1)).findings
    assert "one step in every 10 of steps 9-1199" in finding.summary


BY_CHANCE = set(np.flatnonzero(np.random.default_rng(0).random(STEPS) < 0.35).tolist())
SLOWDOWN, STALL = ("slowdown", "compute", []), ("comm_stall", "network", [])


@pytest.mark.parametrize(
    ("delay", "answer"),
    [
        (Delay("forward", 300, range(601, STEPS, 3)), SLOWDOWN),
        (Delay("forward", 100, range(0, STEPS, 3)), SLOWDOWN),
        (Delay("forward", 150, range(0, STEPS, 2)), SLOWDOWN),
        (Delay("backward", 100, range(331, STEPS, 2)), SLOWDOWN),
        (Delay("optimizer", 300, BY_CHANCE), SLOWDOWN),
        (Delay("forward", 400, range(500, 600)), SLOWDOWN),
        (Delay("optimizer", 100, range(0, STEPS, 2), 2), ("straggler", "compute", [2])),
        (Delay("forward", 250, range(0, STEPS, 3), 0), ("straggler", "compute", [0])),
        (Delay("all_reduce", 240, BY_CHANCE), STALL),
        (Delay("all_reduce", 240, range(600, STEPS, 3)), STALL),
    ],
)
def test_a_fault_that_comes_and_goes_is_one_finding_with_its_whole_cost(delay, answer):
    found = report(delay)
    assert named(found) == [answer]
    assert found.findings[0].lost_s == pytest.approx(lost_s(delay), rel=0.1)


def test_slow_steps_that_the_networks_noise_hides_show_in_the_timed_ones():
    chance, slow = np.random.default_rng(1), np.arange(STEPS)[:, None] % 2

    def vary(action, ms):
        noise = chance.gamma(4, 50, ms.shape) * (action.name == "all_reduce")
        return ms + noise + 200 * slow * (action.name == "forward")

    found = tracecorr.analyze(Lockstep("ddp", 4, STEPS, vary, sampling=SAMPLING).run())
    (finding,) = [each for each in found.findings if each.kind == "slowdown"]
    assert finding.phase == "forward"
    assert finding.lost_s == pytest.approx(0.2 * STEPS / 2, rel=0.25)


@pytest.mark.parametrize("steps", [range(180, 240), range(241, 340), range(210, 245)])
def test_a_spell_where_sampling_begins_is_no_cost_of_timing(steps):
    delay = Delay("data", 600, steps)
    (finding,) = report(delay).findings
    assert (finding.cause, finding.steps) == ("data_loading", [steps[0], steps[-1]])
    assert finding.lost_s == pytest.approx(lost_s(delay), rel=0.05)


def test_a_loaders_spikes_of_which_few_were_timed_name_its_rank():
    found = report(Delay("data", 2000, [*UNTIMED[::10], TIMED[-9]], rank=1))
    assert named(found) == [("straggler", "data_loading", [1])]


def test_a_slow_link_that_timing_partly_hides_is_priced_in_all_its_steps():
    delay = Delay("all_reduce", 270, range(800, STEPS))
    (finding,) = report(delay).findings
    assert finding.steps == pytest.approx([800, STEPS - 1], abs=1)
    assert finding.lost_s > 0.7 * lost_s(delay)


def test_the_bubbles_that_timing_brings_do_not_excuse_a_pipelines_jitter():
    case = Case(1, "pipeline", 8, 600, "gaussian", "jitter", 0.5, Sampling(16, 120, 0.3))
    assert named(tracecorr.analyze(case.job.run())) == [case.answer]


def test_a_timed_spike_does_not_stand_for_those_of_another_rank():
    spikes = Delay("gc", 900, UNTIMED[::100], rank=1), Delay("gc", 900, TIMED[-9:-8], rank=2)
    found = report(*spikes)
    assert named(found) == [("straggler", "gc", [1])]
    assert found.findings[0].lost_s == pytest.approx(lost_s(spikes[0]), rel=0.03)


def changed(run, **tables):
    return tracecorr.analyze(replace(run, **tables))


def test_rare_spikes_of_several_ranks_name_them_all():
    found = report(*(Delay("data", 900, UNTIMED[::100], rank) for rank in (1, 3)))
    assert named(found) == [("straggler", "data_loading", [1, 3])]


@pytest.mark.parametrize(("ms", "answer"), [(3000, []), (20_000, ["data_loading"])])
def test_untimed_epoch_starts_are_a_finding_only_if_they_cost_enough(ms, answer):
    starts = UNTIMED[300::400]
    run = job(Delay("data", ms, starts)).run()
    epoch = np.searchsorted(starts, columns.ints(run.steps, "step"), "right")
    found = changed(run, steps=columns.replace(run.steps, epoch=epoch))
    assert named(found) == [("inefficiency", cause, []) for cause in answer]
    assert found.verdict.kind != "cannot_tell"


def test_untimed_steps_with_larger_batches_are_no_loss():
    run = job(Delay("forward", 500, UNTIMED[::10])).run()
    samples = np.where(np.isin(columns.ints(run.steps, "step"), UNTIMED[::10]), 64, 32)
    found = changed(run, steps=columns.replace(run.steps, samples=samples))
    assert found.verdict.kind == "healthy"


def test_on_a_gpu_only_the_hosts_own_phases_name_a_rank():
    def on_gpu(*delays):
        run = job(*delays).run()
        table = columns.replace(run.communications, on_gpu=True)
        return named(changed(run, communications=table))

    assert on_gpu(Delay("forward", 30_000, [UNTIMED[500]], 1)) == [("slowdown", "unknown", [])]
    assert on_gpu(Delay("gc", 30_000, [UNTIMED[500]], 1)) == [("straggler", "gc", [1])]
    # This host waits for its GPU while it loads.
    blocking = Delay("data", 140, set(UNTIMED)), Delay("forward", -140, set(UNTIMED))
    pause = Delay("data", 30_000, [UNTIMED[500]], 1)
    assert on_gpu(pause) == [("straggler", "data_loading", [1])]
    assert on_gpu(*blocking, pause) == [("slowdown", "unknown", [])]


def test_a_job_that_is_slow_only_in_untimed_steps_is_not_healthy():
    assert report(Delay("all_reduce", 200, set(UNTIMED))).verdict.kind != "healthy"


def test_waits_that_only_timing_brings_are_no_loss():
    """Here it lengthens one micro-batch, and so the bubbles."""
    sampling, backward = Sampling(16, 10, cost=0.01), itertools.count()

    def vary(action, ms):
        last = action.name == "backward" and next(backward) >= 6
        return ms + 150 * last * (sampling.costs(600) > 0)[:, None]

    found = tracecorr.analyze(Lockstep("pipeline", 4, 600, vary, sampling=sampling).run())
    assert not found.findings


def test_a_slowdown_is_weighed_by_the_steps_that_it_slowed():
    delay = Delay("forward", 80, LATER)
    found = report(delay)
    assert named(found) == [("slowdown", "compute", [])]
    assert found.findings[0].lost_s == pytest.approx(lost_s(delay), rel=0.05)


@pytest.mark.parametrize("change", [{"cold": 2}, {"until": 800}])
def test_a_change_in_the_cost_of_timing_is_no_change_of_pace(tmp_path, change):
    own = delayed(STEPS, sampling=SAMPLING._replace(**change))
    assert tracecorr.analyze(own.run()).verdict.kind == "healthy"
    assert in_windows(own, tmp_path, 192).verdict.kind == "healthy"


@pytest.mark.parametrize(
    ("delay", "answer"),
    [
        (Delay("backward", 60, range(550, STEPS), rank=2), ("straggler", "compute", [2])),
        (Delay("all_reduce", 100, range(550, STEPS)), ("comm_stall", "network", [])),
        (Delay("forward", 80, LATER), ("slowdown", "compute", [])),
        (Delay("forward", 80, range(262, STEPS)), ("slowdown", "compute", [])),
        (Delay("gc", 2000, UNTIMED[::150], rank=1), ("straggler", "gc", [1])),
    ],
)
def test_windows_give_one_finding_with_the_whole_cost(tmp_path, delay, answer):
    found = in_windows(job(delay), tmp_path, 192)
    assert named(found) == [answer]
    assert found.findings[0].lost_s == pytest.approx(lost_s(delay), rel=0.07)


def test_no_window_is_too_short_to_judge(tmp_path):
    assert in_windows(plain(), tmp_path, 48).verdict.kind == "healthy"


@pytest.mark.parametrize("timed", [0, 1])
def test_steps_of_which_too_few_were_timed_say_so(tmp_path, timed):
    run_folder(plain(), tmp_path)
    first, stop = TIMED[-9] + 1, TIMED[-8 + timed]
    found = tracecorr.analyze(tracecorr.load(tmp_path, steps=f"{first}:{stop}")).verdict
    assert found.kind == "cannot_tell"
    assert f"timed in {timed or 'none'} of {stop - first} steps" in found.summary


def test_an_untimed_step_has_no_critical_path():
    assert sorted(set(tracecorr.critical_path(plain().run()).step)) == TIMED


def test_the_html_report_shows_a_finding_that_has_no_timed_step(tmp_path):
    run_folder(job(Delay("gc", 30_000, [UNTIMED[500]], rank=1)), tmp_path)
    cli("analyze", tmp_path, "--html", tmp_path / "report.html")
    assert "Rank 1 pauses" in (tmp_path / "report.html").read_text()


def test_a_comparison_is_of_all_steps():
    delay = Delay("optimizer", 100, LATER, rank=2)
    before, after = (Measured(each.run(), "job") for each in (job(), job(delay)))
    step = changes.between(before, after).step
    assert step.after_s - step.before_s == pytest.approx(lost_s(delay) / STEPS, rel=0.01)
