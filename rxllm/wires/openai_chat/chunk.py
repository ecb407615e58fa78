"""The fields of a Chat Completions chunk that we read."""

from collections.abc import Callable
from types import NoneType
from typing import Any, Literal, get_args

from msgspec import NODEFAULT, Struct, defstruct
from msgspec.json import Decoder


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class Call(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None  # a number from Kimi on NVIDIA NIM
    function: Function | None = None
    extra_content: Any = None  # Google's thought signature


class Delta(Struct, gc=False):
    content: Any = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: list[Call] | None = None
    refusal: str | None = None
    reasoning_details: Any = None  # OpenRouter, Vercel
    reasoning_text: Any = None  # Copilot
    annotations: Any = None
    images: Any = None  # OpenRouter
    executed_tools: Any = None  # Groq
    function_call: Function | None = None
    audio: dict[str, Any] | None = None


class Choice(Struct, gc=False):
    delta: Delta | None = None
    index: int | None = None
    finish_reason: str | None = None
    error: Any = None  # OpenRouter
    logprobs: Any = None
    top_logprobs: Any = None  # Together


class _NoLogprobs(Struct, gc=False, forbid_unknown_fields=True):
    """Snowflake sends this in place of null."""

    content: tuple[()] | None = None
    refusal: tuple[()] | None = None


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Any = None
    error: Any = None
    x_groq: Any = None


def _only(whole: type[Struct], **allowed: Any) -> Any:
    """A struct in which every other field of `whole` must be absent or null. An `index` may also be 0."""
    fields: list[Any] = []
    for name in whole.__struct_fields__:
        kind = allowed.get(name, Literal[0, None] if name == "index" else None)
        fields.append((name, kind, None if name not in allowed or NoneType in get_args(kind) else NODEFAULT))
    return defstruct(f"Usual{whole.__name__}", fields, kw_only=True, gc=False)


_MoreArguments: Any = _only(Call, index=int, function=_only(Function, arguments=str))
_UsualDelta = _only(
    Delta,
    content=str | None,
    reasoning_content=str | None,
    reasoning=str | None,
    tool_calls=tuple[_MoreArguments] | None,
)
_UsualChoice: Any = _only(Choice, delta=_UsualDelta, logprobs=_NoLogprobs | None)
# Nearly every chunk holds more text, reasoning or arguments, and nothing else. This decoder raises
# `ValueError` for any other chunk, so the checks for all the rare fields are made in C.
decode_usual_chunk: Callable[[str], Any] = Decoder(_only(Chunk, choices=tuple[_UsualChoice])).decode
