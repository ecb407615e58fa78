"""What the tests of the Responses, Cohere and Ollama wires have in common."""

import json

from rxllm import sources
from rxllm.protocol.parts import ToolSpec
from rxllm.protocol.transcript import Transcript
from rxllm.wires import Request, get_wire
from rxllm.wires.request import OutputSchema
from tests.support.shared import load
from tests.support.streams import decoding, model_answering, result

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
EVERY_OPTION = {
    "tools": (ToolSpec("tide", "The tide.", CITY), ToolSpec("wind", "The wind.", CITY)),
    "tool_choice": "tide",
    "output": OutputSchema("place", CITY),
    "max_tokens": 4000,
    "temperature": 0,
    "top_p": 1,
    "top_k": 5,
    "seed": 7,
    "stop": ("END",),
    "reasoning": "low",
    "reasoning_budget": 2048,
    "prompt_cache": "long",
}


def encoded(wire, *messages, model="model", **options):
    request = Request(model=model, provider="test", transcript=Transcript(messages), **options)
    return json.loads(json.dumps(get_wire(wire).encode(request).body))


def answered(wire, body):
    """The end of the step, as the model of `encoded` would give it."""
    return result(sources.chat(model_answering([body], wire), "Hello.", max_retries=0))


def check_every_cut(wire, body):
    """The finish signal must be the last thing in `body`."""
    whole = result(decoding(body, wire))
    assert whole.status == "completed"
    for size in range(len(body.rstrip())):
        end = result(decoding(body[:size], wire))
        assert (end.status, end.error.kind) == ("failed", "truncated-stream"), body[:size]
        assert whole.message.text.startswith(end.message.text)
        assert whole.message.reasoning.startswith(end.message.reasoning)
        for call, full in zip(end.message.tool_calls, whole.message.tool_calls, strict=False):
            assert call.arguments in (None, full.arguments)


def next_pair(path):
    """A recorded answer as we decode it, and the request in which a real client sent it back."""
    case, body = load(path)
    accepted = case.get("next") and load(path.with_name(f"{case['next']}.json"))[0].get("request")
    return answered(case["wire"], body).message, accepted
