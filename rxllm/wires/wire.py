"""What there is to know about one wire."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rxllm.parsing.machine import Framer
from rxllm.parsing.sse import SseFramer
from rxllm.wires.deferral import Deferral
from rxllm.wires.request import HttpRequest, Request
from rxllm.wires.translator import Translator


@dataclass(frozen=True, kw_only=True)
class Wire:
    """One API's format. `register_wire` makes it available to providers and models.

    Args:
        name: What a `Provider` or `Model` gives as its `wire`.
        encode: Writes the HTTP request.
        translator: Reads the response's events.
        framer: Cuts the response into events. It is given the size limit of one.
        key_header: The header for the key. Only "authorization" gets "Bearer " before it.
        signature: Recognises this wire in a captured response.
        deferral: How to follow a response that runs in the background, if the API has those.

    Example:
        ```python
        from dataclasses import replace

        from rxllm.wires import get_wire, register_wire

        chat = get_wire("openai-chat")
        register_wire(replace(chat, name="acme-chat", key_header="x-acme-key", signature=None))
        ```
    """

    name: str
    encode: Callable[[Request], HttpRequest]
    translator: type[Translator[Any]]
    framer: Callable[[int], Framer] = SseFramer
    key_header: str = "authorization"
    signature: re.Pattern[bytes] | None = None
    deferral: Deferral | None = None
