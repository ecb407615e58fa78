"""The operators for local models, against a real llama.cpp with its own parser off or on."""

from contextlib import ExitStack, contextmanager

import pytest

from rxllm import Model, pipelines, sources
from rxllm import operators as ops
from tests.live.conftest import llama_url
from tests.live.test_servers import ASK_FOR_WEATHER, GREEDY, get_weather
from tests.support.streams import collect, of_type, result, text_of

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def unparsed_url(tmp_path_factory):
    with ExitStack() as running:
        with pytest.MonkeyPatch.context() as patch:  # only while this server starts
            patch.setenv("LLAMA_ARG_SKIP_CHAT_PARSING", "1")
            url = running.enter_context(contextmanager(llama_url.__wrapped__)(tmp_path_factory))
        yield url


def smol(url, **fields):
    return Model(provider="llamacpp", id="smol", wire="openai-chat", base_url=url, **fields)


def test_a_call_that_came_as_text_is_run(unparsed_url):
    model, options = smol(unparsed_url), GREEDY | {"tools": [get_weather]}
    unparsed = result(sources.chat(model, ASK_FOR_WEATHER, **options)).message
    assert "<tool_call>" in unparsed.text and not unparsed.tool_calls

    steps = {"each_step": [ops.parse_tool_calls()], "stop_when": pipelines.step_limit(2)}
    events = collect(pipelines.loop(model, ASK_FOR_WEATHER, **options, **steps))
    assert events[-1].transcript[2].tool_results[0].content == "It is sunny in Paris."
    assert "tool_call" not in text_of(events)


def test_a_prefilled_continuation_gives_the_answer_of_one_request(llama_url):
    model, question = smol(llama_url, prefill=True), "Describe the sea."
    whole = result(sources.chat(model, question, **GREEDY | {"max_tokens": 24})).message.text
    events = collect(
        sources.chat(model, question, **GREEDY | {"max_tokens": 8}).pipe(ops.continue_on_length(2))
    )
    (end,) = [each for each in of_type(events, "step.end") if not each.retrying]
    assert (end.message.text, len(end.usage.requests)) == (whole, 3)
