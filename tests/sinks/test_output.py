from dataclasses import dataclass

import msgspec
import pydantic
import pytest

from rxllm import OutputError, Refusal, sinks, sources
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
