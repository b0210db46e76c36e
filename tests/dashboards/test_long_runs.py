"""A week-long run is shown from its summaries, and in detail one window at a time."""

import shutil

import pytest
from plotly.io.json import to_json_plotly

import tracecorr
from testkit.commands import eventually, python, wrapped
from testkit.paths import SAMPLES
from testkit.simulated.large import Fault
from testkit.simulated.week import Week
from testkit.writers.segments import segmented
from tracecorr.loading import Opened
from tracecorr.monitor import history, windows
from tracecorr.monitor.trimming import Trimmer
from tracecorr.readers.source import Source
from tracecorr_dashboards import report
from tracecorr_dashboards.following import Following
from tracecorr_dashboards.live import Live
from tracecorr_dashboards.pages import PAGES
from tracecorr_dashboards.view import View

STEPS, WIDTH = 1280, 128


@pytest.fixture(scope="module", autouse=True)
def _small_windows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "steps_a_window", lambda recording: WIDTH)
        yield


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    Week(1, 4, STEPS, [Fault(2, "data", 20, 500, 800)]).write(folder, leaking=[1])
    return folder


@pytest.fixture
def read(monkeypatch):
    """The steps that are read from now on."""
    found, window = [], Opened.window
    monkeypatch.setattr(Opened, "window", lambda o, steps: found.append(steps) or window(o, steps))
    return found


def opened(folder):
    following = Following(Source([folder], may_fork=False))
    return Live(following.look(), "week", following.look)


def drawn(site, page, **settings):
    return to_json_plotly(site.build(page, View(page, **settings)))


def test_from_the_week_to_a_window_to_a_step(tab, show, week):
    def click(step):
        zoom = tab.plotted("life", "layout.meta")
        x = next(x for x, (_, last) in zip(zoom["at"], zoom["steps"], strict=True) if last >= step)
        tab.click("life", x, tab.plotted("life", "layout.yaxis.range")[1] / 3)

    short = Live(tracecorr.load(SAMPLES / "ddp-slow-data"), "short", None)
    show(opened(week))
    assert tab.page.inner_text("main > :first-child").startswith("Goodput")
    verdict = tab.page.locator(".verdict.first h2")
    assert "Rank 2 spends" in verdict.inner_text()
    assert "in steps 500-799" in verdict.inner_text()
    assert sum(verdict.bounding_box()[each] for each in ("y", "height")) < 400
    bar = sum(each["x"][0] for each in tab.plotted("ledger", "data"))
    assert bar == pytest.approx(tab.plotted("ledger", "layout.xaxis.range")[1])

    tab.follow("Life", "life")
    marks = {each["name"]: each for each in tab.plotted("life", "data")}
    assert {"data", "forward", "backward", "waiting, transfers and the rest"} <= set(marks)
    assert len(marks["checkpoint saved"]["x"]) == STEPS // 100
    assert "rank 2: data loading" in tab.page.inner_text("#graph-life")
    assert "Host memory: up " in tab.page.inner_text("main")
    assert [each["name"] for each in tab.plotted("host_memory", "data")][1:] == [
        "rank 1",
        "trend",
    ]
    tab.redrawn_by("life", lambda: click(700))
    assert tab.view() == {"page": "life", "steps": "640:768"}
    click(700)
    tab.drawn("timeline")
    assert tab.page.inner_text("h2") == "Step 700"
    assert "only steps 640-767" in tab.page.inner_text(".window")

    # Its times count from the window's start, which the address must therefore name.
    low, high = tab.plotted("timeline", "layout.xaxis.range")
    tab.drag("timeline", low + 0.4 * (high - low), low + 0.6 * (high - low), 30)
    tab.redrawn_by("timeline", tab.page.mouse.up)
    assert (tab.view()["window"], "step" in tab.view()) == ("640", False)
    tab.follow("Stragglers", "stragglers")
    assert "only steps 640-767" in tab.page.inner_text(".window")
    tab.follow("Earlier steps", "stragglers")
    assert "only steps 512-639" in tab.page.inner_text(".window")

    show(short)
    tab.drag("steps", 10, 20, 100)
    tab.redrawn_by("steps", tab.page.mouse.up)
    assert tab.view()["steps"] == "10:21"
    tab.open(tab.page.url)
    assert tab.plotted("steps", "data[0].x") == list(range(10, 21))


def test_the_first_views_read_no_steps_and_the_others_one_window(week, read):
    opened(week)
    read.clear()
    site = opened(week)
    assert "See it in steps 640-767" in drawn(site, "overview")
    assert "Step time by phase" in drawn(site, "life")
    assert read == []
    assert "Open step" in drawn(site, "overview", steps="640:768")
    for page in set(PAGES) - {"overview", "life", "health"}:
        assert "only steps 640-767" in drawn(site, page)
    assert read == [range(640, 768)]
    assert site.report == tracecorr.analyze(week)
    assert "only steps 128-255" in drawn(site, "stragglers", steps="120:200")
    with pytest.raises(tracecorr.InputError, match="no step 5000, only steps 0-1279"):
        drawn(site, "timeline", step="5000")
    page = report.page(site).partition("<script>")[0]
    assert all(each in page for each in ("Step time by phase", "only steps 640-767", "Goodput"))
    assert "NaN" not in page


def test_a_refresh_reads_and_joins_only_what_is_new(week, tmp_path, read, monkeypatch):
    folder = shutil.copytree(week, tmp_path / "run")
    logs = {log: log.read_bytes() for log in folder.glob("rank*.tclog")}
    joins, add = [], history.History._add
    monkeypatch.setattr(history.History, "_add", lambda *both: joins.append(1) or add(*both))
    following = Following(Source([folder], may_fork=False))
    for share in (0.8, 0.9, 1):
        for log, content in logs.items():
            log.write_bytes(content[: int(len(content) * share) // 32 * 32])
        read.clear()
        joins.clear()
        job = following.look().job
        if share > 0.8:
            assert max(len(read), len(joins)) <= 4
    assert following.look().job is job
    assert job.report == opened(week).report


def test_steps_that_lost_their_detail_are_still_in_its_life(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "steps_a_window", lambda recording: 768)
    Week(1, 2, 3000).write(folder := tmp_path)
    segmented(folder)
    trimmer = Trimmer(folder, 1 << 20)
    while not trimmer.open().first_kept_step:
        assert trimmer.trim()
    site = opened(folder)
    life = drawn(site, "life")
    assert all(each in life for each in ("Steps 1-2999", "lost their detail", "1 checkpoint"))
    assert "Steps 100-199" in drawn(site, "life", steps="100:200")
    with pytest.raises(tracecorr.InputError, match="step 5 has lost its detail"):
        drawn(site, "timeline", step="5")


def test_a_running_job_opens_at_its_latest_window(tmp_path):
    code = """
import sys, time, tracecorr
for line in sys.stdin:
    for _ in range(int(line)):
        with tracecorr.phase("forward"):
            time.sleep(0.001)
        tracecorr.step()
    print(flush=True)
raise ValueError("bad batch")
"""

    def train(steps):
        job.stdin.write(b"%d\n" % steps)
        job.stdin.flush()
        job.stdout.readline()

    def shows(words, page, **settings):
        eventually(lambda: site.refresh() or words in drawn(site, page, **settings))

    with wrapped(tmp_path / "run", ["--no-report"], *python(code)) as (job, _):
        train(5 * WIDTH)
        site = opened(tmp_path / "run")
        assert (site.status, site.follows) == ("running", True)
        shows("only steps 512-639", "timeline")
        train(WIDTH)
        shows("only steps 640-767", "timeline")
        assert "Follow the latest" in drawn(site, "timeline", window="512")
        assert "only steps 512-639" in drawn(site, "timeline", window="512")
        job.communicate()
    shows("bad batch", "health", window="0")
    assert "See who is where" in drawn(site, "overview")
    eventually(lambda: site.refresh() or (site.status, site.follows) == ("failed", False))
