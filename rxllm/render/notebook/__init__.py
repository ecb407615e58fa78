"""Streams and messages as HTML for Jupyter. All but `printed` need the "notebook" extra."""

from importlib.util import find_spec
from typing import Any

from rxllm.protocol.showable import render_with


def has_extra() -> bool:
    """Whether the libraries of the `notebook` extra are installed."""
    return all(map(find_spec, ("markdown_it", "math_core", "pygments")))


def _rich_repr(value: Any) -> str | None:
    if not has_extra():
        return None
    from rxllm.render.notebook.reprs import html_of

    return html_of(value)


render_with(_rich_repr)
