"""The manual's tables of speed are those of the stored figures."""

import json

import pytest

from benchmarks import publish
from hostrt.bench.suites import SUITES


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_a_page_has_the_stored_figures(page):
    blank, count = publish.TABLE.subn(r"\1\3", text := page.read_text())
    assert count
    assert publish.with_tables(blank, json.loads(publish.FIGURES.read_text())) == text


def test_every_suite_is_published():
    tables = {found[2] for found in publish.TABLE.finditer(publish.PAGES[1].read_text())}
    assert tables | {"index_recall"} >= SUITES.keys()
