"""The mistakes of a first program each get an error that says what to write."""

import pytest
from fastapi.encoders import jsonable_encoder

from rxllm import Budget, MisuseError, OutputError, pipelines, sinks, sources, tool, web


@pytest.mark.parametrize("reply", [{"a": 1}, [{"a": 1}], 7, b"Hi", lambda sent: None])
async def test_a_scripted_reply_that_is_not_text(reply):
    with pytest.raises(MisuseError, match=r"sources\.fake cannot reply with .*json\.dumps"):
        await pipelines.complete(sources.fake(reply), "Hi")


HI = sources.fake("Hi.")
MISTAKES = {
    "every answer streams": lambda: sources.chat(HI, "Hi", stream=True),
    "Use .pipe(ops.budget(": lambda: pipelines.loop(HI, "Hi", budget=Budget(tokens=9)),
    "Use ops.rate_limit(": lambda: pipelines.batch(HI, ["Hi"], rate_limit=5),
    "pipe takes operators": lambda: sources.chat(HI, "Hi").pipe(Budget(tokens=9)),
    "publish takes a store": lambda: sinks.publish("chats.db"),
    "dict of functions": lambda: web.gateway({"name": "openai/gpt-5"}),
    "from a turn to its answer": lambda: web.gateway(["steady.yaml"]),
    "await request.body()": lambda: web.read_request("ai-sdk", {"messages": []}),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_a_wrong_argument_is_refused_at_once(advice):
    with pytest.raises(MisuseError) as raised:
        MISTAKES[advice]()
    assert advice in str(raised.value)


async def test_typed_output_of_a_loop_that_waits_for_approval():
    pay = tool(approval=True, name="pay")(lambda: "Paid.")
    agent = pipelines.loop(sources.fake(sources.fake_call("pay")), "Pay.", tools=[pay], output=list[int])
    with pytest.raises(OutputError, match=r"a tool call is waiting.*decisions="):
        await agent.pipe(sinks.output(list[int]))


def test_a_base_url_in_a_spec():
    with pytest.raises(MisuseError, match="OPENAI_BASE_URL"):
        pipelines.Pipeline.from_dict(
            {"source": {"chat": {"model": "vllm/m", "base_url": "http://127.0.0.1"}}}
        )


async def test_a_message_that_a_fastapi_endpoint_returns_is_sent_whole():
    message = await pipelines.complete(sources.fake("At noon."), "When?")
    sent = jsonable_encoder(message)
    assert (sent["role"], sent["content"][0]["text"], sent["status"]) == (
        "assistant",
        "At noon.",
        "completed",
    )


def test_a_path_in_place_of_a_file():
    with pytest.raises(MisuseError, match="an open file"):
        sinks.terminal("answer.txt")
