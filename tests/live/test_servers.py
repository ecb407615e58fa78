"""Each wire against a real server. These test the wire, not the model, which is tiny."""

from dataclasses import replace

import pytest

from rxllm import Message, Model, TextEventTarget, ToolResult, pipelines, sinks, sources
from rxllm import operators as ops
from tests.support.streams import collect, of_type, result, text_of

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]  # the servers get one thread

GREEDY = {"temperature": 0, "max_tokens": 100, "reasoning": "off"}
ASK_FOR_WEATHER = "What is the weather in Paris? Call get_weather."


def get_weather(city: str) -> str:
    """The current weather in a city."""
    return f"It is sunny in {city}."


@pytest.fixture(params=["openai-chat", "openai-responses", "anthropic", "ollama"])
def model(request):
    provider, server = ("ollama", "ollama_url") if request.param == "ollama" else ("llamacpp", "llama_url")
    return Model(provider=provider, id="smol", wire=request.param, base_url=request.getfixturevalue(server))


def ask(model, input, **options):
    return sources.chat(model, input, **GREEDY | options)


def test_text(model):
    events = collect(ask(model, "What is the capital of France? Answer in one short sentence."))
    end = events[-1]
    assert (end.status, end.reason, end.error) == ("completed", "stop", None)
    assert "Paris" in end.message.text == text_of(events)
    assert len(of_type(events, "text.delta")) > 1
    assert end.message.response_model == "smol"
    assert end.usage.input_tokens > 7 and end.usage.output_tokens > 1


async def test_the_first_example_of_the_readme(model):
    target, deltas = TextEventTarget(), []
    target.on("text.delta", lambda event: deltas.append(event.delta))
    message = await ask(model, "Hello.", max_tokens=20).pipe(
        ops.accumulate_cost(),
        ops.take_until_compaction(),
        ops.with_event_target(target),
        sinks.final_message(),
    )
    assert len(deltas) > 1
    assert "".join(deltas) == message.text


def test_the_length_limit(model):
    end = result(ask(model, "Tell me a long story.", max_tokens=16))
    assert end.usage.output_tokens == 16
    if model.wire != "openai-responses":  # there llama.cpp reports every response as completed
        assert (end.status, end.reason) == ("incomplete", "length")


def test_reasoning_comes_and_goes_back(model):
    # llama.cpp hands the switch to the template only under this name, whatever the wire.
    switch = {} if model.wire == "ollama" else {"chat_template_kwargs": {"enable_thinking": True}}
    events = collect(
        ask(model, "Why is the sky blue?", max_tokens=24, reasoning="low", provider_options=switch)
    )
    message = events[-1].message
    assert message.reasoning == "".join(event.delta for event in of_type(events, "reasoning.delta")) != ""
    assert "<think>" not in message.text + message.reasoning
    history = [Message.user("Why is the sky blue?"), message, Message.user("Thanks.")]
    assert result(ask(model, history, max_tokens=16)).error is None


def test_a_tool_call_and_its_result(model):
    first = result(ask(model, ASK_FOR_WEATHER, tools=[get_weather]))
    (call,) = first.message.tool_calls
    assert (first.reason, call.name, call.arguments) == ("tool-calls", "get_weather", {"city": "Paris"})

    def prompt_size(said):
        history = [Message.user(ASK_FOR_WEATHER), first.message, Message.tool(ToolResult(call.id, said))]
        end = result(ask(model, history, tools=[get_weather], max_tokens=16))
        assert end.error is None
        return end.usage.input_tokens

    # The counts show that the call and the result both reached the model.
    assert first.usage.input_tokens + first.usage.output_tokens < (short := prompt_size("Sunny"))
    assert prompt_size("Sunny" + " and warm" * 10) == short + 20


def test_history_from_another_wire(model, llama_url):
    other = Model(provider="llamacpp", id="other", wire="openai-responses", base_url=llama_url)
    called = result(ask(other, ASK_FOR_WEATHER, tools=[get_weather])).message
    answer = Message.tool(ToolResult(called.tool_calls[0].id, "Sunny"))
    history = [
        Message.user(ASK_FOR_WEATHER),
        called,
        answer,
        Message.assistant("Sunny."),
        Message.user("Hi."),
    ]
    assert result(ask(model, history, tools=[get_weather], max_tokens=16)).error is None


def test_a_loop_runs_the_tool_and_asks_again(model):
    options = GREEDY | {"tools": [get_weather], "max_tokens": 48}
    events = collect(pipelines.loop(model, ASK_FOR_WEATHER, stop_when=pipelines.step_limit(2), **options))
    assert [end.error for end in of_type(events, "step.end")] == [None, None]
    sent = of_type(events, "step.start")[1].input
    assert [message.role for message in sent] == ["user", "assistant", "tool"]
    assert sent.messages[2].tool_results[0].content == "It is sunny in Paris."


def test_a_loop_compacts_after_a_real_overflow(llama_url):
    # A digit is a token, so the estimate says that this fits, and only the server knows better.
    model = Model(provider="llamacpp", id="smol", base_url=llama_url, context_window=2048)
    turn = [Message.user("Remember this number: " + "1234567890" * 20), Message.assistant("I will.")]
    history = [*turn * 10, Message.user("What is the capital of France?")]
    # Left alone, this model can ramble until the window is full, and a summary that was cut is not used.
    one_sentence = {"temperature": 0, "grammar": 'root ::= [A-Za-z ]{20,60} "."'}
    brief = pipelines.Compaction(model=replace(model, provider_options=one_sentence))
    events = collect(pipelines.loop(model, history, compact=brief, **GREEDY))
    first, *summaries, last = of_type(events, "step.end")
    assert (first.error.kind, first.error.status) == ("context-overflow", 400)
    assert {end.purpose for end in summaries} == {"compaction"}
    assert (last.purpose, last.error) == ("answer", None)
    assert last.message.text
    assert events[-1].transcript.messages[: len(history)] == tuple(history)


def test_an_overflow(model):
    end = result(ask(model, "word " * 3000))
    assert (end.error.kind, end.error.retryable) == ("context-overflow", False)


def test_logprobs(model):
    events = collect(ask(model, "What is the capital of France?", logprobs=2, max_tokens=16))
    assert events[-1].error is None
    text = events[-1].message.content[-1]
    if model.wire in ("openai-responses", "anthropic"):  # llama.cpp has none on these
        assert text.text and not text.logprobs
        return
    assert "".join(each.token for each in text.logprobs) == text.text
    assert sum((event.logprobs for event in of_type(events, "text.delta")), ()) == text.logprobs
    assert all(len(each.top_logprobs) == 2 and each.logprob <= 0 for each in text.logprobs)
