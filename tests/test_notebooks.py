"""Runs the notebooks as they are committed, on their scripted models."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

# What a run must show, apart from raising nothing.
SHOWS = {
    "1-tour": [
        "Reasoning · 19 words",
        "Withdrawn output",
        "' word'",
        "A content filter stopped it",
        "<msup>",
        "['Oslo', 'Bergen']",
    ],
    "2-pipelines": ["Write to [redacted]", "Did you mean 'max_retries'"],
    "3-agent": [
        "LookupError",
        "The conversation was compacted",
        "<strong>30 km</strong>",
        "Sub-agent ",
        "waits for approval",
        "Booked for 2 in Lisbon.",
    ],
    "4-compare-and-batch": ["Rayleigh", "40 of 40", "0.925"],
}


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def words(notebook):
    """The outputs, less their pictures."""
    bundles = [output.get("data", {"text/plain": output.get("text")}) for output in outputs(notebook)]
    return "\n".join(text for bundle in bundles for kind, text in bundle.items() if kind.startswith("text/"))


@each_notebook
def test_it_runs(path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=60).execute(cwd=ROOT)
    assert [text for text in SHOWS[path.stem] if text not in words(notebook)] == []


@each_notebook
def test_it_is_saved_small_and_clean_with_its_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert [each for each in outputs(notebook) if "ename" in each or each.get("name") == "stderr"] == []
    assert re.findall(r"site-packages|/(?:home|Users|root|tmp)/", words(notebook)) == []
    assert "scripted model" in notebook.cells[0].source
    assert path.stat().st_size < 100_000
