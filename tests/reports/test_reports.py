"""The samples, through the command line and the Python API."""

import io

import pytest
from rich.console import Console

import tracecorr
from testkit.commands import cli, report_json
from testkit.paths import SAMPLES
from testkit.simulated.programs import Collective, Work, ddp, slow
from testkit.simulated.simulation import Simulation
from tracecorr.reports.terminal import print_report


def screen(report):
    console = Console(file=io.StringIO(), width=100)
    print_report(console, report, "tracecorr analyze run")
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ddp-healthy", []),
        ("ddp-slow-data", [([2], "data_loading")]),
        ("ddp-slow-backward", [([1], "compute")]),
        ("fsdp-slow-forward", [([3], "compute")]),
        ("ddp-uneven-lengths", [([], "sequence_length")]),
        ("grid-periodic-gc", [([1], "gc")]),
        ("pipeline-heavy-stage", [([1, 3], "stage_imbalance")]),
    ],
)
def test_each_sample_shows_its_planted_fault(name, expected):
    report = tracecorr.analyze(tracecorr.load(SAMPLES / name))
    assert [(finding.ranks, finding.cause) for finding in report.findings] == expected
    assert report.verdict.kind == ("findings" if expected else "healthy")
    assert report.job.status == "completed"


def test_the_json_is_the_python_report_and_has_the_promised_names():
    printed = report_json(SAMPLES / "ddp-slow-data")
    assert printed == tracecorr.analyze(tracecorr.load(SAMPLES / "ddp-slow-data")).to_dict()
    job, rank, finding = printed["job"], printed["ranks"][0], printed["findings"][0]
    for found, names in [
        (job, "status missing_ranks steps step_time_s balanced_speedup replay_error"),
        (job, "collector_overhead"),
        (rank, "rank host collectives matched_collectives wait_s exposed_wait_s blame_s gpu"),
        (rank["clock"], "offset_s drift_ppm uncertainty_s method"),
        (rank["phases_s"], "init data forward backward optimizer"),
        (finding, "kind cause ranks steps lost_s speedup_if_fixed summary evidence advice"),
    ]:
        assert set(names.split()) <= set(found)


@pytest.mark.parametrize(
    ("name", "limit", "status"),
    [("ddp-slow-data", "10", 1), ("ddp-slow-data", "50%", 0), ("ddp-healthy", "0", 0)],
)
def test_fail_above(name, limit, status):
    assert cli("analyze", SAMPLES / name, "--fail-above", limit).returncode == status


def test_tables_come_as_pandas_with_exact_times():
    run = tracecorr.load(SAMPLES / "ddp-slow-data")
    frame = run.to_pandas("communications")
    assert frame["end_ns"].tolist() == run.communications["end_ns"].to_pylist()
    assert (frame["start_ns"] - frame["raw_start_ns"]).nunique() == 1


def test_many_ranks_fit_one_screen():
    text = screen(tracecorr.analyze(Simulation(64, 12, ddp(64, slow([41], "data", 20))).run()))
    assert len(text.splitlines()) <= 24
    assert "Rank 41 spends 20.0 ms a step longer" in text
    assert "the 8 most blamed of 64 ranks" in text


def test_a_name_from_the_trace_stays_text():
    def program(rank, step):
        yield Work("[/bold]\x1b[2J", 10 + 10 * rank)
        yield Collective((0, 1))

    text = screen(tracecorr.analyze(Simulation(2, 20, program).run()))
    assert '"[/bold]?[2J"' in text
    assert "\x1b" not in text
