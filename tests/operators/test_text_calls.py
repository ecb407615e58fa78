import pytest
from hypothesis import given

from rxllm import MisuseError, ToolSpec, pipelines, sources
from rxllm import operators as ops
from tests.operators.text_streams import assembled, cut_texts, deltas_of, saying, shown_after_each, through
from tests.support.streams import collect, result, split


def tide(port: str, days: int = 1) -> str:
    return f"{port}: {days}"


PARSE = ops.parse_tool_calls([tide])
ARGUMENTS = '{"port": "007", "days": 2}'
JSON = f'{{"name": "tide", "arguments": {ARGUMENTS}}}'
QWEN = "<function=tide>\n<parameter=port>\n007\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>"
INVOKE = (
    '<invoke name="tide">\n<parameter name="port">007</parameter>\n'
    '<parameter name="days">2</parameter>\n</invoke>'
)
DSML = (
    '<@invoke name="tide">\n<@parameter name="port" string="true">007</@parameter>\n'
    '<@parameter name="days" string="false">2</@parameter>\n</@invoke>'
)
FORMATS = {
    "hermes": f"<tool_call>\n{JSON}\n</tool_call>",
    "qwen": f"<tool_call>\n{QWEN}\n</tool_call>",
    "qwen without its opening tag": f"{QWEN}\n</tool_call>",
    "qwen with a closing tag left out": QWEN.replace("</parameter>\n", "", 1),
    "invoke": f"<function_calls>\n{INVOKE}\n</function_calls>",
    "minimax": f"<minimax:tool_call>\n{INVOKE}\n</minimax:tool_call>",
    "dsml": f"<@function_calls>\n{DSML}\n</@function_calls>".replace("@", "\uff5cDSML\uff5c"),
    "dsml 4.1": f"<@calls>\n{DSML}\n</@calls>".replace("@", "\uff5cDSML\uff5c "),
    "harmony": f"<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    "harmony role": f"<|start|>assistant to=functions.tide<|channel|>commentary json<|message|>{ARGUMENTS}",
    "mistral nemo": f"[TOOL_CALLS][{JSON}]",
    "mistral small": f"[TOOL_CALLS]tide[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}",
    "ministral": f"[TOOL_CALLS]tide[ARGS]{ARGUMENTS}",
    "llama": f'<|python_tag|>{{"name": "tide", "parameters": {ARGUMENTS}}}<|eom_id|>',
    "llama built-in": '<|python_tag|>tide.call(port="007", days="2")',
    "llama function": f"<function=tide>{ARGUMENTS}</function>",
    "llama python": "[tide(port='007', days=2)]",
    "bare": JSON,
}
each_format = pytest.mark.parametrize("markup", FORMATS.values(), ids=FORMATS)


def read(text, size=10**6, operator=PARSE):
    message = through(operator, assembled(*split(text, size)))[-1].message
    return message.text, [(call.name, call.arguments) for call in message.tool_calls]


@each_format
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_each_format(markup, size):
    call = ("tide", {"port": "007", "days": 2})
    assert read(markup, size) == ("", [call])
    assert read(f"Looking.\n{markup}\n{markup}\nDone.", size) == ("Looking.\nDone.", [call, call])


@each_format
@pytest.mark.parametrize(
    "quoted", ["```xml\n{}\n```", "~~~\n{}\n~~~", "````\n```\n{}\n```\n````", "<think>{}</think>"]
)
def test_a_quoted_call_stays_text(markup, quoted):
    text = quoted.format(markup)
    assert read(text, 3) == (text, [])
    assert len(read(f"{text}\n{markup}", 3)[1]) == 1


@each_format
def test_only_declared_tools_count(markup):
    text = markup.replace("tide", "wipe")
    shown, calls = read(text, 3)
    assert (shown, calls) == (text.removesuffix("<|call|>"), [])


@each_format
def test_a_call_that_is_cut_is_invalid_and_not_shown(markup):
    for end in range(markup.index("007"), markup.rindex("2") + 1):
        assert read(markup[:end]) == ("", [("tide", None)])


@pytest.mark.parametrize(
    "text",
    [
        "Use the <tool_call> tag, or <function=tide> if a < b. ",
        f"Write `{FORMATS['llama function']}` for that.",
        f"For example {JSON} would do.",
        '{"name": "tide", "description": "Tides.", "parameters": {}}',
        '{"name": "Orla", "arguments": 3}\n[tide(port)](https://example.com)',
        " \n",
    ],
)
def test_prose_and_data_are_untouched(text):
    assert read(text, 1) == read(text) == (text, [])


@given(
    cut_texts(
        *FORMATS.values(),
        "<tool_call>",
        "</parameter>",
        "<|channel|>analysis<|message|>",
        *'`\n a{"<;',
        "```",
    )
)
def test_the_cuts_do_not_matter(deltas):
    cut, whole = (through(PARSE, assembled(*each))[-1].message for each in (deltas, ["".join(deltas)]))
    assert cut == whole


def test_text_still_streams():
    assert shown_after_each(PARSE, "If a", " <", " b", "\n<tool") == ["If a", "", " < b", ""]


def test_harmony_channels():
    thought = "<|channel|>analysis<|message|>Use `tide.<|end|><|start|>assistant"
    message = result(saying(*thought, "<|channel|>final<|message|>Noon.<|return|>").pipe(PARSE)).message
    assert (message.reasoning, message.text) == ("Use `tide.", "Noon.")
    assert read(f" to=functions.tide<|channel|>commentary json<|message|>{ARGUMENTS}", 1)[0] == ""


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, '  {"a": 1}\n', '  {"a": 1}\n'),
        ({"type": "string"}, "a</parameter>b", "a</parameter>b"),
        ({"type": "boolean"}, "True", True),
        ({"type": "integer"}, "2.0", 2),
        ({"type": "integer"}, "two", "two"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "None", None),
        ({"type": "array", "items": {"$ref": "#/$defs/n"}}, '["1.5", 2]', [1.5, 2]),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({}, '{"a": 1}', {"a": 1}),
    ],
)
def test_values_take_the_types_of_the_schema(schema, written, value):
    tool = ToolSpec(
        "f", "", {"type": "object", "properties": {"a": schema}, "$defs": {"n": {"type": "number"}}}
    )
    text = f"<function=f>\n<parameter=a>\n{written}\n</parameter>\n</function>"
    assert repr(read(text, 2, ops.parse_tool_calls([tool]))) == repr(("", [("f", {"a": value})]))


def test_a_malformed_call_is_invalid_and_spares_the_next():
    text = '<tool_call>{"name": "tide", "arguments": {"port": Orla}</tool_call>' + FORMATS["hermes"]
    assert read(text) == ("", [("tide", None), ("tide", {"port": "007", "days": 2})])


def test_a_loop_runs_the_calls_of_its_own_tools():
    model = sources.fake(FORMATS["qwen"], FORMATS["qwen"], lambda sent: sent[-1].tool_results[0].content)
    events = collect(pipelines.loop(model, "Hi", tools=[tide], each_step=[ops.parse_tool_calls()]))
    transcript = events[-1].transcript
    assert (transcript[1].reason, deltas_of(events)) == ("tool-calls", ["007:", " 2"])
    assert transcript[1].tool_calls[0].id != transcript[3].tool_calls[0].id


@pytest.mark.parametrize("options", [{"tool_choice": "none"}, {"output": dict}])
def test_json_that_was_asked_for_is_no_call(options):
    answer = sources.chat(sources.fake(JSON), "Hi", tools=[tide], **options)
    assert result(answer.pipe(ops.parse_tool_calls())).message.text == JSON


def test_a_source_with_no_request_needs_the_tools_named():
    with pytest.raises(MisuseError, match="name them"):
        result(saying("a").pipe(ops.parse_tool_calls()))
