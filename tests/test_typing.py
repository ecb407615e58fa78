"""The examples pass mypy --strict and pyright, and both reject the mistakes in tests/typed_program.py."""

import inspect
import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.examples import PAGES, ROOT, public_objects, python_blocks

# Examples are written as in a notebook: they await at the top level, use a name again for something else,
# and need not annotate their functions.
TOP_LEVEL_AWAIT = re.compile(r"outside (of )?(an )?(async )?(function|coroutine)|only within async function")
MYPY = """
[mypy]
strict = true
[mypy-snippets.*]
allow_redefinition = true
allow_incomplete_defs = true
allow_untyped_calls = true
allow_untyped_defs = true
"""
PYRIGHT = {
    "typeCheckingMode": "standard",
    "extraPaths": [str(ROOT)],
    "enableTypeIgnoreComments": True,
    "reportUnnecessaryTypeIgnoreComment": "error",
    "reportRedeclaration": False,
}


@pytest.fixture
def programs(tmp_path):
    """A folder with a module for each page and docstring. A page's module keeps its line numbers."""
    texts = {page.stem: page.read_text("utf-8") for page in PAGES}
    texts |= {name: inspect.cleandoc(value.__doc__ or "") for name, value in public_objects().items()}
    (tmp_path / "snippets").mkdir()
    (tmp_path / "snippets/__init__.py").touch()
    for name, text in texts.items():
        lines = []
        for block in python_blocks(text):
            lines += block.splitlines()[len(lines) :]
        # `Tool` and `tool` need different files, also where file names ignore case.
        stem = re.sub(r"\W", "_", name) + ("" if name.islower() else "_")
        (tmp_path / f"snippets/{stem}.py").write_text("\n".join(lines), "utf-8")
    shutil.copy(ROOT / "tests/typed_program.py", tmp_path)
    return tmp_path


def output_of(*command):
    checked = subprocess.run([sys.executable, "-m", *command], cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode in (0, 1) and checked.stdout, checked.stdout + checked.stderr
    return checked.stdout


def assert_no_errors(errors):
    """Shows one error for each line, since an attribute that a union lacks gives one for each member."""
    by_line = {
        f"{file.rpartition('/')[2]}:{line}": message
        for file, line, message in errors
        if not TOP_LEVEL_AWAIT.search(message)
    }
    if by_line:
        pytest.fail("\n".join(f"{place}: {message}" for place, message in by_line.items()), pytrace=False)


def test_mypy_accepts_the_examples_and_rejects_the_mistakes(programs):
    (programs / "mypy.ini").write_text(MYPY)
    output = output_of("mypy", "--config-file", programs / "mypy.ini", "--output=json", programs)
    found = [json.loads(line) for line in output.splitlines() if line]
    assert_no_errors(
        (each["file"], each["line"], each["message"]) for each in found if each["severity"] == "error"
    )


def test_pyright_accepts_the_examples_and_rejects_the_mistakes(programs):
    (programs / "pyrightconfig.json").write_text(json.dumps(PYRIGHT))
    report = json.loads(
        output_of("basedpyright", "-p", programs, "--pythonpath", sys.executable, "--outputjson")
    )
    assert report["summary"]["filesAnalyzed"] > len(PAGES)
    assert_no_errors(
        (each["file"], each["range"]["start"]["line"] + 1, each["message"])
        for each in report["generalDiagnostics"]
        if each["severity"] == "error"
    )
