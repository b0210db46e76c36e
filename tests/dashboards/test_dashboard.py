"""The dashboard and the HTML report, in a real browser."""

import contextlib
import http.client
import http.server
import re
import subprocess
import threading
from urllib.parse import urljoin, urlsplit

import pandas as pd
import pytest

import tracecorr
from testkit.browser import LAPTOP, dashboard
from testkit.commands import TRACECORR, cli, environment, eventually, python
from testkit.paths import SAMPLES, corpus
from tracecorr_dashboards.live import Live
from tracecorr_dashboards.pages import PAGES

HOSTILE = "<a href='#x'>b</a><img src=x onerror=window.ran=1></script>%{x}"


@pytest.fixture(scope="module")
def recorded():
    with dashboard(SAMPLES / "ddp-slow-data") as address:
        yield address


@pytest.fixture(scope="module")
def site():
    return Live(tracecorr.load(SAMPLES / "ddp-slow-data"), "job", None)


def walk(tab, culprit, column, step):
    """From the verdict to the heat map, to a step's timeline, and into it."""
    assert tab.page.inner_text("h2").startswith(f"Rank {culprit} spends")
    tab.follow("See the heat map", "stragglers")
    blame = [sum(row) for row in tab.plotted("heat", "data[0].z")]
    assert blame.index(max(blame)) == culprit
    tab.click("heat", column, culprit)
    tab.drawn("timeline")
    assert (tab.view()["step"], tab.page.inner_text("h2")) == (str(step), f"Step {step}")
    assert {"exposed wait", "transfer", "critical path", "last to arrive"} <= {
        *tab.text().split("\n")
    }
    low, high = tab.plotted("timeline", "layout.xaxis.range")
    wanted = [low + share * (high - low) for share in (0.45, 0.5)]
    tab.drag("timeline", *wanted, 30)
    tab.redrawn_by("timeline", tab.page.mouse.up)
    zoomed = tab.plotted("timeline", "layout.xaxis.range")
    assert zoomed == pytest.approx(wanted, abs=(high - low) / 200)
    assert [float(tab.view()[name]) for name in ("start", "end")] == pytest.approx(zoomed)
    return zoomed


def test_from_the_verdict_to_a_zoomed_step_and_back(tab, recorded):
    tab.open(recorded)
    zoomed = walk(tab, culprit=2, column=20, step=21)
    tab.open(tab.page.url)
    assert tab.plotted("timeline", "layout.xaxis.range") == zoomed
    tab.redrawn_by("timeline", tab.page.go_back)
    assert tab.page.inner_text("h2") == "Step 21"
    low, high = tab.plotted("timeline", "layout.xaxis.range")
    tab.redrawn_by("timeline", lambda: tab.page.locator(".nsewdrag").first.dblclick(force=True))
    wider = tab.plotted("timeline", "layout.xaxis.range")
    assert wider == pytest.approx([2 * low - high, 2 * high - low])


def test_the_same_walk_on_real_gpu_traces_reaches_the_kernels(tab, show):
    show(Live(tracecorr.load(corpus("kineto/nanogpt-8xh100")), "job", None))
    walk(tab, culprit=1, column=2, step=12)
    assert "launched by aten::" in str(tab.plotted("timeline", "data"))


def test_zooming_the_heat_map_and_choosing_ranks_to_fix(tab, show, site):
    show(site, "page=stragglers")
    tab.drag("heat", 9, 19, 1)
    tab.redrawn_by("heat", tab.page.mouse.up)
    assert tab.view() == {"page": "stragglers", "steps": "10:21"}

    tab.follow("What if", "whatif")
    assert re.search(r"rank 2 fixed.*1\.[34]\dx", tab.text(), re.DOTALL)
    tab.page.fill("main input", "0")
    tab.page.press("main input", "Enter")
    tab.page.get_by_text("With rank 0 fixed").wait_for()
    tab.drawn()
    assert "1.00x" in tab.text()


def test_the_theme_follows_the_link(tab, show, site):
    show(site, "page=health&theme=dark")
    tab.follow("Overview", "overview")
    colour = "getComputedStyle(document.querySelector('#root')).backgroundColor"
    assert tab.page.evaluate(colour) == "rgb(20, 23, 28)"


def test_a_legend_stays_off_its_plot_when_the_window_is_resized(tab, show, site):
    show(site)
    for width in (900, 1400, LAPTOP["width"]):
        before = tab.plotted("time", "_fullLayout.width")
        tab.page.set_viewport_size({**LAPTOP, "width": width})
        eventually(lambda was=before: tab.plotted("time", "_fullLayout.width") != was)
        eventually(lambda: not tab.crowded())


def test_names_stay_text_in_the_app_and_in_the_report(tab, show, tmp_path):
    rows = [
        (rank, HOSTILE, step + at, length, kind, step, HOSTILE, 1000, f"{rank}{HOSTILE}")
        for rank in range(3)
        for step in range(20)
        for work in [0.9 if rank == 1 else 0.6]
        for at, length, kind in ((0, work, "compute"), (work, 1 - work, "collective"))
    ]
    names = "rank name start_s duration_s kind step group bytes host"
    table, report = tmp_path / "<b>.csv", tmp_path / "report.html"
    pd.DataFrame(rows, columns=names.split()).to_csv(table)
    acted = "window.ran ?? document.querySelector('img, svg a, [href=\"#x\"], .name b')"
    show(Live(tracecorr.load(table), table.name, None), "page=stragglers&by=host")
    assert "1<a href" in tab.page.inner_text("#graph-heat")
    tab.follow("Communication", "communication")
    tab.page.locator(".ag-cell", has_text=HOSTILE[:20]).first.hover()
    assert HOSTILE[:20] in tab.page.inner_text(".ag-tooltip")
    for page in PAGES:
        assert tab.page.evaluate(acted) is None
        tab.page.click(f"nav a[href$={page}]")
        tab.drawn(page)
    cli("analyze", table, "--html", report, check=True)
    tab.open(report.as_uri())
    assert tab.page.evaluate(acted) is None
    assert HOSTILE in tab.page.inner_text("h2")
    assert HOSTILE[:20] in tab.page.inner_text("#graph-timeline")
    tab.page.click("text=See the heat map")
    assert tab.page.url.endswith("#stragglers")


def test_a_running_job_is_followed_to_its_end(tab, tmp_path):
    code = """
import sys, time, tracecorr
for line in sys.stdin:
    for _ in range(10):
        time.sleep(0.01); tracecorr.step()
    print(flush=True)
"""
    command = list(map(str, [*TRACECORR, "run", "-o", tmp_path, "--", *python(code)]))
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, bufsize=0, env=environment()) as job:

        def train():
            job.stdin.write(b"\n")
            job.stdout.readline()

        train()
        with dashboard(tmp_path) as address:
            tab.open(address)
            eventually(lambda: "10\nsteps" in tab.text())
            assert tab.page.inner_text(".badge") == "live"
            train()
            eventually(lambda: "20\nsteps" in tab.text())
            job.stdin.close()
            eventually(lambda: tab.page.inner_text(".badge") == "completed")
            tab.page.goto("about:blank")


@contextlib.contextmanager
def proxy(address, strips, prefix="/user/me"):
    """With no prefix it is as a tunnel: the browser's Host goes through."""

    class Forward(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            link = http.client.HTTPConnection(urlsplit(address).netloc)
            path = self.path.removeprefix(prefix * strips)
            link.request(self.command, path, body, dict(self.headers))
            answer = link.getresponse()
            self.send_response(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(answer.read())

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}/?{urlsplit(address).query}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("strips", [True, False])
def test_under_a_proxys_prefix(tab, recorded, strips):
    tab.page.context.clear_cookies()
    with proxy(recorded, strips) as address:
        tab.open(address)
        tab.follow("See the heat map", "stragglers")
        assert tab.page.url == address.partition("?")[0] + "?page=stragglers"
    assert not tab.page.context.cookies(urljoin(address, "/user/another/"))


def test_the_token_moves_from_the_address_to_a_cookie(tab, recorded):
    tab.open(recorded + "&page=stragglers&ranks=0,2")
    assert tab.page.url == recorded.partition("?")[0] + "?page=stragglers&ranks=0,2"
    tab.open(tab.page.url)
    tab.page.context.clear_cookies()
    tab.page.get_by_role("link", name="Overview").click()
    tab.page.get_by_text("This dashboard needs its token").wait_for()
    assert tab.page.reload().status == 403
    tab.problems.clear()


def test_two_hosts_dashboards_on_one_port_through_tunnels(tab, recorded):
    """The second is a comparison, on a hub that has set Dash up for apps of its own."""
    hub = {
        "DASH_URL_BASE_PATHNAME": "/user/me/proxy/8050/",
        "dash_routes_pathname_prefix": "/routes/",
        "DASH_REQUESTS_PATHNAME_PREFIX": "/requests/",
        "DASH_ASSETS_EXTERNAL_PATH": "http://127.0.0.1:1/",
        "DASH_MAX_PAYLOAD_SIZE_MB": "",
        "DASH_UI": "true",
        "REACT_VERSION": "15",
    }
    jobs = SAMPLES / "ddp-slow-data", SAMPLES / "ddp-slow-backward"
    arguments, port = (*jobs, "--dash", "--host", "127.0.0.2"), urlsplit(recorded).port
    with (
        dashboard(*arguments, verb="compare", port=port, **hub) as compared,
        proxy(recorded, False, "") as first,
        proxy(compared, False, "") as second,
    ):
        for address in (first, second):
            assert tab.page.request.get(address.partition("?")[0]).status == 403
            assert tab.page.request.get(address).ok
        assert tab.page.request.get(first.partition("?")[0]).ok
        tab.open(second.partition("?")[0] + "?page=changes")
        tab.drawn("changes")
        assert not tab.page.locator("[class*=dash-debug]").count()
