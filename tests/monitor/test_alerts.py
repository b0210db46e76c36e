"""Synthetic jobs whose logs grow in simulated time."""

import json

import pytest

from testkit.commands import cli, python
from testkit.paths import SAMPLES
from testkit.simulated.delays import Delay, delayed
from testkit.simulated.growing import Growing
from testkit.simulated.lockstep import Lockstep, Sampling
from testkit.simulated.spells import SPELLS, job_with_spell
from testkit.simulated.sweep import Case
from testkit.writers.run_folder import run_folder
from tracecorr.readers.formats.recorded import stored


def growing(folder, job):
    run_folder(job, folder)
    return Growing(folder, folder / "growing")


def events(told):
    return [(each.alert.event, each.alert.finding.kind, each.alert.finding.ranks) for each in told]


@pytest.mark.parametrize(
    "fault, layout, size",
    [
        ("a slow GPU", "pipeline", 0.2),
        ("a slow optimizer", "fsdp", 0.3),
        ("all GPUs", "tensor", 0.14),
        ("all loaders", "ddp", 0.5),
        # Windows that lie within this one find the job's overlap poor, which is no second alert.
        ("the network", "experts", 0.4),
    ],
)
def test_a_spell_raises_one_alert_in_time_which_then_closes(tmp_path, fault, layout, size):
    case, slow = Case(3, layout, 8, 160, "wandering"), range(40, 130)
    job = job_with_spell(case, fault, size, slow)
    told = growing(tmp_path, job).to_the_end()
    kind, of_one = SPELLS[fault][1:]
    assert events(told) == [(e, kind, [case.rank] * of_one) for e in ("opened", "closed")]
    assert 0 < told[0].time_ns - job.step_start(slow.start) < 15e9
    assert 0 < told[1].time_ns - job.step_start(slow.stop) < 15e9


@pytest.mark.parametrize("fault", ["straggler", "loading", "checkpoint"])
def test_what_is_there_from_the_start_opens_once_and_closes_with_the_job(tmp_path, fault):
    case = Case(5, "ddp", 4, 200, "gaussian", fault).costing(0.2)
    job = growing(tmp_path, case.job)
    job.to_the_end(2)
    job.follower.finish()
    kind, cause, ranks = case.answer
    assert events(job.told) == [("opened", kind, ranks), ("closed", kind, ranks)]
    assert job.told[0].alert.finding.cause == cause
    assert "the job has ended" in job.told[1].alert.text


@pytest.mark.parametrize(
    "first, kind, ranks",
    [
        (Delay("data", 150, range(40, 120), rank=1), "straggler", [1]),
        (Delay("all_reduce", 150, range(40, 120)), "comm_stall", []),
    ],
)
def test_of_two_faults_the_one_that_has_passed_closes(tmp_path, first, kind, ranks):
    job = growing(tmp_path, delayed(190, first, Delay("forward", 200, range(85, 160))))
    assert events(job.to_the_end(3)) == [
        ("opened", kind, ranks),
        ("opened", "slowdown", []),
        ("closed", kind, ranks),
        ("closed", "slowdown", []),
    ]


STANDING = {
    "inefficiency": Delay("data", 120, range(800)),
    "straggler": Delay("forward", 100, range(800), rank=3),
}


@pytest.mark.parametrize(
    "standing, later, kind, ranks",
    [
        ("inefficiency", Delay("data", 300, range(60, 110), rank=1), "straggler", [1]),
        ("inefficiency", Delay("data", 200, range(60, 110)), "slowdown", []),
        ("straggler", Delay("forward", 200, range(60, 110)), "slowdown", []),
    ],
)
def test_an_open_alert_does_not_hide_a_new_fault_with_its_cause(
    tmp_path, standing, later, kind, ranks
):
    job = delayed(140, STANDING[standing], later)
    first, *told = growing(tmp_path, job).to_the_end(2)
    assert first.alert.finding.kind == standing
    assert events(told) == [(event, kind, ranks) for event in ("opened", "closed")]
    assert 0 < told[0].time_ns - job.step_start(60) < 15e9
    assert 0 < told[1].time_ns - job.step_start(110) < 15e9


@pytest.mark.parametrize("standing", STANDING)
def test_an_open_alert_does_not_hide_a_creep(tmp_path, standing):
    creep = (Delay("optimizer", 3, range(first, 600)) for first in range(100, 600, 10))
    told = growing(tmp_path, delayed(600, STANDING[standing], *creep)).to_the_end(5)
    assert [each.alert.finding.kind for each in told] == [standing, "slowdown"]


def test_a_fault_that_keeps_coming_back_stays_open_until_it_stops(tmp_path):
    slow = [step for step in range(60, 270) if step // 30 % 2 == 0]
    job = delayed(420, Delay("data", 150, slow, rank=1))
    told = growing(tmp_path, job).to_the_end(4)
    assert [each.alert.event for each in told] == ["opened", "closed"] * 2
    assert told[-1].time_ns > job.step_start(270)


@pytest.mark.parametrize("ms, told", [(2500, 0), (9000, 1)], ids=["5%", "15%"])
def test_evaluations_are_measured_over_whole_periods(tmp_path, ms, told):
    job = growing(tmp_path, delayed(280, Delay("eval", ms, range(9, 280, 100))))
    gains = [each.alert.finding.speedup_if_fixed for each in job.to_the_end(5)]
    assert gains == [pytest.approx(1.18, abs=0.01)] * told


def test_a_creep_that_no_window_shows_is_told(tmp_path):
    job = growing(tmp_path, Case(5, "fsdp", 4, 800, "gaussian", "creep", 0.15).job)
    assert events(job.to_the_end(5)) == [("opened", "slowdown", [])]


def test_a_healthy_job_gives_figures_and_no_alert_at_a_cost_that_does_not_grow(
    tmp_path, monkeypatch
):
    job, read = growing(tmp_path, Case(7, "ddp", 4, 1600, "hiccups").job), stored.read
    sizes = []
    monkeypatch.setattr(stored, "read", lambda *a: sizes.append(len(found := read(*a))) or found)
    quarters = []
    for _ in range(4):
        for _ in range(20):
            job.advance(10)
        quarters.append(sum(sizes) - sum(quarters))
    assert not job.told
    assert quarters[3] < 1.2 * quarters[1]
    last = job.figures[-1]
    assert (last.world_size, last.open_findings, list(last.blame_s)) == (4, [], [0, 1, 2, 3])
    assert last.step_time_s == pytest.approx(sum(last.phases_s.values()), rel=0.01)
    assert last.goodput == pytest.approx(0.94, abs=0.02)


def test_a_job_that_has_ended_is_told_of_once():
    done = cli("watch", SAMPLES / "ddp-slow-data", "--json", check=True)
    (alert,) = map(json.loads, done.stdout.splitlines())
    assert (alert["event"], alert["finding"]["ranks"]) == ("opened", [2])
    assert "the job has ended" in done.stderr


def test_what_cannot_be_followed_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("rank,name,start_s,duration_s\n0,forward,0,1\n")
    done = cli("watch", tmp_path / "t.csv")
    assert (done.returncode, "only a folder of `tracecorr run`" in done.stderr) == (2, True)


def test_a_bad_outlet_is_refused_before_the_job_starts(tmp_path):
    job = python(f"open({str(tmp_path / 'ran')!r}, 'w')")
    done = cli("run", "-o", tmp_path / "run", "--webhook", "hooks.example/s3cret", "--", *job)
    assert (done.returncode, "s3cret" in done.stderr, list(tmp_path.iterdir())) == (2, False, [])


def test_alerts_go_on_when_one_log_has_stopped(tmp_path):
    run_folder(delayed(330, Delay("forward", 200, range(260, 330), rank=2)), tmp_path)
    log = tmp_path / "rank0.tclog"
    log.write_bytes(log.read_bytes()[: log.stat().st_size // 160 * 32])
    told = Growing(tmp_path, tmp_path / "growing").to_the_end(2)
    assert events(told) == [("opened", "straggler", [2])]


def test_a_straggler_that_takes_anothers_place_is_told_of_in_time(tmp_path):
    job = delayed(
        170, Delay("data", 150, range(40, 115), 1), Delay("data", 150, range(115, 170), 2)
    )
    told = growing(tmp_path, job).to_the_end(2)
    both = [("opened", [1]), ("closed", [1]), ("opened", [2])]
    assert events(told) == [(event, "straggler", ranks) for event, ranks in both]
    assert 0 < told[2].time_ns - job.step_start(115) < 15e9


def test_a_pace_that_swings_by_more_than_a_straggler_costs_does_not_hide_it(tmp_path):
    swings = Delay("forward", 150, [step for step in range(180) if step % 13 < 8])
    job = delayed(180, swings, Delay("data", 90, range(80, 130), 1))
    told = [each for each in growing(tmp_path, job).to_the_end() if each.alert.finding.ranks]
    assert events(told) == [(event, "straggler", [1]) for event in ("opened", "closed")]
    assert 0 < told[0].time_ns - job.step_start(80) < 15e9
    assert 0 < told[1].time_ns - job.step_start(130) < 25e9


@pytest.mark.parametrize(
    "fault, slow", [("all GPUs", range(100, 400)), ("a slow optimizer", range(270, 450))]
)
def test_in_a_sampled_job_the_cost_of_timing_neither_opens_nor_closes(tmp_path, fault, slow):
    """Steps lose more when sampling starts, at step 200, than the fault adds."""
    case = Case(3, "ddp", 4, 560, "gaussian", sampling=Sampling(8, 200, cost=0.4))
    job = job_with_spell(case, fault, 0.2, slow, scale=0.3)
    told = growing(tmp_path, job).to_the_end(2)
    kind, of_one = SPELLS[fault][1:]
    assert events(told) == [(e, kind, [case.rank] * of_one) for e in ("opened", "closed")]
    assert 0 < told[0].time_ns - job.step_start(slow.start) < 15e9
    assert 0 < told[1].time_ns - job.step_start(slow.stop) < 15e9


def test_a_healthy_job_raises_no_alert_when_sampling_starts_and_stops(tmp_path):
    sampling = Sampling(8, 100, cost=0.4, until=400)
    job = Lockstep("fsdp", 4, 800, sampling=sampling, scale=0.3)
    assert not growing(tmp_path, job).to_the_end(3)
