"""Forms, their errors, and the findings' links, in a real browser."""

import re
from dataclasses import replace

import pandas as pd
import pytest

import tracecorr
from testkit.browser import NARROW
from testkit.paths import SAMPLES, corpus
from testkit.writers.attempts import Attempt
from tracecorr.api import compare_runs
from tracecorr.reports import predictions
from tracecorr_dashboards import report
from tracecorr_dashboards.comparison import Comparing
from tracecorr_dashboards.live import Live

SAMPLE = SAMPLES / "ddp-slow-logging"


@pytest.fixture(scope="module")
def site():
    return site_of(SAMPLE)


def site_of(path):
    return Live(tracecorr.load(path), "job", None)


def enter(tab, name, keys):
    tab.page.locator(f"input[name={name}]").select_text()
    for key in keys:
        tab.page.keyboard.press({"\t": "Tab", "\n": "Enter"}.get(key, key))


def test_regions_is_one_form_whose_values_survive_a_change_of_tab(tab, show, site):
    show(site, "page=regions")
    enter(tab, "bandwidth", "1Mbit\t20ms\n")
    link = {"bandwidth": 1e6 / 8, "latency": 0.02, "regions": [[0, 1], [2, 3]]}
    true = tracecorr.whatif(tracecorr.load(SAMPLE), **link)
    change = "1 Mbit/s and 20.0 ms of latency between 2 regions"
    title = predictions.headline(change, true.predicted_step_time_s, true.step_time_s)
    tab.page.get_by_text(title).wait_for()
    tab.follow("Overview", "overview")
    tab.follow("Regions", "regions")
    assert (tab.page.inner_text("h2"), tab.page.input_value("[name=latency]")) == (title, "20ms")

    enter(tab, "gpu_price", "x\tx")
    tab.page.get_by_role("button", name="Predict").click()
    tab.page.wait_for_selector(".error")
    assert tab.page.locator(".field:has(.error) > span:first-child").all_inner_texts() == [
        "GPU-hour",
        "GB across",
    ]
    assert tab.page.inner_text("h2") == title


def test_a_forms_values_survive_a_change_of_tab_before_its_answer(tab, show, site):
    show(site, "page=regions")
    with tab.holding("**/_dash-screen?page=regions*") as held:
        enter(tab, "latency", "20ms\n")
        answer = held()
        tab.follow("Overview", "overview")
        answer.abort()
    assert (tab.view()["page"], tab.view()["latency"]) == ("overview", "20ms")


@pytest.mark.parametrize(
    ("page", "name", "text", "words"),
    [
        ("timeline", "ranks", "9", "only for ranks 0-3"),
        ("hardware", "ranks", "<b>", "'<b>' is not a rank"),
        ("whatif", "fix", "0-3", "none is left to set the pace"),
    ],
)
def test_an_error_is_beside_its_field(tab, show, site, page, name, text, words):
    show(site, f"page={page}")
    enter(tab, name, f"{text}\n")
    assert words in tab.page.inner_text(".field:has([aria-invalid=true]) .error")
    assert tab.page.input_value(f"[name={name}]:focus") == text
    assert tab.page.locator(".js-plotly-plot").count()
    enter(tab, name, "1\n")
    tab.page.wait_for_selector(".error", state="detached")


def test_an_error_that_has_no_field_leaves_the_page_too(tab, show, site):
    show(site, "page=timeline&step=999")
    assert "no step 999" in tab.page.inner_text("p.error")
    assert tab.page.inner_text("p.error code") == "step"
    assert tab.page.inner_text("h2").startswith("Step ")


def test_a_finding_shows_its_line_and_leads_to_the_flame_graph(tab, show, site):
    show(site)
    assert tab.page.inner_text(".lines code") == "histograms.py:22 log_histograms"
    tab.follow("See the flame graph", "code")
    tab.page.locator("#graph-flame").get_by_text("histograms.py:22 log_histograms").wait_for()


def test_without_sizes_regions_offers_a_latency(tab, show, tmp_path):
    rows = [
        (rank, name, step + at, length, kind, step)
        for rank in range(2)
        for step in range(20)
        for name, at, length, kind in (
            ("forward", 0, 0.9, "compute"),
            ("all_reduce", 0.9, 0.1, "collective"),
        )
    ]
    table = tmp_path / "times.csv"
    names = ["rank", "name", "start_s", "duration_s", "kind", "step"]
    pd.DataFrame(rows, columns=names).to_csv(table)
    true = tracecorr.whatif(tracecorr.load(table), latency=0.3, regions=[[0], [1]])
    show(site_of(table), "page=regions")
    assert not tab.page.locator("[name=bandwidth]").count()
    enter(tab, "latency", "300ms\n")
    tab.page.get_by_text(f"a step takes {true.predicted_step_time_s:.2f} s").wait_for()
    assert true.predicted_step_time_s > 1.2


def test_a_bandwidth_and_a_latency_both_count_on_real_gpu_traces(tab, show):
    show(site_of(corpus("kineto/nanogpt-8xh100")), "page=regions")
    enter(tab, "bandwidth", "1Gbit\t20ms\n")
    tab.page.get_by_text("of latency").wait_for()
    assert "a step takes 7.44 s" in tab.page.inner_text("h2")


def test_a_table_beside_a_graph_fits_a_narrow_window(tab, show):
    tab.page.set_viewport_size(NARROW)
    show(site_of(SAMPLES / "ddp-padded-batches"), "page=buckets")
    assert not tab.crowded()


def test_a_comparisons_lone_bar_has_room_and_no_ideal_is_explained_unseen(tab, show):
    paths = [str(SAMPLES / name) for name in ("ddp-healthy", "ddp-slow-data")]
    show(Comparing(*compare_runs(list(map(tracecorr.load, paths)), paths, [], None)))
    assert len(tab.plotted("shifts-1-2", "data[0].x")) == 1
    assert not tab.crowded()
    tab.follow("Scaling & cost", "scaling")
    assert "The ideal" not in tab.text()


def test_the_report_opens_what_each_finding_links_to(tab, tmp_path):
    site = Live(tracecorr.load(SAMPLES / "simulated-slow-gpu"), "job", None)
    first = site.scene.report.findings[0]
    site.scene.report.findings.append(replace(first, steps=[14, 14]))
    site.titles = {page: site.titles[page] for page in ("overview", "timeline")}  # quicker to draw
    (tmp_path / "report.html").write_text(report.page(site))
    tab.open((tmp_path / "report.html").as_uri())
    links = tab.page.get_by_role("link", name=re.compile("Open step")).all_inner_texts()
    assert len(set(links)) == 2
    for text in links:
        tab.page.get_by_role("link", name=text).click()
        tab.page.wait_for_selector(":target .xtick")
        assert tab.page.inner_text(":target h2") == text.replace("Open step", "Step")
        assert 0 < tab.page.locator(":target h1").bounding_box()["y"] < 200
    tab.page.reload()
    tab.page.wait_for_selector(":target .xtick")


def test_a_comparison_shows_distinct_names_and_a_failure(tab, tmp_path):
    folders = [tmp_path / f"llama-7b-with-a-long-name-of-many-words-lr{at}" for at in (1, 3)]
    for folder in folders:
        folder.mkdir()
    Attempt().join().train(20).finish(folders[0])
    Attempt().join().train(20).crash(folders[1], 1)
    runs = list(map(tracecorr.load, folders))
    site = Comparing(*compare_runs(runs, list(map(str, folders)), [], None))
    (tmp_path / "report.html").write_text(report.page(site))
    tab.open((tmp_path / "report.html").as_uri())
    labels = tab.page.locator("#graph-epochs .ytick").all_text_contents()
    assert [each.strip()[-3:] for each in labels] == ["lr1", "lr3"]
    assert tab.page.inner_text(".changes h2") == f"{folders[1].name} crashed."
