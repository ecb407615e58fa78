"""One answer of the Responses API, as items and as events."""

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Citation, Reasoning, Text, ToolCall
from tests.support.bodies import sse
from tests.wires.checks import answered

WIRE = "openai-responses"
HELLO = Message.user("Hello.")
CITED = {
    "type": "url_citation",
    "url": "https://example.com",
    "title": "Tides",
    "start_index": 0,
    "end_index": 5,
}
THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "One."}, {"type": "summary_text", "text": "Two."}],
    "encrypted_content": "sealed",
}
SAID = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Tides é", "annotations": [CITED]}],
}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_a", "name": "tide", "arguments": '{"a":1}'}
CONTENT = (
    Reasoning("One.", provider_data={"id": "rs_1"}),
    Reasoning("Two.", encrypted_content="sealed", provider_data={"id": "rs_1"}),
    Text(
        "Tides é",
        (Citation(url="https://example.com", title="Tides", start=0, end=5, provider_data=CITED),),
        {"id": "msg_1", "phase": "commentary"},
    ),
    ToolCall("call_a", "tide", {"a": 1}, '{"a":1}', provider_data={"id": "fc_1"}),
)


def event(name, index=0, **fields):
    return {"type": f"response.{name}", "output_index": index, **fields}


def added(item, index=0, **fields):
    return event("output_item.added", index, item=item | fields)


def done(item, index=0, **fields):
    return event("output_item.done", index, item=item | fields)


def ending(status="completed", *output, **fields):
    return {"type": f"response.{status}", "response": {"status": status, "output": output, **fields}}


def arguments(delta, index=0, **fields):
    return event("function_call_arguments.delta", index, delta=delta, **fields)


def read(*events):
    return answered(WIRE, sse(*events))


EVENTS = [
    {"type": "response.created", "response": {"id": "resp_1", "model": "served"}},
    added(THOUGHT, summary=[], encrypted_content="sea"),
    event("reasoning_summary_text.delta", item_id="rs_1", summary_index=0, delta="One."),
    event("reasoning_summary_text.delta", item_id="rs_1", summary_index=1, delta="Two."),
    done(THOUGHT),
    added(SAID, 1, content=[]),
    event("output_text.delta", 1, item_id="msg_1", delta="Tides"),
    event("output_text.delta", 1, item_id="msg_1", delta=" é"),
    event("output_text.annotation.added", 1, item_id="msg_1", annotation=CITED),
    event("output_text.done", 1, item_id="msg_1", text="Tides é"),
    done(SAID, 1),
    added(CALL, 2, arguments=""),
    arguments('{"a"', 2, item_id="fc_1"),
    arguments(":1}", 2, item_id="fc_1"),
    event("function_call_arguments.done", 2, item_id="fc_1", arguments='{"a":1}'),
    done(CALL, 2),
]
FINAL = ending("completed", THOUGHT, SAID, CALL)
