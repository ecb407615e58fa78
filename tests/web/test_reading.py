import json
from copy import deepcopy

import pytest
import reactivex

from rxllm import (
    File,
    Image,
    MemoryStore,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    sinks,
    sources,
    web,
)
from tests.web.support import Client, payloads, step

PNG, SCHEMA = "data:image/png;base64,cG5n", {"type": "object", "properties": {"port": {"type": "string"}}}
FUNCTION = {"name": "tide", "arguments": '{"port":"Orla"}'}
TOOL = {"name": "tide", "description": "Tides.", "parameters": SCHEMA}
FORMAT = {"type": "json_schema", "name": "out", "schema": SCHEMA}
BODIES = {
    "ai-sdk": {
        "id": "7",
        "trigger": "submit-message",
        "tools": [TOOL],
        "messages": [
            {"role": "system", "parts": [{"type": "text", "text": "Obey."}]},
            {
                "role": "user",
                "from_option": True,
                "parts": [
                    {"type": "text", "text": "Tide?"},
                    {"type": "file", "mediaType": "image/png", "url": PNG},
                ],
            },
            {
                "id": "a",
                "role": "assistant",
                "parts": [
                    {"type": "step-start"},
                    {"type": "data-rxllm-answer", "data": "stale"},
                    {
                        "type": "tool-tide",
                        "toolCallId": "c",
                        "state": "output-available",
                        "input": {"port": "Orla"},
                        "output": "Noon.",
                        "approval": {"id": "stale", "approved": True},
                    },
                ],
            },
        ],
    },
    "ag-ui": {
        "threadId": "7",
        "runId": "r",
        "tools": [TOOL],
        "resume": [],
        "messages": [
            {"id": "1", "role": "developer", "content": "Obey."},
            {
                "id": "2",
                "role": "user",
                "content": [
                    {"type": "text", "text": "Tide?"},
                    {"type": "image", "source": {"type": "url", "value": PNG}},
                ],
            },
            {
                "id": "3",
                "role": "assistant",
                "encryptedValue": "stale",
                "toolCalls": [{"id": "c", "function": FUNCTION}],
            },
            {"id": "4", "role": "tool", "toolCallId": "c", "content": "Noon."},
        ],
    },
    "openai": {
        "model": "m",
        "max_completion_tokens": 9,
        "stop": "END",
        "reasoning_effort": "none",
        "response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": SCHEMA}},
        "tool_choice": {"type": "function", "function": {"name": "tide"}},
        "tools": [{"type": "function", "function": TOOL}],
        "messages": [
            {"role": "system", "content": "Obey."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Tide?"},
                    {"type": "image_url", "image_url": {"url": PNG}},
                ],
            },
            {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": FUNCTION}]},
            {"role": "tool", "tool_call_id": "c", "content": "Noon."},
        ],
    },
    "openai-responses": {
        "model": "m",
        "instructions": "Obey.",
        "max_output_tokens": 9,
        "temperature": 0,
        "reasoning": {"effort": "low"},
        "text": {"format": FORMAT},
        "tool_choice": "required",
        "tools": [{"type": "function", **TOOL}],
        "input": [
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Tide?"},
                    {"type": "input_image", "image_url": PNG},
                ],
            },
            {"type": "function_call", "id": "fc_rxllm0_1", "call_id": "c", **FUNCTION},
            {"type": "function_call_output", "call_id": "c", "output": "Noon."},
        ],
    },
    "anthropic": {
        "model": "m",
        "system": "Obey.",
        "max_tokens": 9,
        "thinking": {"type": "enabled", "budget_tokens": 3000},
        "output_config": {"format": FORMAT},
        "tool_choice": {"type": "any"},
        "tools": [{"name": "tide", "description": "Tides.", "input_schema": SCHEMA}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Tide?"},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"},
                    },
                ],
            },
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "tide", "input": {"port": "Orla"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Noon."}]},
        ],
    },
}
FORMATS = pytest.mark.parametrize("format", BODIES)


def read(format, **changes):
    return web.read_request(format, json.dumps(BODIES[format] | changes).encode())


@FORMATS
def test_a_body_is_read_whole_and_a_browser_sets_no_system_prompt(format):
    turn = read(
        format, base_url="http://127.0.0.1", api_key="k", headers={"a": "b"}, provider_options={"a": 1}
    )
    *system, asked, answer, results = turn.input
    assert [each.text for each in system] == ([] if format in ("ai-sdk", "ag-ui") else ["Obey."])
    assert asked == Message.user("Tide?", Image(b"png", "image/png"))
    assert answer == Message.assistant(ToolCall("c", "tide", {"port": "Orla"}, FUNCTION["arguments"]))
    assert [(each.call_id, each.content) for each in results.content] == [("c", "Noon.")]
    assert [(each.name, each.description, each.parameters) for each in turn.tools] == [
        ("tide", "Tides.", SCHEMA)
    ]
    assert (turn.error, turn.decisions, turn.options) == (None, {}, read(format).options)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("openai", {"stop": ["END"], "reasoning": "off", "tool_choice": "tide"}),
        ("openai-responses", {"temperature": 0, "reasoning": "low", "tool_choice": "required"}),
        ("anthropic", {"reasoning": "low", "tool_choice": "required"}),
    ],
)
async def test_options(format, options):
    turn = read(format)
    assert turn.options == options | {"max_tokens": 9, "output": turn.options["output"]}
    asking = sources.chat(sources.fake("{}"), turn.input, tools=turn.tools, **turn.options)
    assert (await asking.pipe(sinks.result())).status == "completed"


def mutations(value):
    """The value, with each of its items in turn replaced by something of another kind."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for other in (None, True, -1, "", "\ud83d", [], [1], {}, {"type": []}, *mutations(value[key])):
                changed = deepcopy(value)
                changed[key] = other
                yield changed


@FORMATS
def test_no_body_raises(format):
    errors = [web.read_request(format, json.dumps(body)).error for body in mutations(BODIES[format])]
    assert {error and error.status for error in errors} == {None, 400}


@FORMATS
@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"type": "string"', '"type": "strang"', "Not a usable JSON Schema"),
        ('"type": "string"', '"$ref": "http://127.0.0.1:9/s.json"', "Not a usable JSON Schema"),
        ('"name": "tide", "description"', '"name": "a b", "description"', "tide|name"),
        ('"role": "user"', '"role": "owner"', "role"),
        ("{", "[{", "not JSON"),
        ("Tide?", "x" * 5000, "limit of 5,000 bytes"),
        ('"Tide?"', "[" * 300 + "]" * 300, "nested deeper"),
    ],
)
async def test_a_bad_body_is_a_400_in_the_formats_shape_and_nothing_runs(format, old, new, why):
    turn = web.read_request(format, json.dumps(BODIES[format]).replace(old, new), max_bytes=5000)
    subscribed = []
    client = await Client(reactivex.defer(subscribed.append).pipe(sinks.serve(turn)))
    assert (client.status, subscribed) == (400, [])
    assert any(word in turn.error.message for word in why.split("|"))
    error = {"message": turn.error.message, "type": "invalid_request_error"}
    shapes = {
        "ag-ui": {"type": "RUN_ERROR", "message": turn.error.message, "code": "invalid-request"},
        "anthropic": {"type": "error", "error": error},
    }
    if format == "ai-sdk":
        assert client.body.decode() == turn.error.message
    else:
        openai = {"error": error | {"param": None, "code": "invalid-request"}}
        assert json.loads(client.body) == shapes.get(format, openai)


@pytest.mark.parametrize("format", ["ai-sdk", "ag-ui", "openai", "openai-responses"])
@pytest.mark.parametrize("url", ["file:///a.png", "s3://bucket/a.png", "gs://bucket/a.png", "a.png"])
def test_only_web_and_data_urls(format, url):
    body = json.dumps(BODIES[format])
    assert "must be http, https or data" in web.read_request(format, body.replace(PNG, url)).error.message
    assert web.read_request(format, body.replace(PNG, "https://example.com/a.png")).error is None


async def test_a_refused_turn_is_published_as_a_failure_and_reaches_no_model():
    turn, sent = web.read_request("ai-sdk", b"{}"), []
    answer = sources.chat(sources.fake(sent.append), turn.input)
    publication = await answer.pipe(sinks.publish(MemoryStore(), turn=turn))
    assert ((await publication.ended).error, sent) == (turn.error, [])


async def answered(format, events):
    turn = read(format)
    return payloads((await Client(reactivex.from_iterable(events).pipe(sinks.serve(turn)))).body)


async def test_signatures_come_back_through_the_ai_sdk_unless_the_answer_was_edited():
    events = step(Reasoning("Hm.", "SIGNED"), "Noon.")
    [sealed] = [
        chunk for chunk in (await answered("ai-sdk", events))[:-1] if chunk["type"].startswith("data-")
    ]
    assert "SIGNED" not in sealed["data"]
    for text, signature in (("Noon.", "SIGNED"), ("Edited.", None)):
        parts = [{"type": "reasoning", "text": "Hm."}, {"type": "text", "text": text}, sealed]
        [answer] = read("ai-sdk", messages=[{"role": "assistant", "parts": parts}]).input
        assert answer.content == (Reasoning("Hm.", signature), Text(text))


async def test_signatures_come_back_through_ag_ui():
    events = step(Reasoning("Hm.", "SIGNED"), "Noon.")
    [sealed] = [event for event in await answered("ag-ui", events) if "encryptedValue" in event]
    answer = {"id": sealed["entityId"], "role": "assistant", "content": "Noon."}
    turn = read("ag-ui", messages=[answer | {"encryptedValue": sealed["encryptedValue"]}])
    assert turn.input[0] == events[-1].message


def test_a_results_attachment_goes_back_to_it():
    body = deepcopy(BODIES["ai-sdk"])
    file = {"type": "file", "url": "data:text/csv,a", "filename": "a.csv"}
    body["messages"][-1]["parts"].append(file | {"providerMetadata": {"rxllm": {"callId": "c"}}})
    assert read("ai-sdk", **body).input[-1].content == (
        ToolResult("c", "Noon.", "tide", attachments=(File(b"a", "text/csv", name="a.csv"),)),
    )


@pytest.mark.parametrize(
    ("format", "old", "more"),
    [
        ("openai", '"role": "user"', '"agent": "cli"'),
        ("openai", '"role": "assistant"', '"extra": {"cost": 1}'),
        ("openai", '"role": "tool"', '"message_type": "observation"'),
        ("openai-responses", '"description": "Tides."', '"output_schema": {"type": "string"}'),
        ("anthropic", '"description": "Tides."', '"input_examples": [{}], "allowed_callers": ["direct"]'),
        ("anthropic", '"max_tokens": 9', '"top_k": 0'),
    ],
)
def test_what_the_api_takes_and_a_model_can_do_without_is_passed_over(format, old, more):
    body = json.dumps(BODIES[format])
    assert old in body
    turn, plain = web.read_request(format, body.replace(old, f"{old}, {more}")), read(format)
    assert (turn.error, turn.input, turn.tools, turn.options) == (
        None,
        plain.input,
        plain.tools,
        plain.options,
    )


@pytest.mark.parametrize(
    ("format", "choice"),
    [
        ("openai", {"allowed_tools": {"mode": "required", "tools": [{"function": {"name": "b"}}]}}),
        ("openai-responses", {"mode": "required", "tools": [{"type": "function", "name": "b"}]}),
    ],
)
def test_only_the_allowed_tools_are_offered(format, choice):
    tools = [{"function": {"name": name}} if format == "openai" else {"name": name} for name in "ab"]
    turn = read(format, tools=tools, tool_choice={"type": "allowed_tools", **choice})
    assert ([tool.name for tool in turn.tools], turn.options["tool_choice"]) == (["b"], "required")


@pytest.mark.parametrize(
    ("format", "changes", "why"),
    [
        ("openai", {"web_search_options": {}}, "does not support 'web_search_options'"),
        ("openai-responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "Set 'store' to false"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(format, changes, why):
    assert why in read(format, **changes).error.message


IN_NAMESPACES = {
    "input": [
        {"role": "user", "content": "Tide?"},
        {"type": "function_call", "call_id": "c", "namespace": "sea", "name": "tide", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "Noon."},
    ],
    "tools": [
        {"type": "function", "name": "tide"},
        {
            "type": "namespace",
            "name": "sea",
            "description": "The sea.",
            "tools": [
                {"type": "function", "name": name, "description": "Asks."} for name in ("tide", "wind")
            ],
        },
    ],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "tide"}]},
}


@pytest.mark.parametrize("stored", [False, True])
async def test_functions_in_a_namespace_reach_any_model_and_their_calls_come_back_in_it(stored):
    turn = web.read_request("openai-responses", json.dumps(IN_NAMESPACES | {"tool_choice": "auto"}))
    assert [(tool.name, tool.description) for tool in turn.tools] == [
        ("tide", ""),
        ("sea.tide", "The sea.\n\nAsks."),
        ("sea.wind", "Asks."),
    ]
    assert turn.input[1] == Message.assistant(ToolCall("c", "sea.tide", {}, "{}"))
    model = sources.fake([sources.fake_call("sea.tide"), sources.fake_call("tide")])
    answer = sources.chat(model, turn.input, tools=turn.tools)
    if stored:
        store = MemoryStore()
        answer = sources.from_store(store, (await answer.pipe(sinks.publish(store, turn=turn))).id)
    calls = json.loads((await Client(answer.pipe(sinks.serve(turn)))).body)["output"]
    assert [(call.get("namespace"), call["name"]) for call in calls] == [("sea", "tide"), (None, "tide")]


def test_no_namespace_raises():
    errors = [
        web.read_request("openai-responses", json.dumps(each)).error for each in mutations(IN_NAMESPACES)
    ]
    assert {error and error.status for error in errors} == {None, 400}


ATTRIBUTION = "x-anthropic-billing-header: cc_version=2.1; cch=9f3a1;"
CACHED = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral", "scope": "global"}}


@pytest.mark.parametrize(
    ("system", "kept"),
    [
        ([{"type": "text", "text": ATTRIBUTION}, CACHED], [Text("Be brief.", cache="short")]),
        (f"{ATTRIBUTION}\n\nBe brief.", [Text("Be brief.")]),
        (ATTRIBUTION, []),
        (f"Explain {ATTRIBUTION}", [Text(f"Explain {ATTRIBUTION}")]),
    ],
)
def test_claude_codes_attribution_line_is_no_part_of_the_prompt(system, kept):
    body = {"model": "m", "max_tokens": 9, "system": system, "messages": [{"role": "user", "content": "Hi"}]}
    turn = web.read_request("anthropic", json.dumps(body))
    assert [part for message in turn.input for part in message.content] == [*kept, Text("Hi")]
