"""The recordings beside the checkout, which are read in place."""

import json
import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("RXLLM_SHARED") or Path(__file__).parents[3] / "shared")


def files(pattern):
    """Parameters for a test: the matching paths, or one skip that gives the reason."""
    found = [
        pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in sorted(SHARED.glob(pattern))
    ]
    return found or [pytest.param(None, marks=pytest.mark.skip(reason=f"no ../shared/{pattern} here"))]


def load(path):
    """A case's description and its response bytes."""
    return json.loads(path.read_text("utf-8")), path.with_suffix(".body").read_bytes()
