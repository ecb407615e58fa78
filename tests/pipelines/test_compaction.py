import json
from itertools import count

import pytest
from reactivex import operators as rx
from reactivex.subject import Subject

from rxllm import ErrorInfo, Message, Rates, estimate_tokens, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.pipelines import Compaction
from rxllm.sources import fake_call
from tests.support.bodies import answer
from tests.support.streams import collect, model_answering, of_type, text_of

OVERFLOW = ErrorInfo("context-overflow", "Too long")


def read(page: int):
    return "x" * 700


def agent(chatter="", steps=12, window=1000, **options):
    pages = count()

    def reply(sent):
        if sent.system.startswith("Summarise"):
            return "THE SUMMARY"
        return [chatter, fake_call("read", page=page)] if (page := next(pages)) < steps else "Done."

    model = sources.fake(reply, context_window=window, rates=Rates(input=1, output=1))
    return pipelines.loop(
        model, "The task.", system="Rules.", tools=[read], stop_when=pipelines.step_limit(99), **options
    )


def compactions(events):
    return [end for end in of_type(events, "step.end") if end.purpose == "compaction"]


def test_clearing_old_outputs_comes_first_and_takes_no_request():
    events = collect(agent(steps=6, compact=True))
    outputs = [
        result.content
        for message in of_type(events, "step.start")[-1].input
        for result in message.tool_results
    ]
    assert {end.sent for end in compactions(events)} == {False}
    assert ("cleared" in outputs[0], outputs[-1]) == (True, "x" * 700)


def test_the_head_is_summarised_and_the_full_history_kept():
    events = collect(agent("y" * 600, compact=True).pipe(ops.accumulate_cost()))
    sent = [start.input for start in of_type(events, "step.start") if start.purpose == "answer"]
    assert (events[-1].reason, max(map(estimate_tokens, sent)) < 750) == ("stop", True)
    assert (sent[-1].system, "THE SUMMARY" in sent[-1][1].text, sent[-1][2].text) == (
        "Rules.",
        True,
        "The task.",
    )
    for transcript in sent:
        calls = [call.id for message in transcript for call in message.tool_calls]
        assert [result.call_id for message in transcript for result in message.tool_results] == calls
    assert "SUMMARY" not in text_of(events) + events[-1].transcript.to_json()
    assert (
        sum(
            message.role == "tool" and message.content[0].content == "x" * 700
            for message in events[-1].transcript
        )
        == 12
    )
    ends = of_type(events, "step.end")
    assert any(end.cost for end in compactions(events))
    assert ends[-1].total_cost.total == sum(end.cost.total for end in ends if end.cost)


def test_the_transcript_sink_gives_either_view():
    whole, short = (
        agent("y" * 600, compact=True).pipe(sinks.transcript(compacted=flag)).run() for flag in (False, True)
    )
    assert (len(whole), whole[-1].text, len(short) < 10, short[-1].text) == (27, "Done.", True, "Done.")


def test_an_overflow_triggers_it_when_the_window_was_misjudged():
    events = collect(agent("y" * 600, compact=Compaction(context_window=10**6)))
    overflows = [end for end in of_type(events, "step.end") if end.error]
    assert (events[-1].reason, {end.retrying for end in overflows}) == ("stop", {True})


HISTORY = [message for _ in range(20) for message in (Message.user("q" * 300), Message.assistant("a" * 300))]


def test_an_overflow_cannot_cycle():
    compact = Compaction(model=sources.fake("Summary."))
    events = collect(pipelines.loop(sources.fake(OVERFLOW), [*HISTORY, "Hi"], compact=compact))
    answers = [end.retrying for end in of_type(events, "step.end") if end.purpose == "answer"]
    assert (answers, events[-1].reason) == ([True, False], "failed")


def test_with_nothing_to_take_out_an_overflow_stands():
    events = collect(pipelines.loop(sources.fake(OVERFLOW), "x" * 5000, compact=True))
    assert [event.type for event in events] == ["step.start", "step.end", "loop.end"]


def test_a_head_larger_than_the_window_is_read_whole_in_stretches():
    seen = []
    model = sources.fake(lambda sent: seen.append(sent[-1].text) or "Short.", context_window=1000)
    events = collect(pipelines.loop(model, [*HISTORY, "Hi"], compact=True))
    assert events[-1].reason == "stop"
    assert "".join(seen).count("q") >= 19 * 300


def test_a_summary_that_fails_loses_nothing():
    compact = Compaction(model=sources.fake(""), context_window=1000)
    last = collect(pipelines.loop(sources.fake("Hi"), [*HISTORY, "Hi"], compact=compact))[-1]
    assert (last.reason, len(last.transcript)) == ("failed", 41)


def test_one_output_larger_than_the_window_is_cut_and_says_so():
    events = collect(agent(steps=1, window=150, compact=True))
    assert events[-1].reason == "stop"
    assert "were cut here" in of_type(events, "step.start")[-1].input[-1].content[0].content


@pytest.mark.parametrize("at", range(12))
def test_a_cancellation_at_any_point_keeps_the_history(at):
    signal, seen = Subject(), count()
    loop = pipelines.loop(sources.fake("One two.", context_window=2000), [*HISTORY, "Hi"], compact=True)
    trigger = rx.do_action(lambda _: next(seen) == at and signal.on_next(None))
    events = collect(loop.pipe(ops.cancel_on(signal), trigger))
    assert (events[-1].reason, events[-2].status, len(events[-1].transcript)) == (
        "cancelled",
        "cancelled",
        41,
    )


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_a_summary_that_is_not_whole_is_not_used(finish):
    compact = Compaction(model=model_answering([answer("The user fir", finish=finish)]), context_window=4000)
    last = collect(pipelines.loop(sources.fake("Hi"), [*HISTORY, "Hi"], compact=compact))[-1]
    assert (last.reason, "cut short" in last.detail, len(last.transcript)) == ("failed", True, 41)


def test_a_summary_has_no_token_limit_for_reasoning_to_use_up():
    sent = []
    writer = model_answering([answer("Short.")], sent=sent, reasoning_levels=("off", "high"))
    compact = Compaction(model=writer, context_window=4000)
    collect(pipelines.loop(sources.fake("Hi"), [*HISTORY, "Hi"], compact=compact, max_tokens=50))
    body = json.loads(sent[0].body)
    assert ([name for name in body if "tokens" in name], body["reasoning_effort"]) == ([], "none")


def test_a_prompt_that_fills_the_window_is_not_summarised_at_every_step():
    model = sources.fake(*(["y" * 700, fake_call("read", page=page)] for page in range(9)), "Done.")
    compact = Compaction(context_window=8000, model=sources.fake("Pages were read."))
    events = collect(pipelines.loop(model, "Go.", system="Rule. " * 3500, tools=[read], compact=compact))
    assert events[-1].reason == "stop"
    assert sum(end.sent for end in compactions(events)) <= 2
