"""An ASGI app that serves pipelines as models, to any program that speaks OpenAI's or Anthropic's API."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from reactivex import Observable

from rxllm.protocol.errors import MisuseError, missing_extra
from rxllm.protocol.events import Event
from rxllm.web.privacy import Private, revealed
from rxllm.web.turn import MAX_BYTES, Turn

if TYPE_CHECKING:
    from starlette.types import ASGIApp


def gateway(
    models: Mapping[str, Callable[[Turn], Observable[Event]]],
    *,
    key: str | None = None,
    reveal: Private | Iterable[Private] = (),
    max_bytes: int = MAX_BYTES,
) -> "ASGIApp":
    """Returns an app for `/v1/chat/completions`, `/v1/responses`, `/v1/messages` and `/v1/models`.

    It refuses requests from web pages. With no key, it also refuses those from other machines.

    Args:
        models: For each name that a request may give, a function from the turn to its answer's events.
        key: What clients must send as their API key.
        reveal: As in `sinks.serve`. `"errors"` passes on the provider's own error messages.
        max_bytes: The largest body to accept.

    Example:
        ```python
        from rxllm import operators as ops, sources, web

        def harbour(turn):
            asking = sources.chat(sources.fake("Noon."), turn.input, tools=turn.tools, **turn.options)
            return asking.pipe(ops.retry())

        app = web.gateway({"harbour": harbour})
        ```
    """
    try:
        import starlette  # noqa: F401
    except ImportError:
        raise missing_extra("web.gateway", "web") from None
    from rxllm.web.gateway_app import Gateway

    if not (isinstance(models, Mapping) and models and all(map(callable, models.values()))):
        raise MisuseError(
            "gateway takes a dict of functions from a turn to its answer, such as "
            '{"name": lambda turn: sources.chat("openai/gpt-5", turn.input)}.'
        )
    if key is not None and not (isinstance(key, str) and key.strip()):
        raise MisuseError("The key is a string that is not blank.")
    return Gateway(dict(models), key, revealed(reveal), max_bytes)
