"""What a real client sent back after a recorded response, and the provider accepted, we send back too."""

import json

import pytest

from rxllm import Message, ToolResult, sources
from tests.support.shared import files, load
from tests.support.streams import model_answering, result

IDS = ("id", "call_id", "toolUseId", "tool_call_id", "tool_use_id")
SEALS = ("signature", "thoughtSignature", "thought_signature", "encrypted_content", "redactedContent")
THOUGHTS = ("reasoning", "reasoning_content", "thinking", "summary", "tool_plan")
SEALED_BLOCKS = ("redacted_thinking", "reasoning.encrypted")
THOUGHT_BLOCKS = ("summary_text", "reasoning_text", "reasoning.text")
# The corpus's names for providers that have another in the catalog.
PROVIDERS = {"vercel-gateway": "vercel"}


def has_next(path):
    """Whether the request that follows this case was recorded."""
    following = json.loads(path.read_text("utf-8")).get("next")
    return following and load(path.with_name(f"{following}.json"))[0].get("request")


def carried(node, parent=None):
    """The ids, signatures and reasoning in a request's history, as (kind, value)."""
    if isinstance(node, list):
        return [each for item in node for each in carried(item, parent)]
    found = []
    for name, value in node.items() if isinstance(node, dict) else ():
        if not isinstance(value, str):
            found += [] if name in ("args", "arguments", "input") else carried(value, name)
        elif name in IDS:
            found.append(("id", value))
        elif name in SEALS or (name == "data" and node.get("type") in SEALED_BLOCKS):
            found.append(("signature", value.replace("-", "+").replace("_", "/")))  # either base64 alphabet
        elif name in THOUGHTS or (name == "text" and is_thought(node, parent)):
            found.append(("reasoning", value))
    return found


def is_thought(node, parent):
    return (
        node.get("thought") or node.get("type") in THOUGHT_BLOCKS or parent in ("reasoningText", "thinking")
    )


def history_of(request):
    return next((request[name] for name in ("messages", "input", "contents") if name in (request or {})), [])


@pytest.mark.parametrize(
    "path", [case for case in files("corpus/*/*--*.json") if case.marks or has_next(*case.values)]
)
def test_the_next_request_carries_what_the_recorded_one_did(path):
    case, body = load(path)
    sent = []
    provider = PROVIDERS.get(case["provider"], case["provider"])
    model = model_answering([body], case["wire"], sent=sent, provider=provider, id=case["model"] or "model")
    answer = result(sources.chat(model, "Hello.")).message
    results = Message.tool(*(ToolResult(call.id, "Done.") for call in answer.tool_calls))
    result(sources.chat(model, ["Hello.", answer, results, "Go on."]))

    ours = carried(history_of(json.loads(sent[1].body)))
    earlier = carried(history_of(case.get("request")))
    recorded = [each for each in carried(history_of(has_next(path))) if each not in earlier]
    for kind, value in recorded:
        if kind == "reasoning":  # clients differ in where they cut it
            assert value.strip() in "".join(text for kind, text in ours if kind == "reasoning")
        elif kind == "signature" or json.dumps(value).encode() in body:  # some clients make ids up
            assert (kind, value) in ours
