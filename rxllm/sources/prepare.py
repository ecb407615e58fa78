"""From a caller's options to the HTTP request for one model."""

import re

from rxllm.catalog.models import Endpoint, lower_case, merged
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps
from rxllm.protocol.reasoning import BUDGETS
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.transport import Post
from rxllm.sources.options import ChatOptions
from rxllm.tools import output_schema, spec_of
from rxllm.wires import Request, get_wire
from rxllm.wires.request import OutputSchema

_HEADERS = {"content-type": "application/json", "user-agent": "rxllm"}


async def prepare(endpoint: Endpoint, transcript: Transcript, options: ChatOptions) -> Post:
    model = endpoint.model
    stop, cache, output = options.get("stop") or (), options.get("prompt_cache"), options.get("output")
    reasoning = options.get("reasoning")
    request = Request(
        model=model.id,
        provider=model.provider,
        transcript=transcript,
        tools=transcript.tools(map(spec_of, options.get("tools") or ())),
        tool_choice=options.get("tool_choice"),
        output=None if output is None else OutputSchema(*output_schema(output)),
        max_tokens=options.get("max_tokens"),
        temperature=options.get("temperature"),
        top_p=options.get("top_p"),
        top_k=options.get("top_k"),
        seed=options.get("seed"),
        stop=(stop,) if isinstance(stop, str) else tuple(stop),
        reasoning=reasoning,
        reasoning_budget=BUDGETS.get(reasoning) if reasoning else None,
        prompt_cache="short" if cache is True else cache or None,
        dialect=model.dialect,
    )
    encoded = get_wire(endpoint.wire).encode(request)
    headers = lower_case(_HEADERS, encoded.headers, model.headers, options.get("headers") or {})
    for name, value in headers.items():
        if re.search(r"[\r\n\0]", name + value):
            raise MisuseError(f"The header {name!r} holds a line break.")
    body = merged(encoded.body, model.provider_options, options.get("provider_options") or {})
    return Post(endpoint.base_url + encoded.path, headers, dumps(body), endpoint.wire)
