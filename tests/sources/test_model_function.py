"""A function that returns a stream of events works wherever a model does."""

from functools import partial

import pytest
import reactivex
from reactivex.subject import Subject

from rxllm import ContentStart, ErrorInfo, MisuseError, StepStart, TextDelta, pipelines, sinks, sources
from rxllm import operators as ops
from tests.support.streams import collect, on, result

ECHO = sources.fake(lambda sent: f"<think>Hm.</think>{sent[-1].text or sent[-1].tool_results[0].content}")


def thinking(transcript, **options):
    return sources.chat(ECHO, transcript, **options).pipe(ops.split_think_tags())


def test_in_chat_complete_and_batch():
    transcript = sources.chat(thinking, "Hi", system="Be brief.").pipe(sinks.transcript()).run()
    assert [message.text for message in transcript] == ["Be brief.", "Hi", "Hi"]
    assert pipelines.complete(thinking, "Hi").run().reasoning == "Hm."
    assert [end.message.text for end in pipelines.batch(thinking, ["a", "b"], progress=False).run()] == [
        "a",
        "b",
    ]


def test_in_a_loop_it_gets_the_options_that_it_names():
    offered = []

    def router(transcript, tools):
        offered.append([tool.name for tool in tools])
        return sources.chat(
            sources.fake(sources.fake_call("tide")) if len(transcript) == 1 else thinking, transcript
        )

    def tide():
        return "Noon."

    end = collect(pipelines.loop(router, "When?", tools=[tide], max_tokens=50, compact=True))[-1]
    assert (end.transcript[-1].text, offered) == ("Noon.", [["tide"], ["tide"]])


def test_as_a_fallback_a_summariser_and_with_output_retries():
    failing, backup = sources.fake(ErrorInfo("auth", "No")), sources.chat(thinking, "placeholder")
    assert pipelines.loop(failing, "Hi", each_step=[ops.fallback(backup)]).run().transcript[-1].text == "Hi"
    compact = pipelines.Compaction(
        context_window=4000, model=partial(sources.chat, sources.fake("A summary."))
    )
    assert "A summary." in pipelines.loop(ECHO, ["word " * 300] * 8, compact=compact).run().compacted[0].text
    answers = partial(sources.chat, sources.fake("[true]", "[1]"))
    assert sources.chat(answers, "Go.", output=list[int], output_retries=1).pipe(sinks.output()).run() == [1]


async def hand_made(transcript):
    for event in (StepStart(), ContentStart(0, "text"), TextDelta(0, "a"), TextDelta(0, "b")):
        yield event


def test_events_made_by_hand_can_be_stopped_and_always_end():
    stop = Subject()
    stopped = result(sources.chat(hand_made, "Hi").pipe(ops.cancel_on(stop), on("text.delta", stop.on_next)))
    cut = result(sources.chat(hand_made, "Hi"))
    assert (stopped.status, stopped.message.text, cut.error.kind, cut.message.text) == (
        "cancelled",
        "a",
        "truncated-stream",
        "ab",
    )


@pytest.mark.parametrize("function", [lambda _: "Hi", lambda _: reactivex.of("Hi")])
def test_anything_but_events_is_refused(function):
    with pytest.raises(MisuseError, match="stands for a model"):
        sources.chat(function, "Hi").run()
