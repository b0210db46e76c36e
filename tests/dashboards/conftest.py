"""The tests of a file share a tab, as loading Plotly takes longer than most of them."""

import pytest

from testkit.browser import CHROMIUM, LAPTOP, Stage, Tab, chromium, serving


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def stage():
    with serving(stage := Stage()) as stage.address:
        yield stage


@pytest.fixture(scope="module")
def one_tab(browser, stage):
    return Tab(browser)


@pytest.fixture
def tab(one_tab, stage):
    """Each test leaves it on an empty page, with no error in its console."""
    one_tab.problems.clear()
    one_tab.page.set_viewport_size(LAPTOP)
    yield one_tab
    problems = list(one_tab.problems)
    stage.clear(one_tab)
    assert not problems


@pytest.fixture
def show(tab, stage):
    """Opens a view of any site, without loading the page again."""
    return lambda site, query="": stage.show(tab, site, query)
