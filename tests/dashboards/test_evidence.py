"""Each link of a finding leads to a view that shows it. But for the samples, jobs are synthetic."""

import re
from dataclasses import replace

import numpy as np
import pytest
from dash import html

import tracecorr
from testkit.paths import SAMPLES
from testkit.simulated.lockstep import LAYOUTS, Lockstep
from testkit.simulated.sweep import FAULTS, Case
from testkit.writers.attempts import Attempt
from testkit.writers.stacks import in_loop, stacked_run_folder
from tracecorr.api import compare_runs
from tracecorr.model.histories import Frame
from tracecorr.monitor import windows
from tracecorr.readers.source import Source
from tracecorr.reports.failures import phrases
from tracecorr_dashboards import report, screen, widgets
from tracecorr_dashboards.comparison import Comparing
from tracecorr_dashboards.figures import flames
from tracecorr_dashboards.following import Following
from tracecorr_dashboards.live import Live
from tracecorr_dashboards.pages import evidence
from tracecorr_dashboards.view import View

FAULTY = [each.name for each in SAMPLES.glob("*-*") if each.name != "ddp-healthy"]


def site_of(run):
    return Live(run, "job", None)


def figures(parts):
    return {e.name: e.figure for e in widgets.within(parts) if isinstance(e, widgets.Graph)}


def words(parts):
    return " ".join(each for each in widgets.within(parts) if isinstance(each, str))


def follow_all(site):
    """Gives the texts of the links, by the findings' causes."""
    followed = {}
    for finding in site.scene.report.findings:
        links = evidence.links(site.scene, View(), finding)
        followed[finding.cause] = list(links)
        for text, link in links.items():
            view = View.parse(link)
            parts = site.build(view.page, view)
            assert figures(parts) or view.page == "health", (finding.summary, text)
            if view.page == "stragglers":
                heat = figures(parts)["heat"]["data"][0]
                top = np.nanmax(np.array(heat["z"], float))
                assert top - heat["zmin"] > 0.2 * (heat["zmax"] - heat["zmin"]), finding.summary
                name = view.metric.removeprefix("phase:").replace("other", "no phase") or "blame"
                assert f"{name.lower()} by rank and step" in words(parts).lower()
            if view.step:
                assert f"Step {view.step}" in words(parts)
                assert finding.steps[0] <= int(view.step) <= finding.steps[1]
            if view.page == "whatif":
                assert re.search(r"With ranks? .* fixed, a step takes", words(parts))
    return followed


@pytest.mark.parametrize(("at", "fault"), list(enumerate(FAULTS)))
def test_the_links_of_each_simulated_fault(at, fault):
    case = Case(at, list(LAYOUTS)[at % 3], 24 if at % 4 == 0 else 8, 100, "gaussian", fault)
    site = site_of(case.costing(0.2).job.run())
    followed = follow_all(site)
    if fault in ("checkpoint", "evaluation", "pause", "spikes"):  # most steps do not show these
        steps, first = site.scene.steps, site.scene.report.findings[0]
        assert steps.duration[site.scene.telling_step(first)] > 2 * np.median(steps.duration)
    assert followed
    assert all(followed.values())
    if fault in ("loading", "collection"):  # all cells would be alike
        assert "See the heat map" not in followed[case.answer[1]]
    elif fault != "network":
        assert "See the heat map" in next(iter(followed.values()))


@pytest.mark.parametrize("name", FAULTY)
def test_the_links_of_each_sample(name):
    followed = follow_all(site_of(tracecorr.load(SAMPLES / name)))
    assert followed
    assert all(followed.values())


def test_losses_outside_the_steps_open_their_own_stretch(tmp_path):
    job = Attempt().spend(100).join().train(1, extra=200).train(30)
    job.spend(70, "upload").finish(tmp_path)
    site = site_of(tracecorr.load(tmp_path))
    spans = {}
    for finding in site.scene.report.findings:
        (view,) = map(View.parse, evidence.links(site.scene, View(), finding).values())
        spans[finding.cause] = float(view.start), float(view.end)
    assert spans["startup"][0] == 0
    assert spans["warmup"] == pytest.approx((100, 302), abs=1)
    assert spans["shutdown"] == pytest.approx((330, 401), abs=1)
    follow_all(site)


def test_a_leak_opens_the_counters_and_no_heat_map():
    scene = site_of(tracecorr.load(SAMPLES / "ddp-slow-data")).scene
    leak = replace(scene.report.findings[0], kind="memory", cause="host_memory", lost_s=None)
    assert evidence.links(scene, View(), leak) == {"See the counters": "?page=hardware&ranks=2"}


@pytest.fixture(scope="module")
def with_stacks(tmp_path_factory):
    def vary(action, ms):
        return ms + 100 * (action.ranks == 2) if action.name == "forward" else ms

    def code(rank, step, name, left_ms):
        slow = (rank, name) == (2, "forward") and left_ms < 100
        return f"{in_loop(name)} {'hooks.py:8:<b>log' if slow else 'model.py:5:layer'}"

    folder = tmp_path_factory.mktemp("stacks")
    stacked_run_folder(Lockstep("ddp", 4, 150, vary), folder, code)
    return folder


def test_a_long_runs_report_leads_through_a_window_to_the_flame_graph(with_stacks, monkeypatch):
    monkeypatch.setattr(windows, "steps_a_window", lambda recording: 30)
    site = Live(Following(Source([with_stacks], may_fork=False)).look(), "job", None)
    page = report.page(site)
    for text in ("See it in steps", "See the flame graph"):
        place = re.search(f'href="#([^"]*)">{text}', page)[1]
        page = page[page.index(f'id="{place}"') :]
    assert "hooks.py:8" in page.split("data-figure")[1]


def test_the_flame_graphs_set_the_culprit_against_its_peers(with_stacks):
    site = site_of(tracecorr.load(with_stacks))
    assert follow_all(site)["compute"][0] == "See the flame graph"
    found = figures(site.build("code", View("code")))
    own, peers = (found[name] for name in ("flame", "flame-peers"))
    assert own["layout"]["xaxis"]["range"] == peers["layout"]["xaxis"]["range"]
    (bars,) = own["data"]
    slow, usual = map(bars["text"].index, ("hooks.py:8 &lt;b&gt;log", "model.py:5 layer"))
    assert bars["x"][slow] == pytest.approx(100, rel=0.2)
    assert ["213,94,0" in bars["marker"]["color"][at] for at in (slow, usual)] == [True, False]
    assert "hooks.py" not in str(peers["data"])


def test_calls_lie_within_their_callers():
    main, a, b = (Frame("/job/train.py", line, "f") for line in (1, 2, 3))
    library = [Frame("/env/site-packages/torch/nn.py", line, "g") for line in range(5)]
    stacks = {(main, b): 0.02, (main, a, *library): 0.03, (main,): 0.01}
    (bars,) = flames.flame(flames.calls(stacks), None, "", True)["data"]
    assert list(zip(bars["y"], np.round(bars["base"]), np.round(bars["x"]), strict=True)) == [
        (1, 0, 60),
        (2, 0, 30),
        (2, 30, 20),
        (3, 0, 30),
        (4, 0, 30),
    ]


@pytest.mark.parametrize("name", ["ddp-slow-logging", "ddp-stuck-loader", "grid-periodic-gc"])
def test_every_link_of_a_report_has_its_place(name):
    page = report.page(site_of(tracecorr.load(SAMPLES / name))).partition("<script>")[0]
    links, ids = re.findall(r'<a [^>]*href="([^"]*)"', page), re.findall(r' id="([^"]*)"', page)
    assert len(set(ids)) == len(ids)
    assert {link.removeprefix("#") for link in links} <= set(ids)
    assert not re.search("<a( class=[^ ]*)?>|`", page.partition("<body>")[2])


def test_the_simulated_sample_says_so():
    run = tracecorr.load(SAMPLES / "simulated-slow-gpu")
    assert tracecorr.analyze(run).warnings[0].code == "simulated"
    assert "This run is simulated" in words(site_of(run).build("overview", View()))


def test_samples_hold_no_path_of_the_machine_that_recorded_them():
    for name in FAULTY:
        run = tracecorr.load(SAMPLES / name)
        files = {*run.stack_frames["file"].to_pylist(), *run.stacks["file"].to_pylist()}
        assert not [each for each in files if each.startswith("/") and each[:5] != "/opt/"]


def test_backticks_become_code_and_nothing_becomes_markup():
    (said,) = screen.with_code([html.P("Run `a <b>` on it`s ra`nk`")])
    assert [getattr(each, "children", each) for each in said.children] == [
        "Run ",
        "a <b>",
        " on it`s ra`nk`",
    ]
    assert isinstance(said.children[1], html.Code)


def test_several_ranks_take_the_right_verb():
    assert phrases.of_ranks([0, 1], "was killed") == "Ranks 0-1: each was killed."
    assert phrases.of_ranks([1], "was killed") == "Rank 1: was killed."
    said = words(site_of(tracecorr.load(SAMPLES / "ddp-stuck-loader")).build("health", View()))
    assert not re.search(r"ranks [-\d, ]+ was", said)


@pytest.mark.parametrize("pattern", ["{}-{long}", "{long}-{}", "{long}-{}-{long}"])
def test_a_comparison_tells_long_names_apart_and_says_that_a_run_failed(tmp_path, pattern):
    folders = [tmp_path / pattern.format(at, long="x" * 40) for at in "ab"]
    for folder in folders:
        folder.mkdir()
    Attempt().join().train(20).finish(folders[0])
    Attempt().join().train(20).crash(folders[1], 1)
    runs = list(map(tracecorr.load, folders))
    site = Comparing(*compare_runs(runs, list(map(str, folders)), [], None))
    labels = figures(site.build("scaling", View()))["epochs"]["layout"]["yaxis"]["ticktext"]
    assert ["a" in each for each in labels] == [True, False]
    assert max(map(len, labels)) < 40
    first = words(site.build("changes", View())[0])
    assert first.startswith(f"{folders[1].name} crashed. Rank 1 died first")
