"""A conversation that began on any wire can go on on any other."""

import json
from itertools import product

import pytest

from rxllm import Image, Message, ToolResult, sources
from rxllm.protocol.parts import UNKNOWN_OUTCOME, ToolSpec
from tests.support import bodies
from tests.support.bodies import sse
from tests.support.streams import model_answering, result
from tests.wires import event_frames as aws
from tests.wires.vendors import validate

THOUGHT, SIGNATURE, SERVER_TOOL = "private-thought", "Ym91bmQtc2lnbmF0dXJl", "server-tool-query"
TEXT = "Let me look."
# The second call never gets a result, and the third is invalid. Few APIs would take the first id.
CALLS = [
    ("functions.tide:0|" + "x" * 40, '{"port":"Orla"}'),
    ("second", '{"port":"Brisk"}'),
    ("third", '["Cove"]'),
]
TOOL = ToolSpec("tide", "Tells the tide.", {"type": "object", "properties": {"port": {"type": "string"}}})
PICTURE = Image(b"not really a picture!", "image/png")
SENT_PICTURE = "bm90IHJlYWxseSBhIHBpY3R1cmUh"


def openai_chat():
    details = [{"type": "reasoning.encrypted", "data": SIGNATURE, "index": 0}]
    calls = b"".join(bodies.call(at, id, "tide", text) for at, (id, text) in enumerate(CALLS))
    return (
        bodies.chunk(reasoning=THOUGHT, reasoning_details=details)
        + bodies.words(TEXT)
        + calls
        + bodies.answer(finish="tool_calls")
    )


def openai_responses():
    done = {"status": "completed"}
    summary = [{"type": "summary_text", "text": THOUGHT}]
    content = [{"type": "output_text", "text": TEXT, "annotations": []}]
    items = [
        {"type": "reasoning", "id": "rs_bound", "summary": summary, "encrypted_content": SIGNATURE},
        {
            "type": "web_search_call",
            "id": "ws_bound",
            "action": {"type": "search", "query": SERVER_TOOL},
            **done,
        },
        {"type": "message", "id": "msg_bound", "role": "assistant", "content": content, **done},
        *(
            {"type": "function_call", "id": f"fc_bound{at}", "call_id": id, "name": "tide", "arguments": text}
            for at, (id, text) in enumerate(CALLS)
        ),
    ]
    events = (
        {"type": "response.output_item.done", "output_index": at, "item": item}
        for at, item in enumerate(items)
    )
    return sse(*events, {"type": "response.completed", "response": {"output": items, **done}})


def anthropic():
    blocks = [
        [
            {"type": "thinking", "thinking": ""},
            {"type": "thinking_delta", "thinking": THOUGHT},
            {"type": "signature_delta", "signature": SIGNATURE},
        ],
        [
            {
                "type": "server_tool_use",
                "id": "srv_bound",
                "name": "web_search",
                "input": {"query": SERVER_TOOL},
            }
        ],
        [{"type": "web_search_tool_result", "tool_use_id": "srv_bound", "content": []}],
        [{"type": "text", "text": TEXT}],
        *(
            [
                {"type": "tool_use", "id": id, "name": "tide"},
                {"type": "input_json_delta", "partial_json": text},
            ]
            for id, text in CALLS
        ),
    ]
    events = []
    for at, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": at, "content_block": block})
        events += [{"type": "content_block_delta", "index": at, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": at})
    return sse(
        *events, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"}
    )


def gemini():
    calls = [{"functionCall": {"id": id, "name": "tide", "args": json.loads(text)}} for id, text in CALLS]
    calls[0]["thoughtSignature"] = SIGNATURE
    parts = [
        {"text": THOUGHT, "thought": True},
        {"executableCode": {"language": "PYTHON", "code": SERVER_TOOL}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK"}},
        {"text": TEXT},
        {"inlineData": {"mimeType": "image/png", "data": "ZHJhd24="}, "thoughtSignature": SIGNATURE},
        *calls,
    ]
    return sse({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})


def bedrock():
    # Its own ids must fit its own service model.
    calls = (aws.tool_use(at, id.partition("|")[0], "tide", text) for at, (id, text) in enumerate(CALLS, 4))
    return (
        aws.block(0, {"reasoningContent": {"text": THOUGHT}}, {"reasoningContent": {"signature": SIGNATURE}})
        + aws.tool_use(
            1, "srv_bound", "nova_grounding", json.dumps({"query": SERVER_TOOL}), type="server_tool_use"
        )
        + aws.block(2, {"toolResult": [{"text": "Found."}]}, start={"toolResult": {"toolUseId": "srv_bound"}})
        + aws.block(3, {"text": TEXT})
        + b"".join(calls)
        + aws.stop("tool_use")
    )


def cohere():
    def about(type, at, **message):
        return {"type": type, "index": at, "delta": {"message": message}}

    events = [
        about("content-delta", 0, content={"thinking": THOUGHT}),
        about("content-delta", 1, content={"text": TEXT}),
        about("tool-plan-delta", 0, tool_plan="plan_bound"),
    ]
    for at, (id, text) in enumerate(CALLS):
        call = {"id": id, "function": {"name": "tide", "arguments": text}}
        events += [about("tool-call-start", at, tool_calls=call), {"type": "tool-call-end", "index": at}]
    return sse(*events, {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL"}})


def ollama():
    calls = [{"id": id, "function": {"name": "tide", "arguments": json.loads(text)}} for id, text in CALLS]
    lines = [{"message": each} for each in ({"thinking": THOUGHT}, {"content": TEXT}, {"tool_calls": calls})]
    return "".join(
        json.dumps(line) + "\n" for line in [*lines, {"done": True, "done_reason": "stop"}]
    ).encode()


ANSWERS = {
    answer.__name__.replace("_", "-"): answer()
    for answer in (openai_chat, openai_responses, anthropic, gemini, bedrock, cohere, ollama)
}
BOUND = (THOUGHT, SIGNATURE, SERVER_TOOL, "_bound")
# Where a call, and where its result, has its id.
ID_FIELDS = {
    "openai-chat": ("id", "tool_call_id"),
    "openai-responses": ("call_id", "call_id"),
    "anthropic": ("id", "tool_use_id"),
    "bedrock": ("toolUseId", "toolUseId"),
    "cohere": ("id", "tool_call_id"),
    "ollama": ("id", "tool_call_id"),
}


def hand_over(first, second, **fields):
    """The request that continues on one wire what was said on another. Only the wire differs."""
    question = [Message.system("Be brief."), Message.user("When is high tide?", PICTURE)]
    answer = result(sources.chat(model_answering([ANSWERS[first]], first), question, tools=[TOOL])).message
    assert [call.arguments for call in answer.tool_calls] == [{"port": "Orla"}, {"port": "Brisk"}, None]
    assert (answer.text, answer.reasoning) == (TEXT, THOUGHT)
    found = ToolResult(answer.tool_calls[0].id, "At noon.", attachments=(PICTURE,))
    history, sent = [*question, answer, Message.tool(found), "And tomorrow?"], []
    result(
        sources.chat(model_answering([], second, sent=sent, **fields), history, tools=[TOOL], max_retries=0)
    )
    return sent[0].body.decode()


def values_of(document, names):
    """In the order of the document."""
    if isinstance(document, list):
        return [value for item in document for value in values_of(item, names)]
    items = document.items() if isinstance(document, dict) else ()
    return [each for name, value in items for each in ([value] if name in names else values_of(value, names))]


@pytest.mark.parametrize(("first", "second"), list(product(ANSWERS, repeat=2)))
def test_hand_off(first, second):
    text = hand_over(first, second)
    body = json.loads(text)
    for said in (
        "Be brief.",
        "When is high tide?",
        TEXT,
        "Orla",
        "Brisk",
        "At noon.",
        UNKNOWN_OUTCOME,
        "And tomorrow?",
    ):
        assert text.count(said) == 1, said
    assert (text.count(SENT_PICTURE), text.count("not a JSON object"), text.count("Cove")) == (2, 1, 1)
    if first == second:
        assert [each for each in BOUND[1:] if each.encode() in ANSWERS[first] and each not in text] == []
        assert THOUGHT in text or first == "openai-chat"  # which sends `reasoning_details` in its place
    else:
        assert [each for each in BOUND if each in text] == []
        assert CALLS[0][0] not in text
        if second in ID_FIELDS:
            ids = values_of(body, ID_FIELDS[second])
            assert (ids[:3], len(set(ids))) == (ids[3:], 3)
    if first == second == "openai-chat":  # a gateway gets back fields of its own, which OpenAI lacks
        for message in body["messages"]:
            message.pop("reasoning_details", None)
    validate(second, body)


@pytest.mark.parametrize("wire", ANSWERS)
def test_another_model_on_the_same_wire_gets_nothing_that_is_bound(wire):
    text = hand_over(wire, wire, id="another")
    assert [each for each in BOUND if each in text] == []
    validate(wire, json.loads(text))


@pytest.mark.parametrize("first", ANSWERS)
def test_mistral_gets_ids_of_nine_alphanumerics(first):
    body = json.loads(hand_over(first, "openai-chat", provider="mistral"))
    assert [(len(id), id.isalnum()) for id in values_of(body, ID_FIELDS["openai-chat"])] == [(9, True)] * 6


@pytest.mark.parametrize("wire", ANSWERS)
def test_the_vendors_types_notice_a_stray_field(wire):
    body = json.loads(hand_over(wire, wire, id="another"))
    next(body[name] for name in ("messages", "input", "contents") if name in body)[-1]["stray"] = 1
    with pytest.raises(Exception, match="stray"):
        validate(wire, body)
