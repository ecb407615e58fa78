"""Structured output: the schema that a request asks for, and the check of the answer."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from rxllm.protocol.arguments import parse_leniently
from rxllm.protocol.errors import MisuseError, RxllmError
from rxllm.protocol.json import JsonError
from rxllm.protocol.messages import Message
from rxllm.tools.schema import convertible, from_json_value, schema_of, unwrapped
from rxllm.tools.validation import validator_for

_FENCE = re.compile(r"\s*```(?:json)?\s*\n(.*)\n\s*```\s*", re.DOTALL | re.IGNORECASE)


class OutputError(RxllmError):
    """The answer is not the object that was asked for. `text` is the answer as it came."""

    def __init__(self, why: str, message: Message) -> None:
        super().__init__(why, message)
        self.text, self.partial = message.text, message

    def __str__(self) -> str:
        return f"{self.args[0]}\nThe answer was: {self.text[:500]!r}"


def output_schema(output: Any) -> tuple[str, dict[str, Any]]:
    """The name and JSON Schema of a type, or of a schema given as such."""
    if isinstance(output, Mapping):
        return "output", dict(output)
    return re.sub(r"[^\w-]", "_", getattr(output, "__name__", "output"), flags=re.ASCII), _schema(
        convertible(output)
    )


def read_output(message: Message, output: Any) -> Any:
    if message.refusal:
        raise OutputError(f"The model refused: {message.refusal}", message)
    if message.status not in (None, "completed"):
        raise OutputError(f"The answer is {message.status} ({message.reason}).", message)
    fenced = _FENCE.fullmatch(message.text)
    try:
        value = parse_leniently(fenced[1] if fenced else message.text)
        value = validator_for(output_schema(output)[1]).checked(value)
        return (
            value if isinstance(output, Mapping) else unwrapped(from_json_value(value, convertible(output)))
        )
    except JsonError as error:
        raise OutputError(f"The answer is not JSON: {error}", message) from None
    except MisuseError:
        raise
    except Exception as error:  # a type's own validator may raise anything
        raise OutputError(f"The answer does not fit the schema:\n{error}", message) from None


_schema = lru_cache(maxsize=256)(schema_of)
