"""Cases that are files. The corpus of real recordings is outside the repository: see CONTRIBUTING.md."""

import json
import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("RXLLM_SHARED") or Path(__file__).parents[3] / "shared")
NO_CORPUS = "no corpus of recordings in $RXLLM_SHARED: see CONTRIBUTING.md"


def cases(folder, pattern):
    """Parameters for a test: the paths in the folder that match."""
    return [pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in sorted(folder.glob(pattern))]


def files(pattern):
    """Parameters for a test: the corpus files that match, or one skip that gives the reason."""
    return cases(SHARED, pattern) or [pytest.param(None, marks=pytest.mark.skip(reason=NO_CORPUS))]


def load(path):
    """A case's description and its response bytes."""
    return json.loads(path.read_text("utf-8")), path.with_suffix(".body").read_bytes()
