from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from rxllm.catalog.model import Model
from rxllm.catalog.models import Models, default_models
from rxllm.catalog.options import unknown_option
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event
from rxllm.protocol.limits import Limits, Timeouts
from rxllm.protocol.transcript import Transcript
from rxllm.requesting.attempt import ChatRequest
from rxllm.requesting.timed import timed_attempt
from rxllm.runtime.stream import Stream
from rxllm.sources.chat import check_options, checked_model


class PickUpOptions(TypedDict, total=False):
    """The options of `sources.chat` that still apply to a response which exists."""

    models: Models
    headers: Mapping[str, str]
    client: Any
    timeouts: Timeouts
    limits: Limits
    include_raw: bool


def pick_up(model: str | Model, response_id: str, **options: Unpack[PickUpOptions]) -> Stream[Event]:
    """The events of a background response, from its beginning. It may be running or finished.

    A stop cancels the response. A time-out, or a reader that leaves, lets it go on.

    Args:
        model: The model that was asked, which says where to look and with which key.
        response_id: The id that `background=` was given, or a message's `response_id`.
        **options: `models`, `headers`, `client`, `timeouts`, `limits` or `include_raw`, as in `sources.chat`.

    Example:
        ```python
        from rxllm import sinks, sources

        message = await sources.pick_up(sources.fake("Done."), "resp_123").pipe(sinks.final_message())
        assert message.text == "Done."
        ```
    """
    if unknown := options.keys() - PickUpOptions.__annotations__.keys():
        raise unknown_option(min(unknown), PickUpOptions.__annotations__)
    if not isinstance(response_id, str) or not response_id:
        raise MisuseError(f"pick_up takes the id of a response, not {response_id!r}.")
    asked: Any = {**options, "background": True}
    check_options(asked)
    models, found = options.get("models") or default_models, checked_model(model, asked)
    return timed_attempt(ChatRequest(models, found, Transcript(), asked, response_id=response_id))
