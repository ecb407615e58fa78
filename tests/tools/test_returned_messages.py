import json
from collections import deque
from dataclasses import make_dataclass
from types import SimpleNamespace

import msgspec
import pytest

from rxllm import Logprob, Message, Text, sinks, sources
from rxllm.tools.plain import to_json_text


@pytest.mark.parametrize(
    "wrap",
    [
        lambda end: {"answers": [end.message]},
        lambda end: [end],
        lambda end: end.message.content,
        lambda end: deque([end.message]),
        lambda end: SimpleNamespace(answer=end.message),
        make_dataclass("Report", ["end"], frozen=True),
        msgspec.defstruct("Report", ["end"], frozen=True, rename="upper"),
    ],
)
async def test_an_answer_that_a_tool_returns_is_the_same_at_each_run(wrap):
    first, second = [await sources.chat(sources.fake("Noon."), "?").pipe(sinks.result()) for _ in range(2)]
    assert to_json_text(wrap(first)) == to_json_text(wrap(second))
    assert "Noon." in to_json_text(wrap(first))
    assert first.message.content[0].timing != second.message.content[0].timing


def test_data_that_only_looks_like_an_answer_is_kept_whole():
    data = {"role": "assistant", "status": "hired", "content": ({"timing": "mornings", "logprobs": 1},)}
    assert to_json_text(data) == json.dumps(data, separators=(",", ":"))


def test_its_tokens_are_left_out():
    answer = Message(
        "assistant", (Text("sk-1", logprobs=(Logprob("sk", -1), Logprob("-1", -1))),), status="completed"
    )
    assert json.loads(to_json_text(answer))["content"] == [{"type": "text", "text": "sk-1"}]
