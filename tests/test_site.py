"""The manual as a site: its diagrams, its navigation, its API reference, and the tutorial's backend."""

import importlib
import re
import tomllib
from pathlib import Path

import griffe
import httpx
import pytest

from docs.diagrams import DIAGRAMS, IMAGES
from docs.griffe_extension import AsImported
from rxllm import operators, sinks, sources

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


@pytest.mark.parametrize("diagram", DIAGRAMS, ids=lambda diagram: diagram.__name__)
async def test_a_diagram_shows_what_the_code_does_today(diagram):
    saved = (IMAGES / f"{diagram.__name__}.svg").read_text("utf-8")
    assert await diagram() == saved, "Run `python -m docs.diagrams`."


def test_the_navigation_has_every_page():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    listed = re.findall(r"[\w/-]+\.md", str(navigation))
    assert sorted(listed) == sorted(page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md"))


def test_no_link_leads_out_of_the_site():
    assert [page.name for page in DOCS.glob("*.md") if "](../" in page.read_text("utf-8")] == []


def test_the_overview_names_every_operator():
    page = (DOCS / "operators.md").read_text("utf-8")
    assert [name for name in operators.__all__ if name.islower() and f"`{name}`" not in page] == []


def test_the_reference_finds_every_public_name():
    package = griffe.load("rxllm", search_paths=[ROOT], extensions=griffe.load_extensions(AsImported))
    for page in DOCS.glob("reference/*.md"):
        [path] = re.findall(r"^::: (\S+)", page.read_text("utf-8"), re.MULTILINE)
        module, described = importlib.import_module(path), package.modules_collection[path]
        names = [name for name in getattr(module, "__all__", ()) if callable(getattr(module, name))]
        assert [name for name in names if described[name].is_module] == []
    assert "delta" in package["TextDelta"].parameters


async def test_the_tutorials_backend_answers_its_curl_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    section = (DOCS / "tutorial.md").read_text("utf-8").partition("## A backend")[2]
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], namespace)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(namespace["app"])) as client:
        asked, approved = [await client.post(f"http://{url}") for url in re.findall(r'POST "(.*)"', section)]
    assert "tool.waiting" in asked.text
    assert "Order 12 is refunded." in approved.text
    assert (await sources.from_events(approved.content).pipe(sinks.final_message())).text == "It is refunded."
