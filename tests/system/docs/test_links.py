"""The manual's links lead somewhere, and every page is led to."""

import re

import pytest

from tests.system.docs import pages


def links(page):
    """Those within the repository, as a file and an anchor."""
    text = re.sub(r"`[^`\n]*`", "code", pages.prose(page))
    for target in re.findall(r"\]\(([^)\s]+)", text):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", pages.prose(page))
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{names[:place].count(name)}".removesuffix("-0") for place, name in enumerate(names)}


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{path.name} has no heading for #{anchor}"


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [pages.TOP / "README.md"]
    while waiting:
        reached.add(page := waiting.pop())
        waiting += [path for path, _ in links(page) if path in pages.PAGES and path not in reached]
    assert reached == set(pages.PAGES)
