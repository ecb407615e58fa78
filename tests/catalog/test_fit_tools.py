"""Tools and output schemas keep their meaning on a model that refuses them as they are."""

import json
import re

import msgspec
import pytest

from rxllm import Message, MisuseError, Model, Models, ToolCall, ToolSpec, normalize
from rxllm.catalog.fit_tools import declared_names, declared_tools
from rxllm.tools.output import read_output
from tests.catalog.test_fitting import SONNET, body, post

PORT = {"type": "object", "properties": {"port": {"type": "string"}}}
TIDE, MOON = ToolSpec("tide", "The tide.", PORT), ToolSpec("moon", "The moon.", PORT)
STRICT = ToolSpec("tide", "The tide.", PORT, strict=True)
BEDROCK_OPUS = "bedrock/us.anthropic.claude-opus-5-5"


class Berth(msgspec.Struct):
    name: str
    length: int = 10
    boats: list[str] = msgspec.field(default_factory=list)


def named(*names):
    return tuple(ToolSpec(name, "A tool.", PORT) for name in names)


def chat(id):
    return Model(provider="openai", id=id, wire="openai-chat")


async def test_a_refused_name_is_mapped_in_the_tools_the_choice_and_the_history():
    tools = named("a.b", "a_b", "a/b", "x" * 65, "x" * 66, "c.d")
    history = ["Hi", Message.assistant(ToolCall("1", "a.b", {}), ToolCall("2", "", {}))]
    sent = await body(SONNET, history, tools=tools, tool_choice="a/b")
    names = declared_names(Models().resolve(SONNET), tools)
    assert [names[tool["name"]] for tool in sent["tools"]] == [tool.name for tool in tools]
    assert all(re.fullmatch(r"\w{1,64}", name) for name in names)
    assert (names["a_b"], names["c_d"], names[sent["tool_choice"]["name"]]) == ("a_b", "c.d", "a/b")
    first, second = sent["messages"][1]["content"]
    assert (names[first["name"]], second["name"]) == ("a.b", "unnamed")
    assert declared_names(Models().resolve(SONNET), tools[::-1]) == names


@pytest.mark.parametrize(("model", "sent"), [(SONNET, "3d-plot"), ("cohere/command-a", "_3d_plot")])
def test_only_what_this_provider_refuses_is_renamed(model, sent):
    tools = declared_tools(normalize(Message.system(add_tools=named("3d-plot"))), {})
    assert declared_names(Models().resolve(model), tools) == {sent: "3d-plot"}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": ["array", "null"], "items": True}, {"type": ["array", "null"], "items": {}}),
        (
            {"type": "array", "prefixItems": [{"const": 1}], "items": False},
            {"type": "array", "prefixItems": [{"const": 1, "type": "integer"}], "items": {}, "maxItems": 1},
        ),
        ({"enum": ["a", None]}, {"enum": ["a", None], "type": ["string", "null"]}),
        ({"type": "string", "required": True, "description": None}, {"type": "string"}),
        ({"type": "object", "default": {"type": "array"}}, {"type": "object", "default": {"type": "array"}}),
    ],
)
async def test_a_hand_written_field_is_completed(given, sent):
    tool = ToolSpec("f", "", {"type": "object", "properties": {"enum": given}})
    assert (await body(SONNET, tools=[tool]))["tools"][0]["input_schema"]["properties"] == {"enum": sent}


async def test_a_union_at_the_root_becomes_one_object():
    def variant(kind, field):
        return {
            "properties": {"kind": {"const": kind}, field: {"type": "string"}},
            "required": ["kind", field],
        }

    union = {"oneOf": [{"$ref": "#/$defs/Id"}, variant("name", "name")], "$defs": {"Id": variant("id", "id")}}
    schema = (await body(SONNET, tools=[ToolSpec("f", "", union)]))["tools"][0]["input_schema"]
    assert (schema["type"], schema["required"], list(schema["properties"])) == (
        "object",
        ["kind"],
        ["kind", "id", "name"],
    )
    assert [choice["const"] for choice in schema["properties"]["kind"]["anyOf"]] == ["id", "name"]
    assert "oneOf" in schema["description"]


async def test_a_schema_that_is_not_one_names_its_tool():
    with pytest.raises(MisuseError, match="tool 'f' are not a JSON Schema"):
        await body(SONNET, tools=[ToolSpec("f", "", {"type": 5})])


@pytest.mark.parametrize(
    "model", ["anthropic/claude-opus-5-5", BEDROCK_OPUS, "moonshot/kimi-k2.6", "ollama/qwen3"]
)
async def test_a_model_that_cannot_be_forced_is_asked(model):
    sent = (await post(model, tools=[TIDE, MOON], tool_choice="moon")).body.decode()
    assert "must be a call of the tool moon" in sent
    assert not re.search("tool_choice|toolChoice|tide", sent)


async def test_where_reasoning_rules_out_the_tools_the_tools_win():
    forced = await body("deepseek/deepseek-v4-pro", tools=[TIDE], tool_choice="required")
    assert (forced["tool_choice"], forced["thinking"]) == ("required", {"type": "disabled"})
    assert (await body(chat("gpt-5.6-sol"), tools=[TIDE]))["reasoning_effort"] == "none"
    assert "reasoning_effort" not in await body(chat("gpt-5.5"), tools=[TIDE], reasoning="high")
    with pytest.raises(MisuseError, match="openai-responses"):
        await body(chat("gpt-6-astra"), tools=[TIDE])


async def test_claude_on_bedrock_keeps_its_tools_and_is_told_to_call_none():
    sent = await body(BEDROCK_OPUS, tools=[TIDE], tool_choice="none")
    assert list(sent["toolConfig"]) == ["tools"]
    assert sent["additionalModelRequestFields"]["tool_choice"] == {"type": "none"}


@pytest.mark.parametrize(
    "model", ["groq/openai/gpt-oss-120b", "cohere/command-a", "ollama/qwen3", "vllm/qwen"]
)
async def test_output_beside_tools_is_asked_for_in_words(model):
    both, alone = await body(model, tools=[TIDE], output=Berth), await body(model, output=Berth)
    assert (bool(both["tools"]), "boats" in both["messages"][0]["content"]) == (True, True)
    assert [bool(sent.keys() & {"format", "response_format"}) for sent in (both, alone)] == [False, True]


@pytest.mark.parametrize("output", [list[Berth], Berth | None])
async def test_openai_is_asked_in_words_for_what_is_no_object(output):
    sent = await body("openai/gpt-5", output=output)
    assert ("text" in sent, "boats" in sent["instructions"]) == (False, True)


async def test_a_default_does_not_cost_openai_its_strictness():
    format = (await body("openai/gpt-5", output=Berth))["text"]["format"]
    assert (format["strict"], format["schema"]["required"]) == (True, ["name", "length", "boats"])
    assert read_output(Message.assistant('{"name": "A", "length": 3, "boats": null}'), Berth) == Berth("A", 3)


async def test_claudes_limits_on_strict_schemas():
    def unions(count):
        return {
            "type": "object",
            "properties": {f"f{at}": {"type": ["string", "null"]} for at in range(count)},
        }

    assert "format" in (await body(SONNET, output=unions(16)))["output_config"]
    assert "f16" in (await body(SONNET, output=unions(17)))["system"]
    assert "format" in (await body("anthropic/claude-opus-5-6", output=unions(17)))["output_config"]
    reused = {"properties": {name: {"$ref": "#/$defs/U"} for name in "abc"}, "$defs": {"U": unions(6)}}
    assert json.dumps((await body(SONNET, output=reused))["output_config"]).count('"null"') == 6
    together = await body(SONNET, output=unions(9), tools=[ToolSpec("f", "", unions(9), strict=True), STRICT])
    assert [tool.get("strict") for tool in together["tools"]] == [None, True]


@pytest.mark.parametrize(
    ("model", "field"),
    [
        *((model, '"strict":true') for model in (SONNET, BEDROCK_OPUS, "openai/gpt-5", chat("gpt-4o"))),
        ("cohere/command-a", '"strict_tools":true'),
        ("google/gemini-3.5-flash", '"mode":"VALIDATED"'),
    ],
)
async def test_a_strict_tool(model, field):
    assert field in (await post(model, tools=[STRICT])).body.decode()
    assert field not in (await post(model, tools=[TIDE])).body.decode()


@pytest.mark.parametrize(
    ("model", "asked"),
    [
        (SONNET, '"eager_input_streaming":true'),
        ("vertex/claude-sonnet-4-5", "fine-grained-tool-streaming"),
        (BEDROCK_OPUS, "fine-grained-tool-streaming"),
        ("zai/glm-5.2", '"tool_stream":true'),
    ],
)
async def test_arguments_are_asked_to_stream(model, asked):
    sent = await post(model, tools=[TIDE])
    assert asked in f"{sent.body.decode()} {sent.headers}"


@pytest.mark.parametrize(
    ("model", "told"),
    [
        ("google/gemini-3.5-flash", True),
        ("google/gemini-2.5-flash", False),
        ("vertex/gemini-3.5-flash", False),
    ],
)
async def test_gemini_is_told_of_a_built_in_tool_beside_functions(model, told):
    sent = await body(model, tools=[TIDE], provider_options={"tools": [{"googleSearch": {}}]})
    assert sent.get("toolConfig") == ({"includeServerSideToolInvocations": True} if told else None)
