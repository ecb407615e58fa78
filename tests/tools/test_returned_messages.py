import json

from rxllm import Logprob, Message, Text, pipelines, sources
from rxllm.tools.plain import to_json_text


async def test_an_answer_that_a_tool_returns_is_the_same_at_each_run():
    first, second = [await pipelines.complete(sources.fake("Noon."), "Tide?") for _ in range(2)]
    assert first.content[0].timing != second.content[0].timing
    assert to_json_text({"answers": [first]}) == to_json_text({"answers": [second]})


def test_its_tokens_are_left_out():
    answer = Message(
        "assistant", (Text("sk-1", logprobs=(Logprob("sk", -1), Logprob("-1", -1))),), status="completed"
    )
    assert json.loads(to_json_text(answer))["content"] == [{"type": "text", "text": "sk-1"}]
