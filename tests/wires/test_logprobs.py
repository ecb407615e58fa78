import json

import pytest
from cohere.types import ChatContentDeltaEvent
from google.genai.types import GenerateContentResponse
from ollama import ChatResponse
from openai.types.chat.chat_completion_chunk import Choice
from openai.types.responses import ResponseTextDeltaEvent

from rxllm import Logprob, Message, Text, Transcript, event_from_json, event_to_json, sources
from rxllm import operators as ops
from rxllm.protocol.events import ContentStart, StepStart, TextDelta
from rxllm.protocol.step_tracker import StepTracker
from rxllm.wires import Request, get_wire
from tests.operators.text_streams import through
from tests.support.bodies import DONE, chunk, sse
from tests.support.shared import NO_CORPUS, SHARED, load
from tests.support.streams import collect, decoding, model_answering, of_type

HIGH = Logprob("High", -0.5, (Logprob("High", -0.5), Logprob("Low", -1.5)))
TIDE = Logprob(" tide", 0.0, (Logprob(" tide", 0.0),))


def listed(token):
    def fields(each):
        return {
            "token": each.token,
            "logprob": each.logprob,
            "bytes": list(each.bytes or each.token.encode()),
        }

    return fields(token) | {"top_logprobs": list(map(fields, token.top_logprobs))}


def scored(text, *tokens, field="content", finish=None):
    choice = {"index": 0, "delta": {field: text}, "finish_reason": finish}
    choice["logprobs"] = {"content": list(map(listed, tokens))}
    Choice.model_validate(choice)
    return sse({"id": "reply-1", "model": "m", "choices": [choice]})


def chat(*tokens):
    return b"".join(scored(each.token, each) for each in tokens) + chunk("stop") + DONE


def responses(*tokens):
    labels = {"type": "response.output_text.delta", "item_id": "m", "output_index": 0, "content_index": 0}
    deltas = [labels | {"delta": t.token, "logprobs": [listed(t)], "sequence_number": 1} for t in tokens]
    for each in deltas:
        ResponseTextDeltaEvent.model_validate(each)
    return sse(*deltas, {"type": "response.completed", "response": {}})


def gemini(*tokens):
    def candidate(each):
        return {"token": each.token} | ({"logProbability": each.logprob} if each.logprob else {})

    chunks = []
    for each in tokens:
        top = [{"candidates": list(map(candidate, each.top_logprobs))}]
        result = {"chosenCandidates": [candidate(each)], "topCandidates": top}
        chunks.append(
            {"candidates": [{"content": {"parts": [{"text": each.token}]}, "logprobsResult": result}]}
        )
        GenerateContentResponse.model_validate(chunks[-1])
    return sse(*chunks, {"candidates": [{"finishReason": "STOP"}]})


def ollama_line(*tokens, **message):
    line = {"message": {"role": "assistant", **message}, "logprobs": list(map(listed, tokens)), "done": False}
    ChatResponse.model_validate(line)
    return json.dumps(line).encode() + b"\n"


def ollama(*tokens):
    return b"".join(ollama_line(each, content=each.token) for each in tokens) + b'{"done":true}\n'


def tokens_in(body, wire="openai-chat"):
    """Those of each delta, and those of the text part."""
    events = collect(decoding(body, wire))
    assert events[-1].status == "completed"
    (text,) = [part for part in events[-1].message.content if part.type == "text"]
    return [event.logprobs for event in of_type(events, "text.delta")], text.logprobs


async def passes(text):
    return True


def spelled(*tokens):
    return [Logprob(token, -1.0) for token in tokens]


@pytest.mark.parametrize(
    ("wire", "body"),
    [("openai-chat", chat), ("openai-responses", responses), ("gemini", gemini), ("ollama", ollama)],
)
def test_they_arrive_on_the_deltas_and_the_part(wire, body):
    assert tokens_in(body(HIGH, TIDE, HIGH), wire) == ([(HIGH,), (TIDE,), (HIGH,)], (HIGH, TIDE, HIGH))


def test_cohere_gives_one_for_each_chunk():
    delta = {"index": 0, "delta": {"message": {"content": {"text": "High tide"}}}}
    delta["logprobs"] = {"text": "High tide", "token_ids": [1, 2], "logprobs": [-0.5, -0.25]}
    ChatContentDeltaEvent(**delta)
    end = {"type": "message-end", "delta": {"finish_reason": "COMPLETE"}}
    both = (Logprob("High tide", -0.75),)
    assert tokens_in(sse({"type": "content-delta", **delta}, end), "cohere") == ([both], both)


def test_together_gives_a_bare_number():
    choices = [
        {"delta": {"content": "High"}, "logprobs": -0.5, "top_logprobs": {"High": -0.5, "Low": -1.5}},
        {"delta": {"content": " tide"}, "logprobs": 0, "top_logprobs": {" tide": 0}},
    ]
    assert tokens_in(sse(*({"choices": [each]} for each in choices)) + DONE)[1] == (HIGH, TIDE)


def test_they_arrive_after_chunks_that_have_none():
    body = chunk(role="assistant") + chunk(reasoning_content="Hm") * 5 + chat(HIGH, TIDE)
    assert tokens_in(body)[1] == (HIGH, TIDE)


def test_answers_that_are_not_streams():
    tokens = [listed(HIGH), listed(TIDE)]
    choice = {"message": {"content": "High tide"}, "finish_reason": "stop", "logprobs": {"content": tokens}}
    assert tokens_in(json.dumps({"choices": [choice]}).encode())[1] == (HIGH, TIDE)
    item = {"type": "message", "content": [{"type": "output_text", "text": "High tide", "logprobs": tokens}]}
    assert tokens_in(json.dumps({"output": [item]}).encode(), "openai-responses")[1] == (HIGH, TIDE)


def test_tokens_that_all_come_at_the_end_go_to_the_part():
    body = chunk(content="High") + chunk(content=" tide") + scored("", HIGH, TIDE, finish="stop")
    assert tokens_in(body) == ([(), ()], (HIGH, TIDE))


def test_tokens_that_are_not_in_the_answer_are_left_out():
    thought, tag, end_of_turn = spelled("Hm", "</think>", "<|im_end|>")
    body = scored("Hm", thought, field="reasoning_content") + scored("", tag) + scored("High", HIGH)
    assert tokens_in(body + scored("", end_of_turn, finish="stop")) == ([(HIGH,)], (HIGH,))
    line = ollama_line(thought, tag, HIGH, thinking="Hm", content="High")
    assert tokens_in(line + ollama(), "ollama")[1] == (HIGH,)


def test_a_character_of_several_tokens():
    first, rest = Logprob("\\xc3", -1.0, bytes=b"\xc3"), Logprob("\\xa9", -2.0, bytes=b"\xa9")
    assert tokens_in(scored("", first) + scored("é", rest, finish="stop"))[0] == [(first, rest)]
    halves = spelled("\ufffd", "\ufffd")
    assert tokens_in(ollama_line(*halves, content="é") + ollama(), "ollama")[1] == tuple(halves)


def test_a_surrogate_pair_that_is_cut_between_two_deltas():
    choices = [
        {"delta": {"content": half}, "logprobs": {"content": [{"token": half, "logprob": -1}]}}
        for half in ("\ud83d", "\ude42")
    ]
    end = collect(decoding(sse(*({"choices": [each]} for each in choices)) + DONE))[-1]
    assert end.message.content == (Text("🙂", logprobs=tuple(spelled("\ufffd", "\ufffd"))),)


@pytest.mark.parametrize("logprobs", ["many", [1], {"content": [3]}, {"content": [{"token": 5}]}, True])
def test_a_shape_that_cannot_be_read_costs_no_text(logprobs):
    body = sse({"choices": [{"delta": {"content": "High"}, "logprobs": logprobs}]}) + DONE
    assert tokens_in(body) == ([()], ())


@pytest.mark.parametrize("value", [None, "-Infinity", "NaN"])
def test_they_survive_saving_even_if_json_has_no_such_number(value):
    entry = {"token": "a", "logprob": value, "bytes": [195]}
    events = collect(
        decoding(sse({"choices": [{"delta": {"content": "a"}, "logprobs": {"content": [entry]}}]}))
    )
    assert events[2].logprobs == (Logprob("a", -9999, bytes=b"\xc3"),)
    assert [event_from_json(event_to_json(event)) for event in events] == events
    transcript = Transcript((events[-1].message,))
    assert Transcript.from_json(transcript.to_json()) == transcript


def test_a_real_recording():
    path = SHARED / "corpus/openai-chat/openai--1-mini-stop-top-two-4588.json"
    if not path.exists():
        pytest.skip(NO_CORPUS)
    assert tokens_in(load(path)[1])[1] == (Logprob("42", 0, (Logprob("42", 0), Logprob("43", -22))),)


@pytest.mark.parametrize(
    "wire", ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "cohere", "ollama"]
)
def test_they_are_never_sent_back(wire):
    def body(text):
        answer = Message("assistant", (text,), wire=wire, model="test/m", provider="test")
        request = Request(model="m", provider="test", transcript=Transcript(["Tide?", answer, "Sure?"]))
        return get_wire(wire).encode(request).body

    assert body(collect(decoding(chat(HIGH, TIDE)))[-1].message.content[0]) == body(Text("High tide"))


def test_a_step_that_is_cut_off_keeps_them():
    tracker = StepTracker()
    for event in (StepStart(), ContentStart(0, "text"), TextDelta(0, "High", (HIGH,))):
        tracker.feed(event)
    assert tracker.close("cancelled").message.content == (Text("High", logprobs=(HIGH,)),)


@pytest.mark.parametrize(
    ("operator", "left"),
    [
        (ops.smooth(), ["<think>", "Hm", "</think>", "Até", " no", "on", "."]),
        (ops.coalesce(), ["<think>", "Hm", "</think>", "Até", " no", "on", "."]),
        (ops.split_think_tags(), ["Até", " no", "on", "."]),
        (ops.stop_at("oon"), ["<think>", "Hm", "</think>", "Até"]),
        (ops.redact("noon"), []),
        (ops.guard(passes), []),
    ],
)
def test_text_operators_keep_only_tokens_that_are_still_true(operator, left):
    tokens = spelled("<think>", "Hm", "</think>", "Até", " no", "on", ".")
    events = through(operator, collect(decoding(chat(*tokens))))
    assert list(events[-1].message.content[-1].logprobs) == spelled(*left)
    assert not any(event.logprobs for event in of_type(events, "text.delta"))


def test_a_continued_text_has_the_tokens_of_all_its_requests():
    reads = iter([scored("High", HIGH, finish="length") + DONE, chat(TIDE)])
    end = collect(sources.chat(model_answering(reads), "Tide?").pipe(ops.continue_on_length()))[-1]
    assert end.message.content == (Text("High tide", logprobs=(HIGH, TIDE)),)


def test_redact_leaks_nothing_through_alternatives():
    answer = collect(decoding(chat(HIGH, TIDE)))
    history = Transcript(["Tide?", answer[-1].message, "Sure?"])

    def quote():
        """Quotes the last answer."""
        yield answer[-1].message

    model = sources.fake([sources.fake_call("quote")])
    later = sources.chat(model, history, tools=[quote]).pipe(ops.run_tools([quote]))
    for events in (answer, collect(later)):
        assert "Low" in "".join(map(event_to_json, events))
        # No pattern could tell that "Low" is the beginning of the secret.
        shown = [
            each
            for each in through(ops.redact("Lowestoft"), events)
            if each.type != "content.end" or each.content.type != "tool-result"
        ]
        assert "Low" not in "".join(map(event_to_json, shown))
