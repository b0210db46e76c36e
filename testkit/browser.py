"""A real dashboard process, and a real Chromium to look at it."""

import contextlib
import logging
import re
import shutil
import subprocess
import threading

from playwright.sync_api import sync_playwright
from werkzeug.serving import make_server

from testkit.commands import TRACECORR, environment
from tracecorr_dashboards import app

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
LAPTOP = {"width": 1280, "height": 720}
_DRAWN = """main => document.querySelector(main)
    && !document.querySelector("[data-dash-is-loading=true]")
    && [...document.querySelectorAll("[id^=graph-]")].every(g => g.querySelector(".xtick"))"""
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

# The labels of graphs that overlap another, or that their graph or legend cuts off.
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
})"""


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

    def crowded(self):
        return self.page.evaluate(_CROWDED)

    def plotted(self, graph, expression):
        return self.page.evaluate(f"{self._plot(graph)}.{expression}")

    def point(self, graph, x, y):
        point = self.page.evaluate(_PIXEL, [graph, x, y])
        self.page.mouse.move(*point)
        self.page.wait_for_function(f"{self._plot(graph)}._hoverdata")
        return point

    def click(self, graph, x, y):
        self.page.mouse.click(*self.point(graph, x, y))

    def drag(self, graph, first, last, y):
        """Leaves the button down, so that the caller can time what follows."""
        self.page.mouse.move(*self.page.evaluate(_PIXEL, [graph, first, y]))
        self.page.mouse.down()
        self.page.mouse.move(*self.page.evaluate(_PIXEL, [graph, last, y]), steps=3)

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
