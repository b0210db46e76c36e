"""Stragglers, Timeline, Communication and Hardware in a real browser, on synthetic jobs."""

import contextlib
import functools
import re
from urllib.parse import parse_qsl

import pytest

import tracecorr
from testkit.browser import NARROW
from testkit.commands import eventually
from testkit.pages import Evidence
from testkit.paths import SAMPLES, corpus
from testkit.simulated import scenes
from tracecorr_dashboards import report


@functools.cache
def site_of(job):
    return Evidence(job())


@pytest.fixture
def show(show, tab):
    tab.page.set_viewport_size(NARROW)
    return lambda job, query: show(site_of(job), query)


def cell(tab, row, column):
    return tab.page.locator(f".ag-row[row-index='{row}'] [col-id={column}]")


def says(tab, row, column, text):
    cell(tab, row, column).get_by_text(text, exact=True).wait_for()


def scroll(tab, row):
    tab.page.evaluate(f"document.querySelector('.ag-body-viewport').scrollTop = {31 * row}")


@pytest.mark.parametrize("rows", ["", "&by=host"])
def test_a_merged_cell_names_and_opens_its_own_rank_and_step(tab, show, rows):
    show(scenes.crowded, f"page=stragglers{rows}")
    assert not tab.crowded()
    rank, step = scenes.SPIKE
    tab.point("heat", step // 2, 0)
    tab.page.get_by_text(f"rank {rank}, step {step}: ").wait_for()
    tab.click("heat", step // 2, 0)
    tab.drawn("timeline")
    assert tab.view() == {"page": "timeline", "step": str(step), "ranks": str(rank)}
    assert not tab.crowded()


def test_a_healthy_jobs_blame_is_called_noise(tab, show):
    show(lambda: tracecorr.load(SAMPLES / "ddp-healthy"), "page=stragglers")
    assert "this is noise" in tab.text()
    assert "most blamed" not in tab.text()
    heat = tab.plotted("heat", "data[0]")
    assert max(map(max, heat["z"])) < 0.25 * heat["zmax"]
    tab.follow("Communication", "communication")
    assert "this is noise" in tab.text()
    waits = tab.plotted("waits", "data[0]")
    assert max(map(max, waits["z"])) < 0.25 * waits["zmax"]


def test_a_job_without_steps_or_phases_shows_who_was_late(tab, show):
    show(scenes.only_messages, "page=timeline")
    labels = tab.page.locator("#graph-timeline .ytick text").all_text_contents()
    assert "rank 17" in map(str.strip, labels[:2])
    assert {"no phase", "exposed wait"} <= {*tab.page.locator(".textpoint").all_text_contents()}
    assert not tab.crowded()


def test_later_stops_at_the_end_of_the_run(tab, show):
    show(scenes.only_messages, "page=timeline&start=0.04&end=0.08")
    tab.redrawn_by("timeline", tab.page.get_by_role("link", name="Later").click)
    assert tab.plotted("timeline", "layout.xaxis.range") == pytest.approx([0.046, 0.086])
    assert "Later" not in tab.text()


def test_untimed_steps_are_marked(tab, show):
    show(scenes.sampled, "page=timeline&start=50&end=60")
    assert "waits not timed" in tab.page.inner_text(".keys")
    assert not tab.crowded()


def test_a_transfers_row_and_its_point_lead_to_the_same_moment(tab, show):
    show(scenes.crowded, "page=communication")
    assert not tab.crowded()
    link = tab.page.locator("td a").first.get_attribute("href")
    point = tab.plotted("sizes", "calcdata[0].map(p => [Math.log10(p.x), Math.log10(p.y)])[0]")
    tab.click("sizes", *point)
    tab.drawn("timeline")
    assert tab.view() == dict(parse_qsl(link[1:]))
    assert "all-reduce</b> of 67.1 MB" in str(tab.plotted("timeline", "data"))


def test_a_point_of_bandwidth_over_time_opens_its_step(tab, show):
    show(scenes.sampled, "page=communication")
    step, rate = tab.plotted("bandwidth", "calcdata[0].map(p => [p.x, p.y]).at(-1)")
    tab.click("bandwidth", step, rate)
    tab.drawn("timeline")
    assert tab.page.inner_text("h2") == f"Step {step}"


def test_the_stalls_scroll_to_the_last_sort_and_open(tab, show):
    show(scenes.crowded, "page=communication")
    says(tab, 0, "step", "200")
    scroll(tab, 400)
    says(tab, 400, "step", "399")
    tab.page.locator(".ag-header-cell[col-id=step]").click()
    says(tab, 0, "step", "399")
    tab.shows_view(page="communication", sort="-step")
    show(scenes.crowded, "page=communication&sort=step")
    says(tab, 3, "step", "3")
    cell(tab, 3, "link").get_by_role("link").click()
    tab.drawn("timeline")
    assert tab.view()["ranks"].startswith("1,")
    assert "step 3<br>" in str(tab.plotted("timeline", "data"))


@pytest.mark.parametrize("fate", ["continue_", "abort"])
def test_sorted_rows_that_come_after_the_new_screen_or_never(tab, show, fate):
    show(scenes.crowded, "page=communication")
    says(tab, 0, "step", "200")
    with tab.holding("**/_dash-rows?*") as next_rows:
        tab.page.locator(".ag-header-cell[col-id=step]").click()
        tab.shows_view(page="communication", sort="-step")
        getattr(next_rows(), fate)()
    says(tab, 0, "step", "399")
    tab.expect_problems("ERR_FAILED")


def test_a_refresh_renews_the_stalls_and_keeps_the_place_in_them(tab, show, stage):
    show(scenes.crowded, "page=communication&sort=step")
    says(tab, 0, "step", "0")
    scroll(tab, 50)
    says(tab, 55, "step", "55")
    stage.put(site_of(scenes.sampled))
    tab.page.evaluate("dash_clientside.set_props('redraw', {data: 'now'})")
    says(tab, 55, "group", "0-3 of 4")


def test_a_drop_of_one_sample_shows_and_a_zoom_finds_its_moment(tab, show):
    show(scenes.crowded, "page=hardware")
    assert not tab.crowded()
    clock = "gpu_sm_clock_mhz"

    def drop():
        lowest = tab.plotted(clock, "data[0]")
        return lowest["x"][lowest["y"].index(600)]

    assert drop() == pytest.approx(scenes.DROP_S, abs=1)
    tab.drag(clock, scenes.DROP_S - 4, scenes.DROP_S + 4, 1000)
    tab.redrawn_by(clock, tab.page.mouse.up)
    assert drop() == pytest.approx(scenes.DROP_S, abs=0.05)
    zoom = [float(tab.view()[name]) for name in ("start", "end")]
    assert zoom == pytest.approx([scenes.DROP_S - 4, scenes.DROP_S + 4], abs=1)
    eventually(lambda: tab.plotted("cuda_allocated_bytes", "layout.xaxis.range") == zoom)


def test_the_report_has_a_plain_table_of_stalls_and_a_coloured_legend(browser, tmp_path):
    (path := tmp_path / "report.html").write_text(report.page(site_of(scenes.crowded)))
    with contextlib.closing(browser.new_page(java_script_enabled=False)) as page:
        page.goto(path.as_uri())
        assert page.locator("tr", has_text="late arrival").count() == 100
        assert page.locator(".keys i").first.get_attribute("style") == "background:#E69F00"


def test_the_whole_run_spans_a_real_traces_events(tab, show):
    run = tracecorr.load(corpus("nsys/nsys-ai-2gpu/h100_2gpu_1s.sqlite"))
    show(lambda: run, "page=timeline&start=0.01&end=0.02")
    tab.redrawn_by("timeline", tab.page.get_by_role("link", name="Whole run").click)
    low, high = tab.plotted("timeline", "layout.xaxis.range")
    events = run.events(0).to_pandas()
    assert (high - low) * 1e9 >= 0.999 * (events["end_ns"].max() - events["start_ns"].min())


def test_a_transfers_row_agrees_with_itself(tab, show):
    run = tracecorr.load(corpus("kineto/nanogpt-8xh100"))
    show(lambda: run, "page=communication")
    row = tab.page.locator("tr", has_text="151 MB").filter(has_text="all-gather").first.inner_text()
    each_us, bus = (float(re.search(rf"([\d.]+) {unit}", row)[1]) for unit in ("us", "GB/s"))
    assert bus == pytest.approx(151e3 / each_us * 7 / 8, rel=0.005)


def test_throughput_is_not_called_a_mean(tab, show):
    show(lambda: tracecorr.load(SAMPLES / "ddp-healthy"), "page=hardware")
    assert "Throughput counts all ranks together." in tab.text()
