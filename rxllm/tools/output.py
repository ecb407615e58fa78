"""Structured output: the schema that a request asks for, and the check of the answer."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from rxllm.protocol.arguments import parse_leniently
from rxllm.protocol.errors import MisuseError, RxllmError
from rxllm.protocol.json import JsonError
from rxllm.protocol.messages import Message
from rxllm.tools.candidates import after_thought, candidates_in
from rxllm.tools.convertible import described
from rxllm.tools.schema import Schema, from_json_value
from rxllm.tools.validation import validator_for


class OutputError(RxllmError):
    """The answer is not the object that was asked for.

    Args:
        why: What is wrong with it.
        message: The answer. It is kept as `partial`, and its text as `text`.

    Example:
        ```python
        from rxllm import OutputError, sinks, sources

        try:
            await sources.chat(sources.fake("Two."), "How many?", output=int).pipe(sinks.output(int))
        except OutputError as error:
            assert error.text == "Two."
        ```
    """

    def __init__(self, why: str, message: Message) -> None:
        super().__init__(why, message)
        self.text, self.partial = message.text, message

    def __str__(self) -> str:
        return f"{self.args[0]}\nThe answer was: {self.text[:500]!r}"


def output_schema(output: Any) -> tuple[str, Schema]:
    """The name and JSON Schema of an `output=`: a type, a schema, or a provider's `response_format` dict."""
    if isinstance(output, Mapping):
        name, schema = _from_dict(output)
    else:
        name, schema = getattr(output, "__name__", None), described_output(output)[1]
    return re.sub(r"[^\w-]", "_", name or "output", flags=re.ASCII), schema


def _from_dict(given: Mapping[str, Any]) -> tuple[str | None, Schema]:
    kind = given.get("type")
    if isinstance(inner := given.get("json_schema") or given.get("format"), Mapping):
        return _from_dict({"type": "json_schema", **inner})
    if kind in (None, "json_schema", "json_object") and isinstance(schema := given.get("schema"), Mapping):
        description = {"description": given["description"]} if given.get("description") else {}
        return given.get("name"), {**description, **schema}
    if kind == "json_object":
        return None, {"type": "object"}
    if kind in ("json_schema", "text"):
        raise MisuseError(f"This response format has no schema, so it cannot be an `output`: {given!r}")
    return None, dict(given)


def read_output(message: Message, output: Any) -> Any:
    """The answer as a value of the type or schema `output`. Raises `OutputError`."""
    return typed(json_in(message), output, message)


def json_in(message: Message) -> Any:
    """The JSON value that a finished answer holds. Raises `OutputError`."""
    if message.reason == "waiting":
        raise OutputError(
            "There is no answer yet: a tool call is waiting. Run the loop again with decisions= for the "
            "calls in `pending`, which the loop's end and its session have.",
            message,
        )
    if message.status not in ("completed", None):
        refusal = f" The model refused: {message.refusal}" if message.refusal else ""
        raise OutputError(f"The answer is {message.status} ({message.reason}).{refusal}", message)
    if message.refusal:
        raise OutputError(f"The model refused: {message.refusal}", message)
    try:
        return _only_value(message)
    except JsonError as error:
        raise OutputError(f"The answer is not JSON: {error}", message) from None


def typed(value: Any, output: Any, message: Message) -> Any:
    """A JSON value from `message`, validated as the type or schema `output`. Raises `OutputError`."""
    validator = validator_for(output_schema(output)[1])
    try:
        value = validator.checked(value, to_text=False)
        return value if isinstance(output, Mapping) else from_json_value(value, described_output(output)[0])
    except Exception as error:  # a type's own validator may raise anything
        raise OutputError(f"The answer does not fit the schema:\n{error}", message) from None


def _only_value(message: Message) -> Any:
    text = after_thought(message.text)
    with suppress(JsonError):
        return parse_leniently(text)
    first, *others = candidates_in(text) or [text]
    if others and len(set(map(_canonical, [first, *others]))) > 1:
        why = f"The answer holds {len(others) + 1} pieces of JSON, and there is no telling which is meant."
        raise OutputError(why, message)
    return parse_leniently(first)


def _canonical(text: str) -> bytes | str:
    try:
        return msgspec.json.encode(parse_leniently(text), order="sorted")
    except JsonError:
        return text


@lru_cache(maxsize=256)
def described_output(output: Any) -> tuple[Any, Schema]:
    return described(output, "the output")
