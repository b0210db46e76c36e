"""A real dashboard process, and a real Chromium to look at it."""

import contextlib
import logging
import re
import shutil
import socket
import subprocess
import threading
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import sync_playwright
from werkzeug.serving import make_server

from testkit.commands import TRACECORR, environment, eventually
from tracecorr_dashboards import app
from tracecorr_dashboards.site import Site

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
LAPTOP = {"width": 1280, "height": 720}
NARROW = {"width": 900, "height": 900}
# The screen is that of the address, and not the one before. A report has only one.
_DRAWN = """selector => {
    const main = document.querySelector(selector), view = text => `${new URLSearchParams(text)}`;
    return main && view(main.dataset.address ?? location.search) === view(location.search)
        && [...document.querySelectorAll("[id^=graph-]")].every(g => g.querySelector(".xtick"));
}"""
# From a point in a graph's own units to one on the screen.
_PIXEL = """([name, x, y]) => {
    const plot = document.querySelector(`#graph-${name} .js-plotly-plot`);
    const pixel = () => {
        const box = plot.getBoundingClientRect(), {xaxis, yaxis} = plot._fullLayout;
        return [box.left + xaxis._offset + xaxis.l2p(x), box.top + yaxis._offset + yaxis.l2p(y)];
    };
    const header = document.querySelector("header").getBoundingClientRect().bottom;
    const [, height] = pixel();
    if (height <= header || height >= innerHeight) scrollBy(0, height - innerHeight / 2);
    return pixel();
}"""

# The labels of graphs that overlap another, or that their graph or legend cuts off, and tables
# that do not fit.
_CROWDED = """() => [...document.querySelectorAll(".js-plotly-plot")].flatMap(plot => {
    const frame = plot.getBoundingClientRect(), found = [];
    const labels = [...plot.querySelectorAll("text")]
        .filter(each => each.textContent.trim() && !each.closest(".hoverlayer"))
        .filter(each => each.checkVisibility({opacityProperty: true}))
        .map(each => [each.textContent, each.getBoundingClientRect()]);
    const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
    labels.forEach(([text, a], at) => {
        if (shared(a, frame, "left", "right") < a.width - 2
            || shared(a, frame, "top", "bottom") < a.height - 3) found.push(`cut: ${text}`);
        for (const [other, b] of labels.slice(0, at))
            if (shared(a, b, "left", "right") > 1 && shared(a, b, "top", "bottom") > 3)
                found.push(`${text} on ${other}`);
    });
    if (plot.querySelector(".legend .scrollbar")?.getBBox().height) found.push("a legend scrolls");
    const [legend, area] = [".legend .bg", ".nsewdrag"].map(each => plot.querySelector(each));
    if (legend?.getBoundingClientRect().bottom > area?.getBoundingClientRect().top + 3)
        found.push("a legend covers its plot");
    return found;
}).concat([...document.querySelectorAll(".table")]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(() => "a table is cut"))"""


@contextlib.contextmanager
def dashboard(*arguments, verb="dash", port=0, **env):
    """Gives the address that it prints. Add a view to that with `&`."""
    command = list(map(str, [*TRACECORR, verb, *arguments, "--port", port]))
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment(**env)
    ) as server:
        try:
            said = "".join(iter(lambda: server.stdout.readline().partition("Ctrl-C")[0], ""))
            yield re.search(r"http://\S+", said)[0]
        finally:
            server.terminate()


@contextlib.contextmanager
def serving(site):
    """From this process, which starts far sooner, and with no token."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app.create(site).server, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}/?"
    finally:
        server.shutdown()
        server.server_close()


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        yield browser
        browser.close()


class Tab:
    """`problems` gathers console errors, and requests that leave this machine."""

    def __init__(self, browser, **options):
        self.page = page = browser.new_page(viewport=LAPTOP, **options)
        page.set_default_timeout(60_000)
        self.problems = problems = []
        local = re.compile(r"http://127\.0\.0\.1:|file:|data:|blob:")
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda asked: local.match(asked.url) or problems.append(asked.url))

    def open(self, address):
        self.page.goto(address, wait_until="commit")
        self.drawn()

    def drawn(self, page=""):
        self.page.wait_for_function(_DRAWN, arg=f"main.{page}" if page else "main")

    def follow(self, link, page):
        self.page.get_by_role("link", name=link, exact=True).first.click()
        self.drawn(page)

    def go(self, query):
        """As a link would."""
        self.page.evaluate("search => dash_clientside.set_props('address', {search})", f"?{query}")
        self.shows_view(**dict(parse_qsl(query)))

    def view(self):
        return dict(parse_qsl(self.page.evaluate("location.search")[1:]))

    def shows_view(self, **fields):
        """Waits until the address has just these, and is drawn."""
        eventually(lambda: self.view() == fields)
        self.drawn()

    def text(self):
        return self.page.inner_text("main")

    def refreshed(self):
        """Waits for a running job's refresh that began after now."""
        for _ in range(2):
            with self.page.expect_response(re.compile("_dash-screen")):
                pass
        self.drawn()

    @contextlib.contextmanager
    def holding(self, pattern):
        """Holds such requests back. It gives a function that waits for the next of them."""
        held = []

        def take():
            eventually(lambda: held or self.page.wait_for_timeout(20))
            return held.pop(0)

        with self.page.route(pattern, lambda route: held.append(route)):
            yield take
            while held:
                held.pop().continue_()

    def expect_problems(self, pattern):
        self.problems[:] = [each for each in self.problems if not re.search(pattern, each)]

    def crowded(self):
        return self.page.evaluate(_CROWDED)

    def plotted(self, graph, expression):
        return self.page.evaluate(f"{self._plot(graph)}.{expression}")

    def point(self, graph, x, y):
        point = self.page.evaluate(_PIXEL, [graph, x, y])

        def hovers():
            self.page.mouse.move(*point)
            # Plotly may put a hover off by 50 ms, and a click takes the one that it has. Timers
            # fire in order, however busy the machine is.
            self.page.evaluate("new Promise(done => setTimeout(done, 60))")
            return self.plotted(graph, "_hoverdata?.length")

        eventually(hovers)
        return point

    def click(self, graph, x, y):
        self.page.mouse.click(*self.point(graph, x, y))

    def drag(self, graph, first, last, y):
        """Leaves the button down, so that the caller can time what follows."""
        self.page.mouse.move(*self.page.evaluate(_PIXEL, [graph, first, y]))
        self.page.mouse.down()
        self.page.mouse.move(*self.page.evaluate(_PIXEL, [graph, last, y]), steps=3)

    def zoom(self, graph):
        """Into the middle of a graph that the browser zooms. Gives its new range."""
        low, high = self.plotted(graph, "layout.xaxis.range")
        y = sum(self.plotted(graph, "layout.yaxis.range")) / 2
        self.drag(graph, low + 0.3 * (high - low), low + 0.6 * (high - low), y)
        self.page.mouse.up()
        self.page.wait_for_function(f"{self._plot(graph)}.layout.xaxis.range[0] > {low}")
        return self.plotted(graph, "layout.xaxis.range")

    def hide_a_series(self, graph):
        self.page.locator(f"#graph-{graph} .legendtoggle").first.click(force=True)
        eventually(lambda: self.hidden(graph))
        return self.hidden(graph)

    def hidden(self, graph):
        return self.plotted(graph, "data.filter(t => t.visible === 'legendonly').map(t => t.name)")

    def redrawn_by(self, graph, action):
        """Until the server's answer is on the screen."""
        plot = self._plot(graph)
        self.page.evaluate(f"window.before = JSON.stringify({plot}.layout.meta)")
        action()
        self.page.wait_for_function(
            f"{plot}?._fullLayout?._plots && {plot}.querySelector('.xtick') "
            f"&& JSON.stringify({plot}.layout.meta) !== window.before"
        )

    @staticmethod
    def _plot(graph):
        return f"document.querySelector('#graph-{graph} .js-plotly-plot')"


class Stage:
    """A site that stands for any other, so that one server and one load of the page show all."""

    def __init__(self):
        self.address, self._turn = None, 0
        self.put(_Blank())

    def __getattr__(self, name):
        return getattr(self._site, name)

    @property
    def version(self):
        return self._turn * 10**6 + self._site.version

    def put(self, site):
        self._site, self._turn = site, self._turn + 1

    def show(self, tab, site, query=""):
        if tab.page.url.startswith(self.address):
            self.clear(tab)
            self.put(site)
            tab.go(query or f"page={next(iter(site.titles))}")
        else:
            self.put(site)
            tab.open(self.address + query)

    def clear(self, tab):
        """The page forgets what was typed, zoomed and hidden, and asks for no more news."""
        self.put(_Blank())
        if tab.page.url.startswith(self.address):
            tab.go("page=blank")
        else:
            tab.page.goto("about:blank")


class _Blank(Site):
    name, titles = "", {"blank": "Blank"}

    def build(self, page, view):
        return []


class Tunnel:
    """Forwards a port to the dashboard's, until it is closed. It can be opened again."""

    def __init__(self, address):
        self._target, self._port = urlsplit(address).port, 0
        self.open()
        self.address = address.replace(f":{self._target}/", f":{self._port}/")

    def open(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port, self._sockets = listener.getsockname()[1], [listener]
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def close(self):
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
