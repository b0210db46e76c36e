"""What the user is doing survives a refresh, and answers that are slow, lost or out of order."""

import pytest
from dash import html

import tracecorr
from testkit.paths import SAMPLES
from tracecorr_dashboards import widgets
from tracecorr_dashboards.figures.base import axis, figure, line
from tracecorr_dashboards.live import Live
from tracecorr_dashboards.site import Site

SCREENS = "**/_dash-screen*"


@pytest.fixture(scope="module")
def site():
    return Live(tracecorr.load(SAMPLES / "ddp-slow-data"), "job", None)


def click(tab, title):
    tab.page.get_by_role("link", name=title, exact=True).click()


def test_a_library_that_is_lost_on_its_way_is_fetched_again(tab, stage, site):
    stage.put(site)
    with tab.holding("**/_dash-library/grid-community.js") as next_script:
        tab.open(stage.address + "page=health")
        click(tab, "Communication")
        next_script().abort()
        again = next_script()
        assert "does not answer" in tab.page.inner_text("#outage")
        again.continue_()
    tab.drawn("communication")
    tab.page.locator(".ag-cell", has_text="late arrival").first.wait_for()
    tab.page.wait_for_selector("#outage", state="hidden")
    tab.expect_problems("ERR_FAILED")


def test_a_view_that_was_left_before_it_came_is_given_up(tab, show, site):
    """Or it would hold one of the browser's few connections, and its failure would be shown."""
    show(site, "page=health")
    with tab.holding(SCREENS) as next_screen:
        click(tab, "Timeline")
        first = next_screen()
        with tab.page.expect_event("requestfailed", lambda asked: asked == first.request):
            click(tab, "Padding")
        second = next_screen()
        assert not tab.page.inner_text("#outage")
        second.continue_()
    tab.drawn("buckets")


def test_quick_clicks_and_back_and_forward_end_at_the_address(tab, show, site):
    show(site, "page=health")
    tab.page.evaluate("""async () => {
        for (const page of ["life", "code", "timeline", "buckets"])
            document.querySelector(`nav a[href$=${page}]`).click();
        for (const by of [-1, -1, 1, -1, -1, 1]) {
            history.go(by);
            await new Promise(done => addEventListener("popstate", done, {once: true}));
        }
    }""")
    tab.drawn("code")
    tab.page.go_forward()
    tab.drawn("timeline")


def test_a_double_click_zooms_out_where_a_click_opens_a_step(tab, show, site):
    show(site, "page=stragglers&steps=10:21")
    point = tab.point("heat", 3, 1)
    with tab.holding(SCREENS):
        tab.page.mouse.dblclick(*point)
    tab.shows_view(page="stragglers")
    tab.click("heat", 3, 1)
    tab.shows_view(page="timeline", step="4")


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


def test_all_of_it_survives_when_the_page_is_built_anew(tab, show):
    page = tab.page
    with tab.holding("**/_dash-news") as next_news:  # nothing moves while the mouse aims
        show(Shifting())
        names, zoomed = tab.hide_a_series("lines"), tab.zoom("lines")
        for at in (0, 2):
            page.locator("summary").nth(at).click()
        page.click("input")
        page.keyboard.type("03")
        page.keyboard.press("ArrowLeft")
        scrolled, field = page.evaluate("scrollY"), page.query_selector("input")
        next_news().continue_()
        page.wait_for_function("field => !field.isConnected", arg=field)
        page.keyboard.type("-")
        assert (tab.hidden("lines"), tab.plotted("lines", "layout.xaxis.range")) == (names, zoomed)
        assert page.eval_on_selector_all("details", "all => all.map(d => d.open)") == [0, 0, 1]
        assert (page.input_value("input"), page.evaluate("scrollY")) == ("0-3", scrolled)
        assert scrolled > 1000

        tab.go("page=second")
        assert (page.input_value("input"), page.evaluate("scrollY")) == ("", 0)


def test_a_failure_to_read_news_is_shown_only_while_it_lasts(tab, show):
    site = Shifting()
    site.refresh = lambda: None
    with tab.holding("**/_dash-news") as next_news:
        show(site)
        next_news().fulfill(status=500)
        tab.page.get_by_text("The server failed").wait_for()
    tab.page.wait_for_selector("#outage", state="hidden")
    tab.expect_problems("status of 500")
