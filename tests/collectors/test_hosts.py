"""Real gloo jobs across hosts whose clocks are set apart and drift."""

import shlex

import pytest

import tracecorr
from testkit.answers import codes, named
from testkit.commands import eventually, record
from testkit.real import hosts
from testkit.real.hosts import Hosts, clock_errors

needs_hosts = pytest.mark.skipif(bool(hosts.unavailable()), reason=str(hosts.unavailable()))
FAULT = "--steps", 40, "--slow", "3:backward:25"


def methods(report):
    return [rank.clock.method for rank in report.ranks]


@needs_hosts
def test_two_hosts_with_a_shared_folder(tmp_path):
    with Hosts(2) as cluster:
        said, truth = cluster.train([tmp_path] * 2, 2, *FAULT)
        eventually(lambda: not cluster.processes(), 5)
    assert ["Rank 3 spends" in text for text in said] == [True, False]
    assert len(list(tmp_path.glob("agent-*"))) == 2
    run = tracecorr.load(tmp_path)
    report = tracecorr.analyze(run)
    assert methods(report) == ["same_clock", "same_clock", "probes", "probes"]
    assert report.job.status == "completed"
    assert report.ranks[3].clock.drift_ppm == pytest.approx(100, abs=15)
    for rank, error in zip(report.ranks, clock_errors(run, report, truth), strict=True):
        assert error <= min(20e-6, rank.clock.uncertainty_s + 1e-6)


@needs_hosts
def test_four_hosts_with_a_folder_each(tmp_path):
    folders = [tmp_path / f"host{at}" for at in range(4)]
    with Hosts(4) as cluster:
        said, truth = cluster.train(folders, 1, *FAULT)
    assert not any("STRAGGLER" in text or "CANNOT TELL" in text for text in said)
    assert ["tracecorr analyze" in text for text in said] == [True, False, False, False]
    run = tracecorr.load(*folders)
    report = tracecorr.analyze(run)
    assert (named(report), methods(report)[1:]) == ([([3], "backward")], ["probes"] * 3)
    assert "causality_violations" not in codes(report)
    assert max(clock_errors(run, report, truth)) <= 20e-6


@needs_hosts
def test_one_wrapper_outside_and_a_firewall_that_drops_probes(tmp_path):
    with Hosts(4, firewall=True) as cluster:
        each = [shlex.join(cluster.on(at, *cluster.job(at, 1, *FAULT))) for at in range(4)]
        done = record(tmp_path, "sh", "-c", " & ".join([*each, "wait"]), env=hosts.VARIABLES)
        eventually(lambda: not cluster.processes(), 5)
    assert "Rank 3 spends" in done.stderr
    run = tracecorr.load(tmp_path)
    report = tracecorr.analyze(run)
    assert (named(report), methods(report)[1:]) == ([([3], "backward")], ["communication"] * 3)
    for rank, error in zip(
        report.ranks[1:], clock_errors(run, report, done.stdout)[1:], strict=True
    ):
        assert error <= rank.clock.uncertainty_s
