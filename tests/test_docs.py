"""The manual's links lead somewhere, and so do the source's references to it."""

import re
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from testkit.paths import ROOT

FOLDERS = ("docs", "tracecorr", "collectors", "dashboards", "sample_traces", "tests", "testkit")
MARKDOWN = MarkdownIt().enable("table")


def files(pattern):
    inside = (path for folder in FOLDERS for path in (ROOT / folder).rglob(pattern))
    return sorted([*ROOT.glob(pattern), *inside])


def links(page):
    for block in MARKDOWN.parse(page.read_text(encoding="utf-8")):
        for token in block.children or ():
            if target := token.attrGet("href") or token.attrGet("src"):
                yield target


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = MARKDOWN.parse(page.read_text(encoding="utf-8"))
    titles = (tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-") for title in titles}


def resolves(link, page):
    scheme, _, path, _, anchor = urlsplit(link)
    if scheme:
        return True
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", files("*.md"), ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_their_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_every_page_that_the_source_names_exists():
    named = {
        (page, str(source.relative_to(ROOT)))
        for source in files("*.py")
        for page in re.findall(r"docs/[\w-]+\.md", source.read_text(encoding="utf-8"))
    }
    assert named
    assert {(page, source) for page, source in named if not (ROOT / page).exists()} == set()
