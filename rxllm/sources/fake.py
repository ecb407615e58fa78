"""A scripted model. It answers on the openai-chat wire, so tests take the path that real answers take."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from rxllm.catalog.model import Model
from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.events import StepEnd
from rxllm.protocol.json import dumps, loads
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.parts import Reasoning, Refusal, Text, ToolCall
from rxllm.protocol.tokens import estimate_tokens, tokens_in
from rxllm.protocol.transcript import Transcript, normalize
from rxllm.protocol.transport import Post, Reply, offline
from rxllm.protocol.usage import Rates, Usage
from rxllm.runtime.naming import in_specs
from rxllm.transport.recording.cache import name_script

Item = str | Text | Reasoning | Refusal | ToolCall | Usage | ErrorInfo
Scripted = Item | Sequence[Item]

_FIELDS = {"text": "content", "reasoning": "reasoning_content", "refusal": "refusal"}


@in_specs("model", "replies", "id", "delay", "context_window", "rates")
def fake(
    *replies: Scripted | Callable[[Transcript], Scripted],
    id: str = "scripted",
    delay: float = 0,
    context_window: int | None = None,
    rates: Rates | None = None,
) -> Model:
    """A model that gives these replies, one for each request, and repeats the last.

    Args:
        *replies: Each is an item or a list of them: text, `Reasoning`, `Refusal`, `fake_call(...)`, a `Usage`
            to report, or an `ErrorInfo` to fail with at that point. It may also be a function that takes the
            transcript that was sent and returns those.
        id: The model's id.
        delay: Seconds between words.
        context_window: A prompt of more tokens than this fails as `context-overflow`.
        rates: The model's prices.

    Example:
        ```python
        from rxllm import pipelines, sources

        model = sources.fake("First.", lambda sent: f"You said: {sent[-1].text}")
        assert (await pipelines.complete(model, "Hi")).text == "First."
        assert (await pipelines.complete(model, "Hi")).text == "You said: Hi"
        ```
    """
    if not replies:
        raise MisuseError("sources.fake needs at least one reply.")
    check_seconds(delay=delay, may_be_zero=True)
    requests = count()

    @offline
    async def transport(post: Post) -> Reply:
        number = next(requests)
        sent = normalize(loads(post.body.decode()).get("messages", ()))
        tokens = estimate_tokens(sent)
        if context_window and tokens > context_window:
            raise StreamError(
                ErrorInfo("context-overflow", f"{tokens} tokens exceed the window of {context_window}.")
            )
        reply = replies[min(number, len(replies) - 1)]
        items = _items(reply(sent) if callable(reply) else reply)
        return _Reply(_chunks(items, f"{id}-{number}", tokens), delay)

    if all(map(_is_data, replies)):
        name_script(transport, ascii((replies, context_window)))
    return Model(
        provider="fake",
        id=id,
        wire="openai-chat",
        dialect={"system_role": True, "speaker_names": True, "alternate_roles": False},  # sent as it is
        context_window=context_window,
        rates=rates,
        transport=transport,
    )


def fake_call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call for `fake` to make. It gets its id when it is streamed.

    Args:
        name: The tool's name.
        **arguments: The call's arguments.

    Example:
        ```python
        from rxllm import pipelines, sources

        model = sources.fake(sources.fake_call("weather", city="Oslo"))
        [call] = (await pipelines.complete(model, "Weather?")).tool_calls
        assert call.arguments == {"city": "Oslo"}
        ```
    """
    return ToolCall("", name, arguments)


def _is_data(reply: object) -> bool:
    """Whether its `repr` says all about it, unlike that of a function."""
    return all(isinstance(item, Item) for item in (reply if isinstance(reply, list | tuple) else [reply]))


def _items(reply: Scripted) -> list[Item]:
    is_several = isinstance(reply, Iterable) and not isinstance(reply, str | bytes | Mapping)
    items: list[Any] = [*reply] if is_several else [reply]  # type: ignore[misc]
    for item in items:
        if not isinstance(item, Item):
            raise MisuseError(
                f"sources.fake cannot reply with {item!r:.60}. Give text, such as json.dumps(value), "
                "or a fake_call(...)."
            )
    return items


def _chunks(items: Sequence[Item], id: str, input_tokens: int) -> Iterator[bytes]:
    def chunk(delta: dict[str, Any], finish: str | None = None, **more: Any) -> bytes:
        return b"data: %b\n\n" % dumps(
            {"id": id, "choices": [{"delta": delta, "finish_reason": finish}], **more}
        )

    usage, characters = None, 0
    for index, item in enumerate(Text(item) if isinstance(item, str) else item for item in items):
        if isinstance(item, ErrorInfo):
            raise StreamError(item)
        if isinstance(item, Usage):
            usage = item
        elif isinstance(item, ToolCall):
            text = item.arguments_text or dumps(item.arguments).decode()
            characters += len(text)
            yield chunk(
                {
                    "tool_calls": [
                        {"index": index, "id": item.id or f"{id}-{index}", "function": {"name": item.name}}
                    ]
                }
            )
            for piece in re.findall(r".{1,12}", text, re.DOTALL):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        else:
            characters += len(item.text)
            for word in re.findall(r"\s*\S+|\s+", item.text):
                yield chunk({_FIELDS[item.type]: word})
    usage = usage or Usage(input_tokens, tokens_in(characters))
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    }
    yield chunk({}, "stop", usage=counts) + b"data: [DONE]\n\n"


class _Reply:
    status = 200

    def __init__(self, chunks: Iterator[bytes], delay: float) -> None:
        self.headers: Mapping[str, str] = {"content-type": "text/event-stream"}
        self._chunks, self._delay = chunks, delay

    async def read(self) -> bytes:
        await asyncio.sleep(self._delay)
        return next(self._chunks, b"")

    async def close(self, outcome: StepEnd | None) -> None:
        pass
