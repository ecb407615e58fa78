import json

import pytest

from benchmarks import bodies
from rxllm import pipelines
from tests.support.streams import model_answering


def saying(text, wire, provider, id, sent=None):
    return model_answering(
        bodies.events_of(wire, "text", list(text)), wire, sent=sent, provider=provider, id=id
    )


@pytest.mark.parametrize(
    ("wire", "provider", "id", "stop"),
    [
        ("openai-responses", "openai", "gpt-4o", "\n\n"),
        ("openai-chat", "xai", "grok-4", "\n\n"),
        ("anthropic", "anthropic", "claude-sonnet-4-5", "\n\n"),
        ("openai-chat", "openai", "gpt-4o", ["1", "2", "3", "4", "\n\n"]),
    ],
)
async def test_a_stop_string_that_the_api_cannot_take_still_ends_the_answer(wire, provider, id, stop):
    message = await pipelines.complete(saying("One.\n\nTwo.", wire, provider, id), "Hi", stop=stop)
    assert (message.text, message.status, message.reason) == ("One.", "completed", "stop")


async def test_one_that_it_takes_is_left_to_the_server():
    model = saying("a END b", "openai-chat", "openai", "gpt-4o", sent := [])
    assert (await pipelines.complete(model, "Hi", stop="END")).text == "a END b"
    assert json.loads(sent[0].body)["stop"] == ["END"]
