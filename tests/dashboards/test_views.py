"""The figures and notes of the pages, without a browser."""

import base64
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tracecorr
from testkit.pages import Built, Evidence
from testkit.paths import SAMPLES
from testkit.simulated import scenes
from testkit.simulated.programs import Collective, Work
from testkit.simulated.simulation import Simulation
from tracecorr.align.cutting import cut
from tracecorr.analysis.hardware.counters import Series
from tracecorr.model.run import event_blocks
from tracecorr.monitor.history import History
from tracecorr.monitor.summary import summarise
from tracecorr_dashboards.figures.samples import Samples
from tracecorr_dashboards.grid import Grid
from tracecorr_dashboards.live import Live
from tracecorr_dashboards.palette import LANES, UNTIMED
from tracecorr_dashboards.view import View

CORPUS = Path(os.environ.get("TRACECORR_CORPUS", "corpus"))
in_corpus = pytest.mark.skipif(not CORPUS.exists(), reason="TRACECORR_CORPUS names no corpus")


def images(figure):
    """The lanes that each heat map holds."""
    cells = (trace["z"]["bdata"] for trace in figure["data"] if trace["type"] == "heatmap")
    return [np.frombuffer(base64.b64decode(each), np.uint8) for each in cells]


def covers_all_events(site):
    scene, first = site.scene, site.at("page=timeline&start=0.001&end=0.002")
    low, high = site.at(first.links["Whole run"]).figures["timeline"]["layout"]["xaxis"]["range"]
    blocks = [each for rank in scene.numbers for each in event_blocks(scene.run, rank)]
    events = scene.seconds(np.array([(each.start, each.end) for each in blocks]))
    return low - 1e-6 <= events.min() and events.max() <= high + 1e-6


def test_the_whole_run_includes_operators_outside_all_phases(tmp_path):
    events = [("aten::mm", "cpu_op", 0), ("forward", "user_annotation", 4000)]
    events.append(("aten::mm", "cpu_op", 9000))
    spans = (
        f'{{"ph":"X","cat":"{kind}","name":"{name}","pid":1,"tid":1,"ts":{at + 1e6},"dur":1000}}'
        for name, kind, at in events
    )
    (tmp_path / "trace.json").write_text(f'{{"schemaVersion":1,"traceEvents":[{",".join(spans)}]}}')
    site = Evidence(tracecorr.load(tmp_path))
    assert len(site.scene.run.phases) == 1
    assert covers_all_events(site)


@in_corpus
def test_the_whole_run_of_a_real_nsight_trace():
    assert covers_all_events(
        Evidence(tracecorr.load(CORPUS / "nsys/nsys-ai-2gpu/h100_2gpu_1s.sqlite"))
    )


@in_corpus
def test_a_real_mpi_trace_fills_its_lanes_and_draws_its_latest_rank():
    site = Evidence(tracecorr.load(CORPUS / "otf2/tracer-stencil4d-32"))
    figure = site.at("page=timeline").figures["timeline"]
    assert "rank 26 " in figure["layout"]["yaxis"]["ticktext"][:4]
    assert (images(figure)[0] < len(LANES)).mean() > 0.9


def test_a_sampled_run_says_what_was_not_timed():
    site = Evidence(scenes.sampled())
    steps = site.scene.steps
    whole = site.at("page=timeline&start=30&end=300")
    assert all(
        (lane == list(LANES).index(UNTIMED)).mean() > 0.7
        for lane in images(whole.figures["timeline"])
    )
    untimed = site.at(f"page=timeline&step={steps.numbers[steps.untimed][0]}")
    assert "with any waits" in str(untimed.figures)
    assert UNTIMED in untimed.text
    timed = int(untimed.links["Next timed step"].partition("step=")[2])
    assert steps.steady[timed]

    stragglers = site.at("page=stragglers")
    assert stragglers.figures["heat"]["data"][0]["x"] == [*map(str, steps.numbers[steps.steady])]
    assert (
        f"Left out: {steps.untimed[: steps.steady.nonzero()[0][-1]].sum()} steps" in stragglers.text
    )
    waits = site.at("page=communication").figures["waits"]["data"][0]["z"]
    assert sum(waits[2]) == pytest.approx(site.scene.report.ranks[2].exposed_wait_s, rel=0.02)
    throughput = site.at("page=hardware").figures["training-0"]["data"][0]
    assert len(throughput["x"]) == steps.training.sum()


def test_a_window_does_not_pass_for_the_whole_run():
    run = cut(tracecorr.load(SAMPLES / "ddp-healthy"), range(10, 20))
    page = Evidence(run).at("page=timeline")
    assert ("Whole window" in page.links, "Whole run" in page.links) == (True, False)
    assert "window's start" in page.figures["timeline"]["layout"]["xaxis"]["title"]["text"]


def test_rare_events_are_counted_and_not_given_as_rates():
    page = Evidence(scenes.crowded()).at("page=hardware")
    assert page.figures["cuda_alloc_retries"]["data"][-1]["y"][-1] == 99
    assert "Zero throughout: Failed CUDA allocations." in page.text


def test_throughput_is_said_to_be_of_all_ranks():
    page = Evidence(tracecorr.load(SAMPLES / "ddp-healthy")).at("page=hardware")
    assert "Throughput counts all ranks together." in page.text


def test_a_rows_size_time_and_bandwidth_agree_also_across_windows():
    def program(rank, step):
        yield Work("forward", 10)
        yield Collective(
            (0, 1, 2, 3), 1 + step * 7 % 5 + step // 20, size=1_100_000 + step % 20 * 9000
        )

    run = Simulation(4, 40, program).run()
    history = History([summarise(cut(run, steps)) for steps in (range(20), range(20, 40))])
    for report in (tracecorr.analyze(run), history.report(lambda *_: None)):
        (row,) = report.communication
        assert row.algbw_bytes_per_s == pytest.approx(row.bytes / row.median_transfer_s)
        assert row.busbw_bytes_per_s == pytest.approx(1.5 * row.algbw_bytes_per_s)


def test_a_grid_sends_a_block_at_a_time_and_sorts_all_its_rows():
    keys = {"n": np.arange(100_000.0)}
    grid = Grid("many", {"n": "N"}, 0, keys, lambda at: {"n": str(at)}, "n")
    assert len(str(grid.to_plotly_json())) < 2000
    block = grid.block(100, "-n")
    assert block == {"count": 100_000, "rows": [{"n": str(99_899 - n)} for n in range(100)]}


def series(time, values, paused=(), total=False):
    time, values = np.array(time), np.array(values, float)
    covered = np.diff(time) * ~np.isin(np.arange(len(time) - 1), paused)
    return Series(0, "", time, values, total, 100, np.append(0, covered.cumsum()), 0, values)


def test_thinning_keeps_extremes_and_pauses():
    values = np.ones(10_000)
    values[[1234, 8765]] = 0, 9
    thin = Samples.of(series(100 * np.arange(10_000), values, [5000]), 0, 10**6).thinned(50)
    assert len(thin.time) < 60
    assert thin.time[np.isin(thin.value, (0, 9))].tolist() == [123_400, 876_500]
    assert thin.time[np.isnan(thin.value)].tolist() == [500_050]


def test_two_samples_close_together_make_up_no_peak():
    ticking = series([0, 100, 200, 201, 300], [0, 1, 1, 2, 3], total=True)
    assert Samples.of(ticking, 0, 300).value.max() == 2e7


def page_of(run, page):
    return Built(Live(run, "job", None).build(page, View(page)))


def test_the_step_time_draws_all_steps_that_it_does_not_say_it_leaves_out():
    page = page_of(scenes.sampled(), "overview")
    left_out = re.search(r"Without (\d+) ", page.text)
    assert len(page.figures["steps"]["data"][0]["x"]) == 600 - int(left_out[1] if left_out else 0)


@pytest.mark.parametrize(("name", "trend"), [("ddp-healthy", False), ("ddp-slow-logging", True)])
def test_memory_speaks_of_a_trend_and_a_leak_only_with_enough_samples(name, trend):
    page = page_of(tracecorr.load(SAMPLES / name), "life")
    names = [each["name"] for each in page.figures["host_memory"]["data"]]
    assert ["trend" in names, "dashed" in page.text, "No leak" in page.text] == [trend] * 3


def test_an_input_that_does_not_say_how_it_ended_rules_out_no_crash():
    run = replace(scenes.only_messages(), status="unknown")
    assert "No hang or crash" not in page_of(run, "health").text


@in_corpus
def test_notes_and_charts_on_real_inputs_claim_no_more_than_there_is():
    logs = page_of(tracecorr.load(CORPUS / "nvidia-smi/p40-dmon"), "overview")
    assert (len(logs.figures["gpu_power_w"]["data"]), "Each GPU is a line" in logs.text) == (
        4,
        True,
    )
    dumps = tracecorr.load(CORPUS / "flight-recorder/nvrx-gpu_error_2nd")
    assert not page_of(dumps, "overview").figures | page_of(dumps, "health").figures
    assert "thin lane" not in page_of(tracecorr.load(CORPUS / "horovod/smdebug"), "timeline").text
    # It has 32 of a thousand steps.
    table = Evidence(tracecorr.load(CORPUS / "timings/heavy-last-stage.parquet"))
    for page, name in (("hardware", "training-0"), ("communication", "bandwidth")):
        traces = table.at(f"page={page}").figures[name]["data"]
        assert {each["mode"] for each in traces} == {"markers"}
    assert re.findall(r"\nrank (\d)", table.at("page=stragglers").text)[:2] == ["7", "6"]
