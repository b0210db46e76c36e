"""Jobs that time only some steps, to keep to `--max-overhead`."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tracecorr
from testkit.answers import codes, named, worst
from testkit.commands import cli, eventually, execute, python, record, wrapped
from testkit.paths import SCRIPTS
from tracecorr.analysis.failures import hangs
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors import budget
from tracecorr_collectors.agent import excerpts
from tracecorr_collectors.budget import Budget
from tracecorr_collectors.schedule import is_timed

JOB = sys.executable, SCRIPTS / "sampled.py"
SPARING = "--max-overhead", 0
UNSAFE = "other_thread", "prefetch"
THREADS = "idle_thread", "late_thread"
HANGS = "grid", "data", "gil", "SIGSTOP", "barrier"
GARBAGE_AND_THREADS = """
import gc, signal, threading, time
from tracecorr_collectors.torch_probes.sampling.kernels import Remover

signal.alarm(60)
for allocations in range(1, 20):
    threading.Thread(target=lambda: time.sleep(600), daemon=True).start()
    time.sleep(0.01)
    gc.collect(0)
    garbage = [threading.local()]
    garbage.append(garbage)
    del garbage
    gc.set_threshold(allocations)
    Remover().take_out([])
    gc.set_threshold(700)
"""


def by_name(folder, names):
    runs = [tracecorr.load(folder, attempt=at) for at in range(len(names))]
    return {next(iter({*names} & {*run.counters["name"].to_pylist()})): run for run in runs}


def finished(root, names, *flags):
    done = record(root / "run", *JOB, root, *names, flags=flags, report=False)
    return SimpleNamespace(done=done, runs=by_name(root / "run", names))


def untimed(run, rank):
    return [row["untimed"] for row in run.steps.to_pylist() if row["rank"] == rank]


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("sampled"), ("kinds", *UNSAFE, *THREADS), *SPARING)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("full"), ["kinds"], "--max-overhead", 100)


@pytest.fixture(scope="module")
def paced(tmp_path_factory):
    names, flags = ("straggler", "slow_untimed", "long_step"), ("--hang-timeout", 2)
    return finished(tmp_path_factory.mktemp("paced"), names, *SPARING, *flags, "--kill-on-hang")


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    names = "leave", "raise", "SIGKILL", "size"
    return finished(tmp_path_factory.mktemp("crashed"), names, *SPARING).runs


@pytest.fixture(scope="module")
def stuck(tmp_path_factory):
    root, runs = tmp_path_factory.mktemp("stuck"), {}
    folder, names = root / "run", (*HANGS, "timeout")

    def all_hang():
        if len(list(folder.glob(".hang-*/*.alarm"))) >= len(HANGS):
            runs.update(by_name(folder, names))
        return runs and all(run.status == "hung" and len(run.silences) for run in runs.values())

    with wrapped(folder, [*SPARING, "--hang-timeout", 4], *JOB, root, *names):
        eventually(all_hang, 120)
    return runs


@pytest.mark.parametrize(
    ("training", "collectives", "avoidable", "period"),
    [(0.3, 0.6, 1, 1), (0.3, 12, 1, 32), (3, 0.4, 1, 1), (3, 4, 1, 16), (0.3, 18, 0, 1)],
)
def test_the_period_is_the_shortest_that_fits_and_then_stays(
    training, collectives, avoidable, period
):
    costs = {"training": 0, "collectives": 0}
    own = Budget(SimpleNamespace(costs=costs, settings=SimpleNamespace(max_overhead=1)), 0)
    assert (own.period, own.next_review) == (1, 60 * 10**9)
    for _ in range(3):
        costs["training"] += training * budget.SPAN_NS / 100
        costs["collectives"] += collectives * budget.SPAN_NS / 100 / own.period
        own.review(own.next_review, 1 / own.period, avoidable)
        assert own.period == period


def test_hooks_that_a_gpus_queue_hides_cost_nothing_until_it_has_run_dry():
    costs, periods = {"training": 0, "collectives": 0}, []
    own = Budget(SimpleNamespace(costs=costs, settings=SimpleNamespace(max_overhead=1)), 0)
    for felt in (0.02, 1, 0.02):
        costs["collectives"] += 12 * budget.SPAN_NS / 100 / own.period
        own.review(own.next_review, 1 / own.period, 1, felt)
        periods.append(own.period)
    assert periods == [1, 32, 32]


def test_results_steps_phases_and_counts_are_those_of_a_full_recording(sampled, full):
    assert sorted(sampled.done.stdout.splitlines()) == sorted(full.done.stdout.splitlines())
    assert "tracecorr: the" not in sampled.done.stderr
    part, whole = sampled.runs["kinds"], full.runs["kinds"]
    assert len(part.communications) < 0.7 * len(whole.communications)
    assert part.steps.select(["step", "loss"]) == whole.steps.select(["step", "loss"])
    phases = [[n for n in run.phases["name"].to_pylist() if n != "gc"] for run in (part, whole)]
    assert phases[0] == phases[1]
    reports = [tracecorr.analyze(run) for run in (part, whole)]
    assert [r.collectives for r in reports[0].ranks] == [r.collectives for r in reports[1].ranks]
    assert ["steps_sampled" in codes(report) for report in reports] == [True, False]
    assert not codes(reports[0]) & {"unmatched_collectives", "mismatched_collectives"}


def test_what_is_recorded_has_the_numbers_of_a_full_recording(sampled, full):
    fields = ["rank", "step", "op", "group", "seq", "peer", "bytes"]
    part, whole = (
        {
            tuple(row.values())
            for row in each.runs["kinds"].communications.select(fields).to_pylist()
        }
        for each in (sampled, full)
    )
    assert part < whole
    for rank in range(2):
        skipped = untimed(sampled.runs["kinds"], rank)
        assert all(row[1] is None or skipped[row[1]] for row in whole - part if row[0] == rank)


def test_ranks_with_different_periods_share_their_timed_steps(sampled):
    run = sampled.runs["kinds"]
    assert [Log(SCRIPTS / path).period for path in run.ranks["source"].to_pylist()] == [4, 8]
    chosen = [step for step in range(48) if is_timed(step, 8)]
    for rank in range(2):
        assert not np.array(untimed(run, rank))[chosen].any()
        assert sum(untimed(run, rank)) > 20


@pytest.mark.parametrize("name", UNSAFE)
def test_every_step_is_timed_where_sampling_is_not_safe(sampled, name):
    assert not any(sampled.runs[name].steps["untimed"].to_pylist())
    assert "steps_sampled" not in codes(sampled.runs[name])


def test_a_thread_that_never_communicates_is_no_obstacle(sampled):
    assert sum(untimed(sampled.runs["idle_thread"], 0)) > 4


def test_a_thread_that_begins_to_communicate_in_an_untimed_step_is_counted_and_ends_it(sampled):
    run = sampled.runs["late_thread"]
    assert untimed(run, 0)[5] and not any(untimed(run, 0)[-40:])
    report = tracecorr.analyze(run)
    assert [rank.collectives for rank in report.ranks] == [500, 500]
    # The thread keeps to no step, so one rank may record a call whose partner is untimed.
    rows = run.communications.to_pylist()
    assert [(r["rank"], r["matched"]) for r in rows if r["seq"] >= 299] == [(0, True), (1, True)]


def test_a_straggler_is_found_and_the_rank_that_waits_for_it_is_not(paced):
    report = tracecorr.analyze(paced.runs["straggler"])
    assert "steps_sampled" in codes(report)
    assert named(report) == [([1], "forward")]
    assert "replay_inexact" not in codes(report)
    assert report.findings[0].speedup_if_fixed > 1.2


def test_a_job_whose_untimed_steps_are_slow_is_not_healthy(paced):
    run = paced.runs["slow_untimed"]
    assert tracecorr.analyze(run).verdict.kind != "healthy"


def test_a_long_untimed_step_is_no_hang_and_its_collectives_are_counted_once(paced):
    run = paced.runs["long_step"]
    assert untimed(run, 0)[5]
    assert (run.status, "silence_passed" in codes(run)) == ("completed", False)
    assert [rank.collectives for rank in tracecorr.analyze(run).ranks] == [90, 90]


@pytest.mark.parametrize(
    ("fault", "cause", "number"),
    [
        ("grid", "never_entered", 5),
        ("data", "data_loading", None),
        ("gil", "never_entered", 5),
        ("SIGSTOP", "stopped", 5),
        ("barrier", "mismatched_collectives", 5),
        ("timeout", "never_entered", 6),
    ],
)
def test_a_hang_in_an_untimed_step_has_its_collective_and_its_culprit(stuck, fault, cause, number):
    run = stuck[fault]
    assert all(untimed(run, rank)[4] for rank in range(4))
    assert worst(run) == ("hang", cause, [2])
    hang = hangs.diagnose(run)
    assert [each.role for each in hang.ranks] == ["waiting", "waiting", "culprit", "waiting"]
    operation = hang.ranks[3].operation
    assert (operation.op, operation.seq) == ("all_reduce", number or operation.seq)
    assert hang.ranks[2].place.step == 5


@pytest.mark.parametrize("fault", ["grid", "gil", "barrier"])
def test_excerpts_tell_of_that_hang_as_the_whole_logs_do(stuck, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "LAST_RECORDS", 8)
    first = Log(Path(stuck[fault].ranks["source"][0].as_py()))
    for path in (each for each in first.path.parent.glob("*.tclog") if Log(each).job == first.job):
        with path.open("rb") as file:
            (tmp_path / path.name).write_bytes(excerpts.Excerpt(file.fileno()).content())
    part, whole = (hangs.diagnose(run) for run in (tracecorr.load(tmp_path), stuck[fault]))
    assert [(each.role, repr(each.operation)) for each in part.ranks] == [
        (each.role, repr(each.operation)) for each in whole.ranks
    ]


@pytest.mark.parametrize(
    ("fault", "cause"), [("leave", "rank_exited"), ("raise", "exception"), ("SIGKILL", "killed")]
)
def test_a_crash_in_an_untimed_step_has_its_culprit(crashed, fault, cause):
    run = crashed[fault]
    assert all(untimed(run, rank)[4] for rank in range(4))
    assert worst(run) == ("crash", cause, [2])
    assert "damaged_records" not in codes(run)


def test_a_rank_that_gloo_aborts_is_not_blamed_without_a_word_on_sizes(crashed):
    evidence = tracecorr.analyze(crashed["size"]).findings[0].evidence
    assert any("untimed steps keep no sizes" in line for line in evidence)


def test_no_collection_runs_while_the_threads_are_listed():
    """Python 3.11 holds a lock there, which freeing a `threading.local` waits for."""
    execute(*python(GARBAGE_AND_THREADS), check=True)


@pytest.mark.parametrize("value", ["nan", "-1", "101"])
def test_a_budget_that_is_no_percentage_is_refused(value):
    done = cli("run", "--max-overhead", value, "--", "true")
    assert (done.returncode, "--max-overhead" in done.stderr) == (2, True)
