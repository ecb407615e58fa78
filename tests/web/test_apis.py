"""The formats of model APIs, read by the vendors' SDKs and by our own wires."""

import json

import anthropic
import openai
import pytest
import reactivex

from rxllm import Budget, ErrorInfo, Reasoning, StepStart, pipelines, sinks, sources, web
from rxllm import operators as ops
from tests.support.shared import files, load
from tests.support.streams import acollect, model_answering
from tests.web.answers import ANSWERS
from tests.web.backend import backend
from tests.web.support import Client, hosting, step

WIRES = {"openai": "openai-chat", "openai-responses": "openai-responses", "anthropic": "anthropic"}
FORMATS = pytest.mark.parametrize("format", WIRES)
STREAMS = pytest.mark.parametrize("streams", [True, False], ids=["stream", "whole"])
PNG = "data:image/png;base64,cG5n"
LOCATE = {"name": "locate", "parameters": {"type": "object"}}


def turn_of(format, streams=True, messages=({"role": "user", "content": "Hi"},)):
    body = {"model": "m", "stream": streams, "input" if "responses" in format else "messages": messages}
    return web.read_request(format, json.dumps(body))


async def served(source, format, streams=True, **options):
    source = reactivex.from_iterable(source) if isinstance(source, list) else source
    return await Client(source.pipe(sinks.serve(turn_of(format, streams), **options)))


async def decoded(client, format):
    model = model_answering([client.body], WIRES[format], client.status, client.headers)
    return await sources.chat(model, "Hi", max_retries=0).pipe(ops.check_protocol(), sinks.result())


@pytest.mark.parametrize("path", files("corpus/*/*--*.json"))
async def test_a_recording_keeps_its_text_calls_and_usage(path):
    case, body = load(path)
    headers = case.get("headers", {}) | {"content-type": case["content_type"] or ""}
    model = model_answering([body], case["wire"], case["status"] or 200, headers)
    events = await acollect(sources.chat(model, "Hi", max_retries=0))
    for format in WIRES:
        for streams in (True, False):
            client = await served(events, format, streams)
            check_same(events[-1], await decoded(client, format), client.status)


def named(call):
    """Anthropic's whole answer can hold malformed arguments only inside an object."""
    return (
        call.id,
        call.name,
        {"INVALID_JSON": call.arguments_text} if call.arguments is None else call.arguments,
    )


def check_same(before, after, status):
    assert (after.status == "failed") == (before.status == "failed")
    if status != 200:
        assert status == before.error.status or before.error.status in (None, 200)
        assert (after.error.kind == "context-overflow") == (before.error.kind == "context-overflow")
        return
    said, heard = before.message, after.message
    assert (heard.text + heard.refusal, heard.reasoning) == (said.text + said.refusal, said.reasoning)
    calls = [call for call in said.tool_calls if before.status == "completed" or not call.error]
    assert list(map(named, heard.tool_calls)) == list(map(named, calls))
    for name in ("input", "output", "cache_read", "cache_write", "reasoning") if before.usage else ():
        assert (getattr(after.usage, f"{name}_tokens") or 0) == (getattr(before.usage, f"{name}_tokens") or 0)


@FORMATS
@STREAMS
@pytest.mark.parametrize("name", ANSWERS)
async def test_every_answer_can_be_decoded_and_keeps_its_secrets(format, streams, name):
    client = await served(ANSWERS[name], format, streams)
    end = await decoded(client, format)
    assert b"SECRET" not in client.body
    assert (end.status == "failed") == (name in ("failed", "cut", "empty") or (name == "retry" and streams))
    texts = {
        "loop": "Looking.\n\nIt rains.",
        "early-retry": "Kept.",
        "retry": "Abandoned" if streams else "Kept.",
    }
    assert end.message.text == texts.get(name, end.message.text)
    assert len(end.message.tool_calls) == {"client-call": 2, "invalid-call": 1}.get(name, 0)


@FORMATS
@STREAMS
async def test_a_failure_before_output_has_its_status(format, streams):
    limited = ErrorInfo("rate-limit", "SECRET", True, 1.5, 429)
    client = await served(step(error=limited), format, streams)
    assert (client.status, client.headers["retry-after"], b"SECRET" in client.body) == (429, "2", False)
    assert "x-should-retry" not in client.headers


@FORMATS
async def test_a_client_is_told_not_to_repeat_a_run_whose_tools_ran(format):
    model = sources.fake(sources.fake_call("book"), ErrorInfo("overloaded", "Busy", True))

    def book():
        """Books."""

    client = await served(pipelines.loop(model, "Hi", tools=[book], max_retries=0), format)
    assert (client.status, client.headers["x-should-retry"]) == (503, "false")


async def test_the_status_is_not_held_for_ever():
    client = Client(reactivex.never().pipe(sinks.serve("openai", heartbeat=0.001)))
    await client.sees(b": heartbeat")
    assert (await client.leave()).status == 200


@pytest.mark.parametrize(
    ("format", "status"), [*((format, 402) for format in WIRES), ("ai-sdk", 200), ("ag-ui", 200)]
)
async def test_a_spent_budget_is_no_empty_success(format, status):
    answer = pipelines.loop(sources.fake("Hi."), "A long prompt.").pipe(ops.budget(Budget(tokens=1)))
    client = await Client(answer.pipe(sinks.serve(format)))
    assert (client.status, b"The server stopped the answer: budget." in client.body) == (status, True)


@pytest.mark.parametrize("format", [*WIRES, "ai-sdk", "ag-ui"])
async def test_a_limit_says_why(format):
    def book():
        """Books."""

    model = sources.fake(["Booking.", sources.fake_call("book")])
    answer = pipelines.loop(model, "Hi", tools=[book], stop_when=pipelines.step_limit(1))
    assert b'eason":"step-limit"' in (await Client(answer.pipe(sinks.serve(format)))).body


@FORMATS
@pytest.mark.parametrize("provider", ["anthropic", "other"])
async def test_a_signature_goes_back_to_its_author(format, provider):
    events = step(Reasoning("Hm.", "SIGNED"), "Noon.")
    events[0] = StepStart(f"{provider}/m", provider=provider)
    whole = json.loads((await served(events, format, streams=False)).body)
    sent_back = whole.get("output") or [whole["choices"][0]["message"] if format == "openai" else whole]
    [answer] = turn_of(format, messages=sent_back).input
    assert answer.content[0] == Reasoning("Hm.", "SIGNED")
    assert provider in (answer.provider, answer.wire)


# The vendors' SDKs


@pytest.fixture(scope="module")
def url():
    with hosting(backend()) as url:
        yield f"{url}/plain"


HEARD = "weather | Looking.\n\nweather | Look | locate | image/png b'png' | Looking. | locate() | Orla"


@STREAMS
def test_chat_completions(url, streams):
    with openai.OpenAI(base_url=f"{url}/openai/v1", api_key="-", _strict_response_validation=True) as client:
        messages = []

        def say(**message):
            asked = {"model": "m", "messages": [*messages, message]}
            asked["tools"] = [{"type": "function", "function": LOCATE}]
            if streams:
                with client.chat.completions.stream(**asked) as stream:
                    [choice] = stream.get_final_completion().choices
            else:
                [choice] = client.chat.completions.create(**asked).choices
            messages.extend([message, choice.message.to_dict()])
            return choice

        assert say(role="user", content="weather").finish_reason == "stop"
        image = {"type": "image_url", "image_url": {"url": PNG}}
        choice = say(role="user", content=[{"type": "text", "text": "locate"}, image])
        assert choice.finish_reason == "tool_calls"
        choice = say(role="tool", tool_call_id=choice.message.tool_calls[0].id, content="Orla")
        assert choice.message.content == HEARD


@STREAMS
def test_responses(url, streams):
    base_url = f"{url}/openai-responses/v1"
    with openai.OpenAI(base_url=base_url, api_key="-", _strict_response_validation=True) as client:
        items = []

        def say(**item):
            asked = {"model": "m", "input": [*items, item], "tools": [{"type": "function", **LOCATE}]}
            if streams:
                with client.responses.stream(**asked) as stream:
                    response = stream.get_final_response()
            else:
                response = client.responses.create(**asked)
            items.extend([item, *response.output])
            return response

        assert (
            say(role="user", content="weather").output_text
            == "Looking.\n\nweather | Looking. | weather() | Rain"
        )
        image = {"type": "input_image", "image_url": PNG}
        call = say(role="user", content=[{"type": "input_text", "text": "locate"}, image]).output[-1]
        response = say(type="function_call_output", call_id=call.call_id, output="Orla")
        assert response.status == "completed" and response.usage.total_tokens
        assert response.output_text.endswith("locate | image/png b'png' | Looking. | locate() | Orla")


@STREAMS
def test_messages(url, streams):
    with anthropic.Anthropic(
        base_url=f"{url}/anthropic", api_key="-", _strict_response_validation=True
    ) as client:
        messages = []

        def say(*content):
            messages.append({"role": "user", "content": list(content)})
            asked = {"model": "m", "max_tokens": 99, "messages": messages}
            asked["tools"] = [{"name": "locate", "input_schema": {"type": "object"}}]
            if streams:
                with client.messages.stream(**asked) as stream:
                    answer = stream.get_final_message()
            else:
                answer = client.messages.create(**asked)
            messages.append({"role": "assistant", "content": answer.content})
            return answer

        assert say({"type": "text", "text": "weather"}).stop_reason == "end_turn"
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}
        answer = say({"type": "text", "text": "locate"}, image)
        assert (answer.stop_reason, answer.usage.input_tokens > 0) == ("tool_use", True)
        answer = say({"type": "tool_result", "tool_use_id": answer.content[-1].id, "content": "Orla"})
        assert answer.content[0].text == HEARD
        # These APIs have no approvals, so the call neither runs nor is handed to the client.
        answer = say({"type": "text", "text": "refund"})
        assert ([block.type for block in answer.content], answer.stop_reason) == (["text"], "max_tokens")


def test_the_sdks_take_every_kind_of_part_and_raise_on_a_failure():
    models = {name: lambda _, name=name: reactivex.from_iterable(ANSWERS[name]) for name in ANSWERS}
    strictly = {"api_key": "-", "max_retries": 0, "_strict_response_validation": True}
    with (
        hosting(web.gateway(models)) as url,
        openai.OpenAI(base_url=f"{url}/v1", **strictly) as one,
        anthropic.Anthropic(base_url=url, **strictly) as other,
    ):

        def response(name):
            with one.responses.stream(model=name, input="Hi") as stream:
                return stream.get_final_response()

        def message(name):
            with other.messages.stream(
                model=name, max_tokens=9, messages=[{"role": "user", "content": "Hi"}]
            ) as s:
                return s.get_final_message()

        for name in ("text", "hostile", "loop", "refusal", "cited", "image", "client-call"):
            assert response(name).output and message(name).stop_reason
        assert (response("text").output[0].summary[0].text, message("text").content[0].thinking) == (
            "Hmm.",
        ) * 2
        assert (message("text").usage.input_tokens, message("text").usage.cache_read_input_tokens) == (6, 4)
        for ask, error in ((response, openai.APIError), (message, anthropic.APIStatusError)):
            with pytest.raises(error, match="overloaded"):
                ask("failed")
        assert (
            [model.id for model in one.models.list()]
            == [model.id for model in other.models.list()]
            == [*ANSWERS]
        )
        assert other.messages.count_tokens(
            model="text", messages=[{"role": "user", "content": "Hi"}]
        ).input_tokens
