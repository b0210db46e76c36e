"""What cannot be seen is said, and is never healthy."""

import pytest

import tracecorr
from testkit.answers import codes

pytestmark = pytest.mark.cuda


def cannot_tell(run, code):
    report = tracecorr.analyze(run)
    assert (report.verdict.kind, report.job.steps) == ("cannot_tell", 16)
    return next(warning.message for warning in report.warnings if warning.code == code)


def test_a_wait_in_cxx(stand_in):
    cannot_tell(stand_in.run("waits-in-cxx")[1], "await_unseen")


@pytest.mark.parametrize(("fault", "ranks"), [("--slow-link 12", []), ("--slow-gpu 1.5", [2])])
def test_a_fault_behind_a_wait_in_cxx_is_found_or_left_open(stand_in, fault, ranks):
    report = tracecorr.analyze(stand_in.run(f"waits-in-cxx {fault}")[1])
    assert report.verdict.kind != "healthy"
    assert all(finding.ranks == ranks for finding in report.findings)


def test_a_graph_that_cxx_captured(stand_in):
    assert "torch.cuda.graph" in cannot_tell(stand_in.run("graph-of-cxx")[1], "graphs_unseen")


def test_replays_that_overwrite_their_times_before_one_queue_lets_us_read_them(stand_in):
    _, run = stand_in.run("graph --one-queue --log-every 99 --slow-gpu 1.5")
    assert "reading the loss" in cannot_tell(run, "graphs_unseen")


def test_a_graph_whose_prefetches_marks_would_hold_back(stand_in):
    _, run = stand_in.run("graph-fsdp2 --one-queue")
    assert "CUDA_DEVICE_MAX_CONNECTIONS" in cannot_tell(run, "graphs_unseen")


def test_a_graph_on_a_torch_that_has_no_event_nodes(oldest):
    assert "torch 2.8" in cannot_tell(oldest.run("graph --slow-gpu 1.5")[1], "graphs_unseen")


def test_a_fault_between_the_sampled_steps(stand_in):
    _, run = stand_in.run("fsdp2 --one-queue --steps 36 --slow-loader 3 --since 35")
    assert run.steps["untimed"][35].as_py()
    assert "steps_sampled" in codes(run)
    found = tracecorr.analyze(run).findings
    assert [(each.cause, each.ranks, each.steps) for each in found[:1]] == [
        ("data_loading", [2], [35, 35])
    ]


def test_the_newest_gather_is_seen(stand_in):
    _, run = stand_in.run("gathers")
    gathers = run.to_pandas("communications").query("op == 'gather'")
    assert len(gathers) == 4 * 16
    found = gathers[["matched", "root", "bytes"]].drop_duplicates().values.tolist()
    assert found == [[1, 0, run.world_size * 4096]]
    assert tracecorr.analyze(run).verdict.kind == "healthy"


def test_annotations_in_a_graph_happen_at_each_replay(stand_in):
    """The job's environment has no tracecorr, and its host runs ahead."""
    _, run = stand_in.run("annotated-graph --log-every 99")
    table = tracecorr.summarize(run).query("rank == 1")
    assert table["counted"].tolist() == list(range(16))
    assert run.to_pandas("phases").query("rank == 1 and name == 'both passes'").shape[0] == 16
    assert tracecorr.analyze(run).verdict.kind == "healthy"
