"""A provider with background responses. What it takes and gives is checked against OpenAI's SDK."""

import json
from urllib.parse import parse_qsl, urlsplit

from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from openai.types.responses.response_retrieve_params import ResponseRetrieveParamsStreaming
from pydantic import TypeAdapter

from tests.support.bodies import error, sse
from tests.support.server import Answer
from tests.wires.sdk_types import conforming

WORDS = ("High ", "tide ", "is ", "at ", "nöon.")
TEXT = "".join(WORDS)
JSON = {"content-type": "application/json"}


def _message(status, *texts):
    content = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": status, "content": content}


_CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "tide", "arguments": '{"a":1}'}


def response(status):
    fields = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5", "status": status}
    fields |= {"output": [], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if status == "completed":
        fields["output"] = [_message(status, TEXT), _CALL]
        fields["usage"] = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15} | {
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
    Response.model_validate(fields)
    return fields


def _events():
    text = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": []}
    arguments = {"item_id": "fc_1", "output_index": 1}
    events = [
        ("created", {"response": response("queued")}),
        ("output_item.added", {"output_index": 0, "item": _message("in_progress")}),
        *[("output_text.delta", text | {"delta": word}) for word in WORDS],
        ("output_item.done", {"output_index": 0, "item": _message("completed", TEXT)}),
        ("output_item.added", {"output_index": 1, "item": _CALL | {"arguments": ""}}),
        *[("function_call_arguments.delta", arguments | {"delta": each}) for each in ('{"a"', ":1}")],
        ("output_item.done", {"output_index": 1, "item": _CALL}),
        ("completed", {"response": response("completed")}),
    ]
    numbered = [
        {"type": f"response.{type}", "sequence_number": at, **fields}
        for at, (type, fields) in enumerate(events)
    ]
    TypeAdapter(list[ResponseStreamEvent]).validate_python(numbered)
    return numbered


EVENTS = _events()


def streaming(count=None, *, extra_bytes=0, then="end", ignores_cursor=False):
    """Answers with `count` events from where it is asked to begin, and a few bytes of the next."""

    def answer(request):
        query = {name: json.loads(value) for name, value in parse_qsl(urlsplit(request.path).query)}
        if request.method == "POST":
            body = conforming(request.json, ResponseCreateParamsStreaming)
            assert body["background"] is True and body["store"] is True
        else:
            query.pop("api-version", None)
            conforming(query, ResponseRetrieveParamsStreaming)
        events = EVENTS[0 if ignores_cursor else query.get("starting_after", -1) + 1 :]
        return Answer(sse(*events)[: len(sse(*events[:count])) + extra_bytes], then=then)

    return answer


def document(status):
    return Answer(json.dumps(response(status), indent=2).encode(), headers=JSON)


def refusal(status, message="No."):
    return Answer(error(message), status, JSON)
