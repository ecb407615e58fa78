from dataclasses import dataclass

import msgspec
import pydantic
import pytest

from rxllm import Message, MisuseError, OutputError, Refusal, Text, sinks, sources
from rxllm.tools.output import output_schema, read_output
from tests.support.bodies import answer


class AsStruct(msgspec.Struct):
    days: int


@dataclass
class AsDataclass:
    days: int


class AsModel(pydantic.BaseModel):
    days: int


@pytest.mark.parametrize("kind", [AsStruct, AsDataclass, AsModel])
@pytest.mark.parametrize("text", ['{"days": 2}', '```json\n{"days": "2"}\n```'])
def test_the_answer_becomes_the_type(server, kind, text):
    source = sources.chat(server.answer(answer(text)).model(), "Hi", output=kind)
    assert source.pipe(sinks.output(kind)).run() == kind(days=2)
    schema = server.requests[0].json["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["days"]["type"] == "integer"


@pytest.mark.parametrize(
    ("reply", "why"),
    [("Two days.", "not JSON"), ('{"days": "many"}', r"\$\.days"), (Refusal("No."), "refused: No")],
)
def test_anything_else_is_an_error_that_keeps_the_text(reply, why):
    with pytest.raises(OutputError, match=why) as raised:
        sources.chat(sources.fake(reply), "Hi").pipe(sinks.output(AsStruct)).run()
    assert raised.value.text == (reply if isinstance(reply, str) else "")


def test_an_answer_cut_at_the_length_limit_is_refused_even_if_it_parses(server):
    with pytest.raises(OutputError, match="length"):
        sources.chat(server.answer(answer("12", finish="length")).model(), "Hi").pipe(sinks.output(int)).run()


def read(text, kind=AsStruct):
    return sources.chat(sources.fake(text), "Hi").pipe(sinks.output(kind)).run()


@pytest.mark.parametrize(
    "text",
    [
        '<think>Perhaps {"days": 1}, or {</think>\n{"days": 2}',
        'Perhaps {"days": 1}.\n</think>\n\n{"days": 2}',
        '<thinking>\n```json\n{"days": 1}\n```</thinking>Here:\n```JSON\r\n{"days": 2}\r\n```\r\nEnjoy [1].',
        'Here it is:\n```\n{"days": 2}\n```\nFrom:\n```python\nprint({"days": 1})\n```',
        'For {port}, it is {"days": 2}.',
        '```json {"days": 2}```',
        'It is {"days":2}. Again:\n```json\n{"days": 2}\n```',
        'So:\n```json\n{"days": 2, "note": "</think> ``` }"}\n```',
        'So: {"days": 2, "note": "</think> ``` }"}',
    ],
)
def test_the_one_piece_of_json_is_found(text):
    assert read(text) == AsStruct(2)


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("<think>1?</think>12", int, 12),
        ("So:\n```json\n12\n```", int, 12),
        ("As [3] says:\n[1, 2]\nThat is all.", list[int], [1, 2]),
        ('"<think>a</think>"', str, "<think>a</think>"),
    ],
)
def test_so_is_json_that_is_no_object(text, kind, value):
    assert read(text, kind) == value


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('```json\n{"days": 1}\n```\nor\n```json\n{"days": 2}\n```', "2 pieces"),
        ('Like\n```json\n{"days": 1}\n```\nso {"days": 2}', "2 pieces"),
        ('{"days": 1} No, wait: {"days": "many"}', "2 pieces"),
        ('{"days": 1} No, wait: {"days": 2', "2 pieces"),
        ('Here: {"all": [{"days": 1}', "not JSON"),
        ('Here: [{"days": 1}]', "does not fit"),
        ('<think>Perhaps {"days": 1}', "not JSON"),
        ('Hm. <think>{"days": 1}</think> I cannot say.', "not JSON"),
    ],
)
def test_nothing_is_guessed(text, why):
    with pytest.raises(OutputError, match=why):
        read(text)


DAYS = {"type": "object", "properties": {"days": {"type": "integer"}}, "required": ["days"]}


@pytest.mark.parametrize(
    "given",
    [
        {"type": "json_schema", "json_schema": {"name": "stay", "strict": True, "schema": DAYS}},
        {"type": "json_schema", "name": "stay", "schema": DAYS},
        {"format": {"type": "json_schema", "name": "stay", "schema": DAYS}},
        {"name": "stay", "schema": DAYS},
    ],
)
def test_a_response_format_stands_for_its_schema(server, given):
    source = sources.chat(server.answer(answer('{"days": "2"}')).model(), "Hi", output=given)
    assert source.pipe(sinks.output(given)).run() == {"days": 2}
    sent = server.requests[0].json["response_format"]["json_schema"]
    assert (sent["name"], sent["schema"]["properties"]) == ("stay", DAYS["properties"])


def test_response_formats_with_no_schema():
    assert output_schema({"type": "json_object"}) == ("output", {"type": "object"})
    with pytest.raises(MisuseError, match="no schema"):
        output_schema({"type": "text"})


@pytest.mark.parametrize(
    ("status", "reason"), [("incomplete", "content-filter"), ("cancelled", "cancelled"), ("failed", "error")]
)
def test_an_answer_that_is_not_completed_is_refused_with_its_reason(status, reason):
    with pytest.raises(OutputError, match=rf"{status} \({reason}\)"):
        read_output(Message("assistant", (Text("12"),), status=status, reason=reason), int)
