"""Finds and runs the Python examples of the manual and of the docstrings."""

import ast
import inspect
import re
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from rxllm import Models, sources

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC_MODULES = [
    "rxllm",
    *(f"rxllm.{name}" for name in ("operators", "pipelines", "sinks", "sources", "web")),
    *(f"rxllm.{name}" for name in ("stores", "transport", "wires")),  # for extending rxllm
]


def public_objects():
    """Each public class and function, by the first name under which it is exported."""
    found = {}
    for module in map(import_module, PUBLIC_MODULES):
        for name in getattr(module, "__all__", ()):
            value = getattr(module, name)
            if (inspect.isclass(value) or inspect.isfunction(value)) and value not in found.values():
                found[f"{module.__name__}.{name}"] = value
    return found


def python_blocks(text):
    """Each fenced block of Python, after enough blank lines to keep its line numbers."""
    return [
        "\n" * text.count("\n", 0, block.start(2)) + re.sub(f"(?m)^{block[1]}", "", block[2])
        for block in re.finditer(r"^( *)```python\n(.*?)^\1```", text, re.DOTALL | re.MULTILINE)
    ]


async def run_examples(text, filename, folder, monkeypatch):
    """Runs the blocks in one namespace, in `folder`. A script answers in place of any real provider."""
    monkeypatch.chdir(folder)
    _script_providers(monkeypatch)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for source in python_blocks(text):
        running = eval(compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
        if inspect.iscoroutine(running):
            await running


def _script_providers(monkeypatch):
    resolve, script = Models.resolve, sources.fake("Hello from a scripted model.").transport

    def scripted(self, model):
        endpoint = resolve(self, model)
        if endpoint.model.transport:
            return endpoint
        return replace(
            endpoint, wire="openai-chat", model=replace(endpoint.model, transport=script, dialect={})
        )

    monkeypatch.setattr(Models, "resolve", scripted)
