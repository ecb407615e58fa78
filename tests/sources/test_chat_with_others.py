"""What a request tells the operators after it, and the logger."""

import json
import logging

import pytest
from reactivex.subject import Subject

from rxllm import ErrorInfo, MisuseError, OutputError, pipelines, sinks, sources, tool
from rxllm import operators as ops
from tests.support.bodies import answer, call
from tests.support.server import Answer
from tests.support.streams import acollect, collect, of_type, on, result


def tide():
    return "Noon."


@pytest.mark.parametrize(
    "between", [[], [ops.retry()], [ops.broadcast()], [lambda source: sources.hedge(source, delay=9)]]
)
def test_tools_and_output_need_not_be_given_again(between):
    calling = sources.chat(sources.fake(sources.fake_call("tide")), "When?", tools=[tide]).pipe(*between)
    assert calling.pipe(ops.run_tools(), sinks.transcript()).run()[-1].tool_results[0].content == "Noon."
    assert sources.chat(sources.fake("[1]"), "Go.", output=list[int]).pipe(
        *between, sinks.output()
    ).run() == [1]
    assert pipelines.loop(sources.fake("[2]"), "Go.", output=list[int]).pipe(sinks.output()).run() == [2]


def test_with_no_output_anywhere_the_sink_says_so():
    with pytest.raises(MisuseError, match="needs a type"):
        sources.chat(sources.fake("[1]"), "Go.").pipe(sinks.output()).run()


def test_a_name_that_the_provider_refuses_is_mapped_both_ways(server):
    server.answer(
        lambda request: call(0, "c", request.json["tools"][0]["function"]["name"], "{}") + answer(),
        answer("Done."),
    )
    end = pipelines.loop(server.model(), "When?", tools=[tool(tide, name="harbour.tide table")]).run()
    assert (end.transcript[1].tool_calls[0].name, end.transcript[2].tool_results[0].content) == (
        "harbour.tide table",
        "Noon.",
    )
    assert "harbour.tide" not in server.requests[1].body.decode()


async def test_a_consumer_that_stops_behind_a_broadcast_gets_the_ids_and_timings(server):
    chunk = {"id": "response-1", "model": "model-2027", "choices": [{"delta": {"content": "a"}}]}
    server.answer(Answer(b"data: %b\n\n" % json.dumps(chunk).encode(), then="stall"))
    shared, first, last = sources.chat(server.model(), "Hi").pipe(ops.broadcast()), Subject(), Subject()
    staying = []
    shared.pipe(ops.cancel_on(last)).subscribe(staying.append)
    own = (await acollect(shared.pipe(ops.cancel_on(first), on("text.delta", first.on_next))))[-1]
    assert not of_type(staying, "step.end")
    last.on_next(None)
    direct = (await acollect(shared))[-1]
    assert (own.message, own.message.response_id) == (direct.message, "response-1")
    assert own.timings.time_to_first_output > 0


def test_retries_and_failed_steps_are_logged(caplog):
    caplog.set_level(logging.INFO, "rxllm")
    model = sources.fake(ErrorInfo("overloaded", "Busy\nnow", True, 0, request_id="r1"), "Hi")
    assert of_type(collect(sources.chat(model, "Hi")), "step.end")[0].retry_in == 0
    assert [(record.levelname, record.model, record.request_id) for record in caplog.records] == [
        ("WARNING", "fake/scripted", "r1"),
        ("INFO", "fake/scripted", "r1"),
    ]
    assert not any("\n" in message for message in caplog.messages)


def test_an_answer_that_does_not_fit_is_not_cached(tmp_path):
    asking = pipelines.complete(
        sources.fake("No JSON.", "[1]", "[2]"), "Go.", output=list[int], cache=tmp_path
    )
    with pytest.raises(OutputError):
        asking.run()
    assert [asking.run().text for _ in range(2)] == ["[1]", "[1]"]


def test_a_json_array_that_is_reset_keeps_its_whole_chunks(server):
    chunk = json.dumps({"candidates": [{"content": {"parts": [{"text": "Kept"}]}}]})
    server.answer(Answer([f'[{chunk},\n{{"candi'.encode(), 0.05], then="reset"))
    end = result(sources.chat(server.model("gemini"), "Hi"))
    assert (end.status, end.message.text) == ("failed", "Kept")
