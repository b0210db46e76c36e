"""Who may see the dashboard, and that every page can be built for any input."""

import http.client
import json
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest
from plotly.io.json import to_json_plotly

import tracecorr
from testkit.browser import dashboard
from testkit.commands import cli
from testkit.paths import SAMPLES
from testkit.simulated.programs import Work, ddp, grid, pipeline, slow
from testkit.simulated.simulation import Simulation
from testkit.writers import traces
from tracecorr_dashboards import report
from tracecorr_dashboards.live import Live
from tracecorr_dashboards.pages import PAGES
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import View

SAMPLE = SAMPLES / "ddp-slow-data"


def get(address, path="/", **headers):
    link = http.client.HTTPConnection(urlsplit(address).netloc)
    link.request("GET", path, headers=headers)
    return link.getresponse()


def drawn(scene, page, **settings):
    return to_json_plotly(PAGES[page].build(scene, View(page, **settings)))


def figures(text):
    found = []
    json.loads(
        text, object_hook=lambda part: found.append(part["figure"]) if "figure" in part else part
    )
    return found


def test_only_the_token_is_let_in():
    with dashboard(SAMPLE) as address:
        for path in (
            "/",
            "/_dash-layout",
            "/_dash-library/plotly.js",
            "/assets/style.css",
            "/?token=",
            "/?token=%C3%A9",
        ):
            refused = get(address, path, Host="localhost:9999")
            assert (refused.status, refused.getheader("Set-Cookie")) == (403, None)
            assert b"?token=" in refused.read()
        assert address.startswith("http://127.0.0.1:")
        first = get(address, "/?" + urlsplit(address).query)
        assert (first.status, first.getheader("Server")) == (200, "waitress")
        cookie, *attributes = first.getheader("Set-Cookie").split("; ")
        assert attributes == ["HttpOnly", "SameSite=Lax"]
        assert get(address, "/_dash-layout", Cookie=cookie).status == 200
        assert get(address, "/_dash-layout", Cookie=cookie[:-1]).status == 403
        assert get(address, "/node/7?page=x").getheader("Location") == "./7/?page=x"


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("dash", SAMPLE, "--port", port := taken.getsockname()[1])
    assert (done.returncode, f"port {port}" in done.stderr) == (2, True)


JOBS = {
    "one rank": lambda: Simulation(1, 10, ddp(1)).run(),
    "one step": lambda: Simulation(2, 1, ddp(2)).run(),
    "no steps": lambda: Simulation(2, 0, ddp(2)).run(),
    "no communication": lambda: Simulation(2, 9, lambda *_: [Work("forward", 5)]).run(),
    "a rank missing": lambda: Simulation(4, 9, ddp(4, slow([2], "data", 9))).run(without=[0]),
    "pipeline": lambda: Simulation(20, 6, pipeline(4, slow([2], "forward", 9), replicas=5)).run(),
}


@pytest.mark.parametrize("name", [*JOBS, *(each.name for each in SAMPLES.glob("*-*"))])
def test_every_page_shows_something_or_says_why_not(name):
    site = Live(JOBS[name]() if name in JOBS else tracecorr.load(SAMPLES / name), name, None)
    page = report.page(site).partition("<script>")[0]
    sections = page.split("<h1>")[1:]
    assert sections
    for section in sections:
        assert any(each in section for each in ("data-figure", "card empty", "<pre>"))
    assert "NaN" not in page


@pytest.mark.parametrize(
    ("page", "settings", "words"),
    [
        ("timeline", {"step": "999"}, "no step 999"),
        ("timeline", {"start": "nan", "end": "1"}, "not a number"),
        ("timeline", {"start": "2", "end": "1"}, "in that order"),
        ("timeline", {"ranks": "9"}, "only for ranks 0-3"),
        ("stragglers", {"steps": "500:600"}, "no step"),
        ("whatif", {"fix": "two"}, "not a rank"),
    ],
)
def test_a_link_that_does_not_fit_the_job_is_explained(page, settings, words):
    with pytest.raises(tracecorr.InputError, match=words):
        drawn(Scene(tracecorr.load(SAMPLE)), page, **settings)


def test_merged_cells_keep_a_lone_spike_and_lead_to_it():
    job = Simulation(96, 12, grid(8, 12, slow([41], "forward", 30, [7])))
    (heat,) = figures(drawn(Scene(job.run()), "stragglers"))[0]["data"]
    row, column = np.unravel_index(np.argmax(heat["z"]), np.shape(heat["z"]))
    assert len(heat["z"]) < 96
    assert heat["customdata"][row][column] == [7, 41]


def test_a_longer_run_sends_no_more():
    short, long = (Scene(Simulation(2, steps, ddp(2), 0.1).run()) for steps in (900, 3600))
    for page in PAGES:
        sizes = [len(drawn(scene, page, start="0", end="200")) for scene in (short, long)]
        assert sizes[1] < 1.3 * sizes[0]


def test_raw_clocks_show_the_skew_that_aligned_ones_remove(tmp_path):
    job = Simulation(2, 10, ddp(2), 0.01)
    traces.write(tmp_path, job, metadata="seq", clock=lambda rank, time: time + rank * 8_000_000)
    scene = Scene(tracecorr.load(tmp_path))
    for clock, skew in (("", 0), ("raw", 0.008)):
        (figure,) = figures(drawn(scene, "timeline", step="5", clock=clock))
        (labels,) = (trace for trace in figure["data"] if trace.get("mode") == "text")
        points = list(zip(labels["x"], labels["y"], labels["text"], strict=True))
        first, second = {y: x for x, y, text in points[::-1] if text == "forward"}.values()
        assert abs(second - first) == pytest.approx(skew, abs=0.0005)
        assert "forward_kernel" in labels["text"]
