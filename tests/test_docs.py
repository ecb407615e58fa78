"""Runs every Python example of the README and the docs. A page's examples share one namespace."""

import re

import pytest

from tests.support.examples import PAGES, python_blocks, run_examples


@pytest.mark.parametrize(
    "page", [page for page in PAGES if python_blocks(page.read_text("utf-8"))], ids=lambda page: page.name
)
async def test_examples_run(page, tmp_path, monkeypatch):
    await run_examples(page.read_text("utf-8"), page, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
