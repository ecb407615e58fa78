"""Fills `{name}` in the `input` and `system` of a pipeline's sources.

A value goes in as text. Nothing is evaluated, and a value is not searched for further placeholders.
`{{name}}` gives `{name}`. Other braces, such as those of JSON, stay as they are.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, time
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from rxllm.pipelines.specs.calls import Invocation, takes_input
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.messages import Message
from rxllm.runtime.naming import origin

_NAME = r"[^\W\d]\w*+"
_BRACES = re.compile(
    rf"\{{(?P<doubled>\{{ *+{_NAME}[^{{}}\n]*+\}})\}}|\{{ *+(?P<name>{_NAME})(?P<rest>[^{{}}\n]*+)\}}"
)
_LOOKS_LIKE_CODE = re.compile(r"\.\w|\[|\(")
# What precedes an argument in LaTeX: \frac, \frac{1}, or the ^ of a power.
_LATEX_BEFORE = re.compile(r"(\\[a-zA-Z]{2,}(\{[^{}]*\})*|\^)\Z")
_TEXT_KEYS = ("content", "text")


class Filler:
    """Fills the placeholders of one run.

    Args:
        values: By name.
        from_notebook: Whether the values are all of a notebook's variables, and not chosen for this spec.
        replaces_input: Whether the run has an input, so that the sources' own are not sent.
    """

    def __init__(self, values: Mapping[str, Any], *, from_notebook: bool, replaces_input: bool) -> None:
        self._values, self._from_notebook = values, from_notebook
        self._options = ("system",) if replaces_input else ("system", "input")
        self._texts: dict[str, str] = {}

    def filled(self, parts: list[Any]) -> list[Any]:
        """A pipeline's parts with their placeholders filled. Raises `MisuseError` if a value fits none."""
        parts = [self._part(part) for part in parts]
        unused = [] if self._from_notebook else [name for name in self._values if name not in self._texts]
        if unused:
            why = f"A value is given for {{{unused[0]}}}, but no {' or '.join(self._options)} has it."
            if "input" not in self._options:
                why += " The input given to this run replaces the pipeline's own."
            raise MisuseError(why)
        return parts

    def _part(self, value: Any) -> Any:
        """The very same value, unless it holds a placeholder."""
        if type(value) in (list, tuple):
            items = type(value)(map(self._part, value))
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if type(value) is dict:
            return self._changed(value, {name: self._part(item) for name, item in value.items()})
        if not (isinstance(value, Invocation) or origin(value)) or not (call := Invocation.of(value)):
            return value
        prompts = self._options if takes_input(call.function) else ()
        options = {
            name: self._prompt(item) if name in prompts else self._part(item)
            for name, item in call.options.items()
        }
        return replace(call, options=options) if self._changed(call.options, options) is options else value

    def _changed(self, old: Mapping[Any, Any], new: Mapping[Any, Any]) -> Mapping[Any, Any]:
        return old if all(new[key] is old[key] for key in old) else new

    def _prompt(self, value: Any) -> Any:
        if isinstance(value, str):
            return _BRACES.sub(self._replacement, value) if "{" in value else value
        if isinstance(value, list | tuple):
            return [self._prompt(item) for item in value]
        if isinstance(value, dict):
            return {key: self._prompt(item) if key in _TEXT_KEYS else item for key, item in value.items()}
        return value

    def _replacement(self, braces: re.Match[str]) -> str:
        if braces["doubled"]:
            return braces["doubled"]
        written, name = braces[0], braces["name"]
        literally = f"To send it as it stands, write {{{written}}}."
        if written != f"{{{name}}}":
            is_bare_name = not braces["rest"].strip()
            if name in self._values or is_bare_name or _LOOKS_LIKE_CODE.match(braces["rest"]):
                raise MisuseError(
                    f"{written} is not a placeholder. That is a name alone, with no spaces, "
                    f"and nothing is evaluated. {literally}"
                )
            return written
        if name not in self._values:
            missing = f"variable named {name}" if self._from_notebook else "value"
            raise MisuseError(f"There is no {missing} for {written}. {literally}")
        before = braces.string[max(braces.start() - 100, 0) : braces.start()]
        if self._from_notebook and _LATEX_BEFORE.search(before):
            raise MisuseError(
                f"{written} may be LaTeX, or the variable {name}. {literally} "
                "To fill it, put a space before it."
            )
        if name not in self._texts:
            self._texts[name] = _as_text(name, self._values[name])
        return self._texts[name]


def _as_text(name: str, value: Any) -> str:
    """Refuses a value whose text might be incomplete: `str` of a DataFrame or an array leaves rows out."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return value
    if isinstance(value, Message):
        return value.text
    is_scalar = isinstance(value, Number | date | time | PurePath | UUID)
    if value is None or (is_scalar and value != value):  # pandas marks a gap as NaN or NaT
        raise MisuseError(f"{name} is {value}, so there is no text for {{{name}}}.")
    if is_scalar:
        return str(value)
    what = f"a {type(value).__name__}"
    if isinstance(value, list | tuple | dict):
        try:
            return json.dumps(value, ensure_ascii=False)
        except (TypeError, ValueError):
            what += " that JSON cannot hold"
    raise MisuseError(
        f"{name} is {what}, so it is unclear what text to send. {how_to_make_text(name, value)}"
    )


def how_to_make_text(name: str, value: object) -> str:
    """Advice for a value that is not text."""
    method = next((each for each in ("to_csv", "write_csv") if hasattr(value, each)), None)
    return f"Make it text first, as with {name}.{method}()." if method else "Make it text first."
