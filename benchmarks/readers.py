"""Each library, reading one response to its end.

A reader takes the wire, the kind of output and a base URL. It gives a function, sync or async, that makes one
request on a client that it keeps, sees every delta, and returns the text or the call's arguments.
"""

import json

from benchmarks.bodies import MODELS
from rxllm import Model, TextEventTarget, sinks, sources
from rxllm import operators as ops

PROMPT = [{"role": "user", "content": "Hello."}]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "content": {"type": "string"}}}
DELTAS = {"text": "text.delta", "reasoning": "reasoning.delta", "tool": "tool-call.delta"}


def model_at(wire, url):
    provider, id = MODELS[wire]
    return Model(provider=provider, id=id, wire=wire, base_url=url, api_key="none")


def output_of(message, kind):
    return message.tool_calls[0].arguments if kind == "tool" else getattr(message, kind)


def rxllm(wire, kind, url, listener=lambda event: None):
    """The README's first example."""
    model, target = model_at(wire, url), TextEventTarget()
    target.on(DELTAS[kind], listener)

    async def read():
        message = await sources.chat(model, "Hello.").pipe(
            ops.accumulate_cost(),
            ops.take_until_compaction(),
            ops.with_event_target(target),
            sinks.final_message(),
        )
        return output_of(message, kind)

    return read


def aimux_model(wire, url):
    import aimux

    make = {
        "openai-chat": aimux.openai,
        "anthropic": aimux.anthropic,
        "gemini": aimux.google,
        "cohere": aimux.cohere,
    }
    id = MODELS[wire][1]
    if wire == "bedrock":
        return aimux.bedrock("none", "none", "us-east-1", id, url)
    return make[wire]("none", id, url)


def aimux(wire, kind, url):
    import aimux

    model = aimux_model(wire, url)
    wanted = {"text": "TextDelta", "reasoning": "ReasoningDelta", "tool": "ToolCall"}[kind]
    options = (
        {"tools": [{"type": "function", "name": "write", "input_schema": SCHEMA}]} if kind == "tool" else None
    )

    def read():
        parts = [part[wanted] for part in aimux.stream_text(model, "Hello.", options) if wanted in part]
        if kind != "tool":
            return "".join([part["delta"] for part in parts])
        arguments = parts[0]["input"]
        return json.loads(arguments) if isinstance(arguments, str) else arguments

    return read


def sdk(wire, kind, url):
    """The vendor's own, through its accumulating `.stream()` where it has one."""
    return {
        "openai-chat": _openai_chat,
        "openai-responses": _openai_responses,
        "anthropic": _anthropic,
        "gemini": _google,
    }[wire](kind, url, MODELS[wire][1])


def _openai_chat(kind, url, id):
    from openai import OpenAI

    client = OpenAI(api_key="none", base_url=url)

    def read():
        with client.chat.completions.stream(model=id, messages=PROMPT) as stream:
            message = stream.get_final_completion().choices[0].message
        if kind == "tool":
            return json.loads(message.tool_calls[0].function.arguments)
        return message.content if kind == "text" else message.reasoning_content

    return read


def _openai_responses(kind, url, id):
    from openai import OpenAI

    client = OpenAI(api_key="none", base_url=url)

    def read():
        with client.responses.stream(model=id, input="Hello.") as stream:
            [item] = stream.get_final_response().output
        if kind == "tool":
            return json.loads(item.arguments)
        return (item.content if kind == "text" else item.summary)[0].text

    return read


def _anthropic(kind, url, id):
    from anthropic import Anthropic

    client = Anthropic(api_key="none", base_url=url)

    def read():
        with client.messages.stream(model=id, messages=PROMPT, max_tokens=1024) as stream:
            [block] = stream.get_final_message().content
        return getattr(block, {"text": "text", "reasoning": "thinking", "tool": "input"}[kind])

    return read


def _google(kind, url, id):
    from google.genai import Client

    client = Client(api_key="none", http_options={"base_url": url})

    def read():
        chunks = client.models.generate_content_stream(model=id, contents="Hello.")
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        if kind != "tool":
            return "".join([part.text for part in parts])
        pieces = {}
        for part in parts:
            for piece in (part.function_call and part.function_call.partial_args) or ():
                pieces.setdefault(piece.json_path[2:], []).append(piece.string_value)
        return {name: "".join(values) for name, values in pieces.items()}

    return read


def pydantic_ai(wire, kind, url):
    from pydantic_ai import ModelRequest
    from pydantic_ai.direct import model_request_stream
    from pydantic_ai.models import anthropic, google, openai
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.google import GoogleProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    make, provider = {
        "openai-chat": (openai.OpenAIChatModel, OpenAIProvider),
        "openai-responses": (openai.OpenAIResponsesModel, OpenAIProvider),
        "anthropic": (anthropic.AnthropicModel, AnthropicProvider),
        "gemini": (google.GoogleModel, GoogleProvider),
    }[wire]
    model = make(MODELS[wire][1], provider=provider(api_key="none", base_url=url))

    async def read():
        async with model_request_stream(model, [ModelRequest.user_text_prompt("Hello.")]) as stream:
            async for _ in stream:
                pass
        part = stream.get().parts[0]
        return part.args_as_dict() if kind == "tool" else part.content

    return read


_WITH_SDK = ("openai-chat", "openai-responses", "anthropic", "gemini")
WIRES_READ = {
    rxllm: tuple(MODELS),
    aimux: ("openai-chat", "anthropic", "gemini", "bedrock", "cohere"),
    sdk: _WITH_SDK,
    pydantic_ai: _WITH_SDK,
}
