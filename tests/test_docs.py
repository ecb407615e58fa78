"""Runs every Python example of the README and the docs. A page's examples share one namespace.

A model that would reach a real provider is answered by a script instead.
"""

import ast
import inspect
import re
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import pytest

from rxllm import Models, sources

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.fixture
def scripted_providers(monkeypatch):
    resolve, script = Models.resolve, sources.fake("Hello from a scripted model.").transport

    def scripted(self, model):
        endpoint = resolve(self, model)
        if endpoint.model.transport:
            return endpoint
        return replace(
            endpoint, wire="openai-chat", model=replace(endpoint.model, transport=script, dialect={})
        )

    monkeypatch.setattr(Models, "resolve", scripted)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
async def test_examples_run(page, scripted_providers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    text = page.read_text("utf-8")
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        running = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
        if inspect.iscoroutine(running):
            await running


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
