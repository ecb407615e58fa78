"""The options of one request, which `sources.chat`, `pipelines.complete` and `pipelines.loop` all take."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from rxllm.catalog.models import Models
from rxllm.protocol.errors import MisuseError, unknown_name
from rxllm.protocol.limits import Limits, Timeouts
from rxllm.protocol.reasoning import ReasoningLevel
from rxllm.tools import ToolLike


class ChatOptions(TypedDict, total=False):
    """The options of one request. The docstring of `sources.chat` describes them."""

    system: str | None
    tools: Iterable[ToolLike]
    tool_choice: str | None
    output: Any
    output_retries: int
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    seed: int | None
    stop: str | Sequence[str]
    logprobs: bool | int | None
    reasoning: ReasoningLevel | None
    prompt_cache: bool | Literal["short", "long"]
    background: bool | Callable[[str], object]
    headers: Mapping[str, str]
    provider_options: Mapping[str, Any]
    models: Models
    client: Any  # an httpx.AsyncClient, or httpx2's
    max_retries: int
    timeouts: Timeouts
    limits: Limits
    include_raw: bool
    record: str | PathLike[str] | None
    cache: str | PathLike[str] | None


def check_paths(options: ChatOptions) -> None:
    """Raises `MisuseError` unless `record` and `cache` are paths."""
    for name, what in (("record", "file"), ("cache", "folder")):
        path = options.get(name)
        if path is not None and not (path and isinstance(path, str | PathLike)):
            raise MisuseError(f"{name}= is the path of a {what}, or None, not {path!r}.")


# What people write who know another library.
_ELSEWHERE = {
    "base_url": "Model(provider=..., id=..., base_url=..., api_key=...)",
    "api_key": "Model(provider=..., id=..., api_key=...)",
    "max_steps": "pipelines.loop(stop_when=pipelines.step_limit(...))",
    "top_logprobs": "logprobs=, with the number of alternatives",
    "extra_body": "provider_options=",
    "response_format": "output=",
    "stream": "no option: every answer streams, and pipelines.complete(...) gives it whole",
    "budget": ".pipe(ops.budget(Budget(...)))",
    "rate_limit": "ops.rate_limit(RateLimit(...)), in .pipe(...) or in each_step=[...]",
}


def unknown_option(name: str, known: Iterable[str]) -> MisuseError:
    """The error for an option that does not exist, with what to write instead."""
    if name in _ELSEWHERE:
        return MisuseError(f"Unknown option {name!r}. Use {_ELSEWHERE[name]}.")
    return unknown_name("option", name, known)
