"""Gives a struct an HTML repr in notebooks. This layer cannot import the renderer, so that registers here."""

from collections.abc import Callable
from typing import Any

_renderer: Callable[[Any], str | None] | None = None


def render_with(renderer: Callable[[Any], str | None]) -> None:
    global _renderer
    _renderer = renderer


class Showable:
    __slots__ = ()

    def _repr_html_(self) -> str | None:
        """With `None`, IPython shows the plain repr."""
        return _renderer(self) if _renderer else None
