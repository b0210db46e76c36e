"""What the user is doing survives a refresh, and a lost server is no live one."""

import contextlib
import re
import socket
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
from dash import html

from testkit.browser import CHROMIUM, Tab, chromium, dashboard, serving
from testkit.commands import TRACECORR, environment, eventually
from testkit.paths import ROOT
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures.base import axis, figure, line
from tracecorr_dashboards.site import Site

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
PLOT = "document.querySelector('#graph-{} .js-plotly-plot')"


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        opened = Tab(browser)
        opened.page.set_default_timeout(90_000)
        yield opened


class Tunnel:
    """Forwards a port to the dashboard's, until it is dropped."""

    def __init__(self, address):
        self._target, self._port = urlsplit(address).port, 0
        self.open()
        self.address = address.replace(f":{self._target}/", f":{self._port}/")

    def open(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port, self._sockets = listener.getsockname()[1], [listener]
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def drop(self):
        for each in self._sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    @staticmethod
    def _copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.fixture(scope="module")
def tunnel(tmp_path_factory):
    """To the dashboard of a real job, which trains for as long as the tests need."""
    folder = tmp_path_factory.mktemp("job")
    steps, run = folder / "steps", folder / "run"
    job = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    job += ["--local-addr", "127.0.0.1", ROOT / "examples/train.py", "--device-ms", 200]
    job += ["--steps", 5000, "--announce", steps]
    command = list(map(str, [*TRACECORR, "run", "--no-report", "-o", run, "--", *job]))
    with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as running:
        try:
            eventually(lambda: steps.exists() and len(steps.read_text().split()) > 12, 180)
            with dashboard(run) as address:
                opened = Tunnel(address)
                yield opened
                opened.drop()
        finally:
            running.terminate()


def refreshed(tab):
    """Waits for a refresh that began after now."""
    for _ in range(2):
        with tab.page.expect_response(re.compile("_dash-screen")):
            pass
    tab.drawn()


def zoom(tab, graph):
    low, high = tab.plotted(graph, "layout.xaxis.range")
    y = sum(tab.plotted(graph, "layout.yaxis.range")) / 2
    tab.drag(graph, low + 0.3 * (high - low), low + 0.6 * (high - low), y)
    tab.page.mouse.up()
    tab.page.wait_for_function(f"{PLOT.format(graph)}.layout.xaxis.range[0] > {low}")
    return tab.plotted(graph, "layout.xaxis.range")


def hide_a_series(tab, graph):
    tab.page.locator(f"#graph-{graph} .legendtoggle").first.click(force=True)
    tab.page.wait_for_function(f"{PLOT.format(graph)}.data.some(t => t.visible === 'legendonly')")
    return hidden(tab, graph)


def hidden(tab, graph):
    return tab.plotted(graph, "data.filter(t => t.visible === 'legendonly').map(t => t.name)")


def test_typing_a_zoom_and_a_hidden_series_survive_a_running_job(tab, tunnel):
    tab.open(tunnel.address + "&page=regions")
    tab.page.wait_for_selector("#graph-sweep .xtick")
    names, zoomed = hide_a_series(tab, "sweep"), zoom(tab, "sweep")
    tab.page.click("input[name=latency]")
    tab.page.keyboard.type("20")
    refreshed(tab)
    assert (hidden(tab, "sweep"), tab.plotted("sweep", "layout.xaxis.range")) == (names, zoomed)
    tab.page.keyboard.type("ms\n")
    tab.page.get_by_text("20.0 ms of latency").wait_for()
    assert not tab.problems


def test_a_dropped_tunnel_is_shown_and_recovered_from(tab, tunnel):
    if "page=regions" not in tab.page.url:
        tab.open(tunnel.address + "&page=regions")
    badge, outage = tab.page.locator(".badge"), tab.page.locator("#outage")
    assert (badge.inner_text(), outage.is_visible()) == ("live", False)
    tunnel.drop()
    badge.filter(has_text=re.compile(r"^not updated for \d+ s$")).wait_for()
    first = badge.inner_text()
    badge.filter(has_not_text=first).wait_for()
    assert "does not answer" in outage.inner_text()
    tab.page.get_by_role("link", name="What if").click()
    tunnel.open()
    tab.drawn("whatif")
    assert (badge.inner_text(), outage.is_visible()) == ("live", False)
    tab.page.goto("about:blank")
    tab.problems.clear()


class Shifting(Site):
    """Each refresh puts one more part on top, so that React builds the others anew."""

    name, status, follows = "job", "running", True
    titles = {"first": "First", "second": "Second"}  # noqa: RUF012

    def refresh(self):
        self.version += 1

    def build(self, page, view):
        x = list(range(10 + self.version))
        lines = [line(x, x, "red", "", legend=name) for name in "ab"]
        folds = [
            html.Details([html.Summary("More"), html.P(f"fold {at}")], open=at == 0)
            for at in range(3)
        ]
        card = widgets.card(
            "Card",
            "",
            widgets.controls(widgets.field("Ranks", "ranks", view.ranks, "")),
            widgets.graph("lines", figure(lines, 200, axis(), axis())),
            *folds,
        )
        tall = html.Div(style={"height": "2000px"})
        return [*(html.Span(hidden=True) for _ in range(self.version)), tall, card, tall]


@pytest.fixture
def shifting():
    with serving(Shifting()) as address:
        yield address


def test_all_of_it_survives_when_the_page_is_built_anew(tab, shifting):
    page = tab.page
    tab.open(shifting)
    held = []
    page.route("**/_dash-news", lambda route: held.append(route))
    eventually(lambda: page.wait_for_timeout(50) or held)  # nothing moves while the mouse aims
    tab.drawn()
    names, zoomed = hide_a_series(tab, "lines"), zoom(tab, "lines")
    for at in (0, 2):
        page.locator("summary").nth(at).click()
    page.click("input")
    page.keyboard.type("03")
    page.keyboard.press("ArrowLeft")
    scrolled, field = page.evaluate("scrollY"), page.query_selector("input")
    held[0].continue_()
    page.unroute("**/_dash-news")
    page.wait_for_function("field => !field.isConnected", arg=field)
    page.keyboard.type("-")
    drawn = f"{PLOT.format('lines')}?.data && [{PLOT.format('lines')}].map(p => [p.layout, p.data])"
    ((layout, data),) = page.wait_for_function(drawn).json_value()
    assert layout["xaxis"]["range"] == zoomed
    assert [trace["name"] for trace in data if trace.get("visible") == "legendonly"] == names
    assert page.eval_on_selector_all("details", "all => all.map(d => d.open)") == [0, 0, 1]
    assert (page.input_value("input"), page.evaluate("scrollY")) == ("0-3", scrolled)
    assert scrolled > 1000

    page.evaluate("dash_clientside.set_props('address', {search: '?page=second'})")  # as a click
    tab.drawn("second")
    assert (page.input_value("input"), page.evaluate("scrollY")) == ("", 0)
    page.goto("about:blank")
    assert not tab.problems
